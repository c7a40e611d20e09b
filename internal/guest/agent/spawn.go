package agent

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/sandbox"
)

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// usualShell is what clients ask for, whatever the image holds.
	usualShell = "/bin/bash"
)

// launch is a request with every default filled in.
type launch struct {
	user      account
	path, dir string
	args, env []string

	cloneFlags uintptr
}

func plan(s *settings, request *agentpb.StartRequest) (launch, error) {
	config := request.GetConfig()
	user, err := readAccounts().choose(request.GetUser(), s.user)
	if err != nil {
		return launch{}, err
	}
	env, err := environment(user, s.env, config.GetEnvs())
	if err != nil {
		return launch{}, err
	}
	if request.GetPty() != nil && env["TERM"] == "" {
		env["TERM"] = "xterm-256color"
	}
	l := launch{user: user}
	if l.dir, err = chooseDir(user, config.GetCwd(), s.workdir); err != nil {
		return launch{}, err
	}
	name := config.GetCmd()
	if name == usualShell && !isExecutable(name) {
		if name = findExecutable("bash", env["PATH"], l.dir); name == "" {
			name = "/bin/sh"
		}
	}
	if l.path = findExecutable(name, env["PATH"], l.dir); l.path == "" {
		return launch{}, failf(connect.CodeInvalidArgument, "cannot run %q: the sandbox has no such executable", name)
	}
	l.args = append([]string{name}, config.GetArgs()...)
	for _, key := range slices.Sorted(maps.Keys(env)) {
		l.env = append(l.env, key+"="+env[key])
	}
	return l, nil
}

func environment(user account, layers ...map[string]string) (map[string]string, error) {
	env := map[string]string{"HOME": user.home, "USER": user.name, "LOGNAME": user.name}
	for _, layer := range layers {
		for key, value := range layer {
			if key == "" || strings.Contains(key, "=") {
				return nil, failf(connect.CodeInvalidArgument, "%q cannot be the name of an environment variable", key)
			}
			env[key] = value
		}
	}
	for key, value := range env {
		// An earlier server may have stored such a variable. A command can still run by overriding it.
		if len(key)+len("=")+len(value) > sandbox.MaxArgBytes {
			return nil, failf(connect.CodeInvalidArgument, "variable %.40q is too long for any process: give the command a shorter value for it", key)
		}
	}
	if path, chosen := env["PATH"]; !chosen {
		// pip and npm put a user's own programs there.
		env["PATH"] = defaultPath + ":" + user.resolve(".local/bin")
	} else if len(pathVariable+"="+path) <= sandbox.MaxArgBytes {
		env[pathVariable] = path
	}
	return env, nil
}

// chooseDir fails if the call names a directory that cannot be used. It skips default directories
// that are missing or closed to the user.
func chooseDir(user account, named, workdir string) (string, error) {
	if named != "" {
		dir := user.resolve(named)
		if !isDir(dir) {
			return "", failf(connect.CodeInvalidArgument, "cwd %q does not exist, or is not a directory", dir)
		}
		return dir, nil
	}
	for _, dir := range []string{user.resolve(workdir), user.home} {
		if user.mayEnter(dir) {
			return dir, nil
		}
	}
	return "/", nil
}

func (u account) mayEnter(dir string) bool {
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return false
	}
	switch {
	case u.uid == 0:
		return true
	case u.uid == stat.Uid:
		return stat.Mode&unix.S_IXUSR != 0
	case slices.Contains(u.groups, stat.Gid):
		return stat.Mode&unix.S_IXGRP != 0
	}
	return stat.Mode&unix.S_IXOTH != 0
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// findExecutable is exec.LookPath for a PATH and a directory other than the agent's own.
func findExecutable(name, searchPath, dir string) string {
	prefixes := filepath.SplitList(searchPath)
	if strings.Contains(name, "/") {
		prefixes = []string{""}
	}
	for _, prefix := range prefixes {
		path := filepath.Join(prefix, name)
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		if isExecutable(path) {
			return path
		}
	}
	return ""
}

// spawn starts a command's first process, in a session and a tree of its own.
func spawn(s *settings, request *agentpb.StartRequest, serial uint64, spare *spareShell) (*command, error) {
	l, err := plan(s, request)
	if err != nil {
		return nil, err
	}
	c := &command{
		id: request.GetCommandId(), serial: serial, tag: request.GetTag(), unlisted: request.GetUnlisted(),
		awaitOutput: request.GetAwaitOutput() && request.GetPty() == nil,
		timeout:     time.Duration(request.GetTimeoutMs()) * time.Millisecond,
		log:         newOutputLog(), exited: make(chan syscall.WaitStatus, 1), cutOff: make(chan struct{}), ended: make(chan struct{}),
	}
	c.config.Store(request.GetConfig())
	if _, err := c.log.attach(request.GetReaderId(), 0); err != nil {
		return nil, err
	}
	if spare.run(c, l, s, request) {
		return c, nil
	}
	if request.GetPty() != nil {
		err = c.openTerminal(request.GetPty().GetSize())
	} else {
		err = c.openPipes(request.GetStdin())
	}
	defer c.closeChildEnds()
	if err == nil {
		c.tree, err = newTree(serial, s.processLimit)
	}
	if err == nil {
		if c.pid, err = l.fork(c.tree, c.childEnds, c.terminal); err != nil {
			c.tree.remove()
		}
	}
	if err != nil {
		c.closeOwnEnds()
		return nil, startError(l, err)
	}
	return c, nil
}

func (l launch) fork(into tree, stdio []int, terminal bool) (int, error) {
	cgroup, err := pinned.cgroups.open(string(into), unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return 0, fmt.Errorf("open cgroup: %w", err)
	}
	defer unix.Close(cgroup)
	files := make([]uintptr, 3)
	for i := range files {
		fd := stdio[min(i, len(stdio)-1)]
		files[i] = uintptr(fd)
		var stat unix.Stat_t
		// Opening /dev/stdout, or the terminal by its name, is checked against the file's owner.
		if unix.Fstat(fd, &stat) == nil && (terminal || stat.Mode&unix.S_IFMT == unix.S_IFIFO) {
			_ = unix.Fchown(fd, int(l.user.uid), int(l.user.gid))
		}
	}
	return syscall.ForkExec(l.path, l.args, &syscall.ProcAttr{Dir: l.dir, Env: l.env, Files: files, Sys: &syscall.SysProcAttr{
		Setsid: true, Setctty: terminal, UseCgroupFD: true, CgroupFD: cgroup, Cloneflags: l.cloneFlags,
		Credential: &syscall.Credential{Uid: l.user.uid, Gid: l.user.gid, Groups: l.user.groups},
	}})
}

func startError(l launch, err error) error {
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return failf(connect.CodeResourceExhausted, "the sandbox has reached its limit on processes: kill a command, or reboot it")
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENOMEM):
		return failf(connect.CodeResourceExhausted, "cannot run %s: %v", l.path, err)
	case errors.Is(err, syscall.E2BIG):
		return failf(connect.CodeInvalidArgument,
			"the command and its environment are too long: put the text in a file, or send it on standard input")
	}
	return failf(connect.CodeInvalidArgument, "cannot run %s as %s in %s: %v", l.path, l.user.name, l.dir, err)
}

func (c *command) openPipes(stdin bool) error {
	if stdin {
		own, err := c.pipe(0)
		if err != nil {
			return err
		}
		c.input = own
	} else {
		null, err := unix.FcntlInt(uintptr(pinned.null), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open %s: %w", os.DevNull, err)
		}
		c.childEnds = append(c.childEnds, null)
	}
	for _, stream := range []agentpb.Stream{agentpb.Stream_STREAM_STDOUT, agentpb.Stream_STREAM_STDERR} {
		own, err := c.pipe(1)
		if err != nil {
			return err
		}
		c.outputs = append(c.outputs, output{file: own, stream: stream})
	}
	return nil
}

// pipe gives the child one end, 0 to read or 1 to write, and returns the other. Only the agent's
// end is non-blocking.
func (c *command) pipe(childEnd int) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, fmt.Errorf("make pipe: %w", err)
	}
	c.childEnds = append(c.childEnds, ends[childEnd])
	own := ends[1-childEnd]
	if err := unix.SetNonblock(own, true); err != nil {
		return nil, errors.Join(err, unix.Close(own))
	}
	return os.NewFile(uintptr(own), "pipe"), nil
}

// openTerminal does by hand what pty libraries do, since their master cannot take a deadline.
func (c *command) openTerminal(size *processpb.PTY_Size) error {
	const flags = unix.O_RDWR | unix.O_NOCTTY
	master, err := pinned.terminals.open("ptmx", flags|unix.O_NONBLOCK)
	if err != nil {
		return fmt.Errorf("open terminal: %w", err)
	}
	c.terminal, c.input = true, os.NewFile(uintptr(master), "terminal")
	c.outputs = []output{{file: c.input, stream: agentpb.Stream_STREAM_TERMINAL}}
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), c.resize(size)); err != nil {
		return fmt.Errorf("set up terminal: %w", err)
	}
	replica, err := pinned.terminals.open(formatID(number), flags)
	if err != nil {
		return fmt.Errorf("open terminal: %w", err)
	}
	c.childEnds = []int{replica}
	return nil
}

func (c *command) closeChildEnds() {
	for _, fd := range c.childEnds {
		_ = unix.Close(fd)
	}
	c.childEnds = nil
}

func (c *command) closeOwnEnds() {
	_ = c.input.Close()
	for _, out := range c.outputs {
		_ = out.file.Close()
	}
}
