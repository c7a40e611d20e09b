package agent

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/processpb"
)

// These limit what is kept of commands that have ended, for clients that come back.
const (
	maxEnded      = 512
	maxEndedBytes = 8 << 20
)

// commandTable holds the commands that are running, and some that have ended.
//
// Lock order: commandTable.mu, then outputLog.mu.
type commandTable struct {
	// mu is held from a fork until the child is in byPID, so that the reaper cannot miss it.
	mu     sync.Mutex
	serial uint64
	byID   map[string]*command
	// byPID holds the commands whose first process is yet to be reaped.
	byPID map[int]*command
	// ended is oldest first.
	ended []*command
	// trees holds the commands whose tree may still have processes, which can outlive the command.
	trees map[tree]*command
	// lastLogLine is the last line of the kernel's log that reportKills has read.
	lastLogLine string
	spare       spareShell
}

func newCommandTable() *commandTable {
	return &commandTable{byID: map[string]*command{}, byPID: map[int]*command{}, trees: map[tree]*command{}}
}

// start runs a command, or returns the one that already has its id.
func (t *commandTable) start(s *settings, request *agentpb.StartRequest) (*command, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.byID[request.GetCommandId()]; known != nil {
		return known, nil
	}
	t.serial++
	c, err := spawn(s, request, t.serial, &t.spare)
	if err != nil {
		return nil, err
	}
	t.byID[c.id], t.byPID[c.pid], t.trees[c.tree] = c, c, c
	go func() {
		c.supervise()
		t.retire(c)
		t.prepareSpare()
	}()
	return c, nil
}

// startReaping waits for every child from now on, orphans included. No other code in the agent may wait for one.
func (t *commandTable) startReaping() {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			t.reap()
		}
	}()
}

func (t *commandTable) reap() {
	t.mu.Lock()
	defer t.mu.Unlock()
	orphans := false
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			break
		}
		if c := t.byPID[pid]; c != nil {
			t.reportKills() // Otherwise the command could end without saying why.
			delete(t.byPID, pid)
			c.exited <- status
		} else {
			t.spare.forget(pid)
			orphans = true
		}
	}
	if orphans {
		maps.DeleteFunc(t.trees, func(tree tree, c *command) bool { return c.over.Load() && tree.remove() })
	}
}

// retire adds a command to ended, and drops old commands and logs to stay within the limits.
func (t *commandTable) retire(c *command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.tree.remove() {
		delete(t.trees, c.tree)
	}
	t.ended = append(t.ended, c)

	type candidate struct {
		*command
		logUse
	}
	var total int64
	candidates := make([]candidate, len(t.ended))
	for i, ended := range t.ended {
		candidates[i] = candidate{ended, ended.log.use()}
		total += candidates[i].bytes
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return a.wanted - b.wanted })
	for _, old := range candidates {
		// A log with a reader is dropped only when there are too many commands, so that slow readers lose nothing.
		if total <= maxEndedBytes || old.wanted == wantedByReader {
			break
		}
		old.log.discard()
		total -= old.bytes
	}
	if len(t.ended) > maxEnded {
		i := slices.IndexFunc(candidates, func(old candidate) bool { return old.command != c })
		delete(t.byID, candidates[i].id)
		t.ended = slices.DeleteFunc(t.ended, func(ended *command) bool { return ended == candidates[i].command })
	}
}

// find returns the command that a selector names, whether or not it has ended. Of several with one
// pid or tag, a running one comes first, and then the newest.
func (t *commandTable) find(selector *processpb.ProcessSelector) (*command, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch by := selector.GetSelector().(type) {
	case *processpb.ProcessSelector_CommandId:
		if c := t.byID[by.CommandId]; c != nil {
			return c, nil
		}
		return nil, failf(connect.CodeNotFound, "command %s not found", by.CommandId)
	case *processpb.ProcessSelector_Pid:
		if c := t.best(func(c *command) bool { return c.pid == int(by.Pid) }); c != nil {
			return c, nil
		}
		return nil, failf(connect.CodeNotFound, "process with pid %d not found", by.Pid)
	case *processpb.ProcessSelector_Tag:
		if c := t.best(func(c *command) bool { return c.tag != "" && c.tag == by.Tag }); c != nil {
			return c, nil
		}
		return nil, failf(connect.CodeNotFound, "process with tag %q not found", by.Tag)
	}
	return nil, failf(connect.CodeInvalidArgument, "name a process by its pid or tag")
}

func (t *commandTable) best(matches func(*command) bool) (best *command) {
	for _, c := range t.byID {
		if !matches(c) {
			continue
		}
		if over := c.over.Load(); best == nil || (best.over.Load() && !over) || (best.over.Load() == over && c.serial > best.serial) {
			best = c
		}
	}
	return best
}

func (t *commandTable) findByID(id string) (*command, error) {
	return t.find(&processpb.ProcessSelector{Selector: &processpb.ProcessSelector_CommandId{CommandId: id}})
}

func (t *commandTable) findRunning(selector *processpb.ProcessSelector) (*command, error) {
	c, err := t.find(selector)
	if err == nil && c.over.Load() {
		return nil, failf(connect.CodeNotFound, "process with pid %d not found: it has ended", c.pid)
	}
	return c, err
}

// all returns every command in the table, oldest first.
func (t *commandTable) all() []*command {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(maps.Values(t.byID), func(a, b *command) int { return cmp.Compare(a.serial, b.serial) })
}

func (t *commandTable) dropReaders() {
	for _, c := range t.all() {
		c.log.dropReaders()
	}
}
