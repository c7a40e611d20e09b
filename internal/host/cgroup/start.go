package cgroup

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Start starts cmd so that it is born inside the group. Moving a process in afterwards would let
// it run unlimited for a moment, and takes a kernel-wide lock that costs tens of milliseconds.
// The process does not inherit namespaces that only the calling thread has entered.
func (g *Group) Start(cmd *exec.Cmd) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	frozen, err := g.Frozen()
	switch {
	case err != nil:
		return fmt.Errorf("start in cgroup: %w", err)
	case frozen:
		return errors.New("start in cgroup: the group is frozen")
	case g.place.isV2():
		return g.cloneInto(cmd)
	}
	result := make(chan error, 1)
	go g.forkFromWithin(cmd, result)
	return <-result
}

func (g *Group) cloneInto(cmd *exec.Cmd) error {
	dir, err := os.Open(g.place[unified])
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.UseCgroupFD = true
	cmd.SysProcAttr.CgroupFD = int(dir.Fd())
	return cmd.Start()
}

var serverLayout = sync.OnceValues(readLayout)

// forkFromWithin takes one thread into the group for the fork. On v1 a thread may move by itself,
// and since Linux 6.0 does so without the kernel-wide lock.
func (g *Group) forkFromWithin(cmd *exec.Cmd, result chan<- error) {
	home, err := serverLayout()
	if err != nil {
		result <- err
		return
	}
	runtime.LockOSThread()
	if unix.Gettid() == os.Getpid() {
		// All of the server's memory is charged to the cgroup of its main thread. While this
		// goroutine holds that thread, the goroutine that forks must run on another.
		inner := make(chan error, 1)
		go g.forkFromWithin(cmd, inner)
		result <- <-inner
		runtime.UnlockOSThread()
		return
	}
	if err = moveThread(g.place); err == nil {
		err = cmd.Start()
	}
	// A thread that cannot return to the server's cgroup stays locked, and so ends with this goroutine.
	if moveThread(home.parent) == nil {
		runtime.UnlockOSThread()
	}
	result <- err
}

func moveThread(to place) error {
	for _, dir := range to.dirs() {
		if err := write(dir, "tasks", "0"); err != nil {
			return fmt.Errorf("enter cgroup: %w", err)
		}
	}
	return nil
}
