package agent

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"torpor/internal/guest/wire/agentpb"
)

// The engine's half of the spare shell is engine/patches/waiting-shell.patch, which defines these.
const (
	cloneHeld    = 1 << 62
	prctlRelease = 0x546f7270
)

const (
	// maxSpareLine is the longest line that a spare shell has room for.
	maxSpareLine = 16 << 10
	// spareDelay lets a command's last answer go out before the next shell is started.
	spareDelay = time.Millisecond
	// A spare shell that is still loading is further on than a new one would be, so a command waits for it.
	loadingPoll    = 250 * time.Microsecond
	loadingTimeout = 250 * time.Millisecond
)

// spareShell starts the next command's shell ahead. The engine hides that process, and holds it
// once it has loaded its libraries and its locale. It reads its line, its profile, the clock and all else
// once it is released, as a new shell would. commandTable.mu guards it.
type spareShell struct {
	// held is nil unless a shell waits.
	held *heldShell
	// last is the kind of the last shell that was asked for, in the sandbox sandboxID.
	last, sandboxID string
	// wanted is the shell to have waiting.
	wanted shellRecipe
}

// shellRecipe is all that is fixed when a shell is started, which is all but its line and directory.
type shellRecipe struct {
	launch
	stdin bool
	// kind is equal where recipes are.
	kind string
}

type heldShell struct {
	kind string
	pid  int
	// pipes has only its input and outputs.
	pipes *command
}

// recipeFor returns false for a command that no spare shell can run.
func recipeFor(l launch, request *agentpb.StartRequest) (shellRecipe, bool) {
	last := len(l.args) - 1
	if request.GetConfig().GetCmd() != usualShell || request.GetPty() != nil || request.GetUnlisted() || last < 2 {
		return shellRecipe{}, false
	}
	options := strings.Join(l.args[1:last], " ")
	// These variables could make loading do more than map libraries.
	steersLoader := slices.ContainsFunc(l.env, func(variable string) bool { return strings.HasPrefix(variable, "LD_") })
	if (options != "-c" && options != "-l -c") || len(l.args[last]) > maxSpareLine || steersLoader {
		return shellRecipe{}, false
	}
	l.dir, l.args, l.cloneFlags = "", slices.Clone(l.args[:last]), cloneHeld
	kind := fmt.Sprintf("%v %q %q %q %t", l.user, l.path, l.args, l.env, request.GetStdin())
	return shellRecipe{launch: l, stdin: request.GetStdin(), kind: kind}, true
}

// run gives c the spare shell as its first process, and reports whether it could.
func (s *spareShell) run(c *command, l launch, config *settings, request *agentpb.StartRequest) bool {
	recipe, ok := recipeFor(l, request)
	if !ok {
		return false
	}
	// One command that differs from the rest does not change which shell waits.
	if recipe.kind == s.last || config.sandboxID != s.sandboxID {
		s.wanted = recipe
	}
	s.last, s.sandboxID = recipe.kind, config.sandboxID
	if s.held == nil || s.held.kind != recipe.kind {
		return false
	}
	into, err := newTree(c.serial, config.processLimit)
	if err != nil {
		return false
	}
	if s.held.release(l.args[len(l.args)-1], l.dir, into) != nil {
		into.remove()
		s.discard()
		return false
	}
	c.pid, c.tree, c.input, c.outputs = s.held.pid, into, s.held.pipes.input, s.held.pipes.outputs
	s.held = nil
	return true
}

// release fails if the shell is no longer what a new one would be, or if a new one could not start.
func (h *heldShell) release(line, dir string, into tree) error {
	linePointer, lineErr := unix.BytePtrFromString(line)
	dirPointer, dirErr := unix.BytePtrFromString(dir)
	if err := errors.Join(lineErr, dirErr); err != nil {
		return err
	}
	cgroup, err := pinned.cgroups.open(string(into), unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(cgroup)
	for deadline := time.Now().Add(loadingTimeout); ; time.Sleep(loadingPoll) {
		_, _, errno := unix.Syscall6(unix.SYS_PRCTL, prctlRelease, uintptr(h.pid),
			uintptr(unsafe.Pointer(linePointer)), uintptr(unsafe.Pointer(dirPointer)), uintptr(cgroup), 0)
		switch {
		case errno == 0:
			return nil
		case errno != unix.EAGAIN || time.Now().After(deadline):
			return errno
		}
	}
}

// prepare starts the wanted shell, unless it waits already. A failure only costs the next command its head start.
func (s *spareShell) prepare() {
	if s.wanted.kind == "" || (s.held != nil && s.held.kind == s.wanted.kind) {
		return
	}
	s.discard()
	l, pipes := s.wanted.launch, &command{}
	l.args = append(slices.Clip(l.args), strings.Repeat("#", maxSpareLine+os.Getpagesize())) // The engine uses up to a page to align the line.
	defer pipes.closeChildEnds()
	var pid int
	err := pipes.openPipes(s.wanted.stdin)
	if err == nil {
		// It waits in the agent's own cgroup, so that it does not count against the limit on processes.
		pid, err = l.fork(".", pipes.childEnds, false)
	}
	if err != nil {
		pipes.closeOwnEnds()
		return
	}
	s.held = &heldShell{kind: s.wanted.kind, pid: pid, pipes: pipes}
}

func (s *spareShell) discard() {
	if s.held != nil {
		_ = syscall.Kill(s.held.pid, syscall.SIGKILL) // it may have just exited
		s.forget(s.held.pid)
	}
}

// forget is told of each process that is reaped, whose pid may then be given to another.
func (s *spareShell) forget(pid int) {
	if s.held != nil && s.held.pid == pid {
		s.held.pipes.closeOwnEnds()
		s.held = nil
	}
}

// prepareSpare follows the end of a command.
func (t *commandTable) prepareSpare() {
	time.Sleep(spareDelay)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.spare.prepare()
}
