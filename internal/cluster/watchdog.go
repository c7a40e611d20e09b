package cluster

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/host/cgroup"
)

// WatchdogCommand is the hidden command of this program that calls Watch.
const WatchdogCommand = "watchdog"

// Watchdog is a Brake in a process of its own, so that a worker that hangs or is killed cannot
// leave its guests running past its lease.
type Watchdog struct {
	process   *exec.Cmd
	deadlines io.WriteCloser
}

// StartWatchdog starts a watchdog for the guests of a cgroup tree.
func StartWatchdog(tree *cgroup.Tree, log io.Writer) (*Watchdog, error) {
	w := &Watchdog{process: exec.Command("/proc/self/exe", WatchdogCommand, tree.Ref())} //nolint:noctx // It ends with its input.
	// A session of its own keeps a Ctrl-C from reaching the watchdog.
	w.process.Stderr, w.process.SysProcAttr = log, &syscall.SysProcAttr{Setsid: true}
	var err error
	if w.deadlines, err = w.process.StdinPipe(); err == nil {
		err = w.process.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the watchdog: %w", err)
	}
	return w, nil
}

// RunFor implements Brake.
func (w *Watchdog) RunFor(since time.Time, length time.Duration) error {
	now := uptime()
	if _, err := fmt.Fprintln(w.deadlines, int64(now+length-time.Since(since))); err != nil {
		return fmt.Errorf("the watchdog has ended: %w", err)
	}
	return nil
}

// Close freezes whatever guests remain.
func (w *Watchdog) Close() error { return errors.Join(w.deadlines.Close(), w.process.Wait()) }

// uptime is a clock that processes share, and that counts through a suspend.
func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // It never fails for this clock.
	return time.Duration(now.Nano())
}

// Watch keeps a tree thawed until the last deadline that it has read, and leaves it frozen when the
// deadlines end.
func Watch(treeRef string, deadlines io.Reader) error {
	setFrozen, err := cgroup.TreeFreezer(treeRef)
	if err != nil {
		return err
	}
	next := make(chan time.Duration)
	go func() {
		defer close(next)
		for lines := bufio.NewScanner(deadlines); lines.Scan(); {
			deadline, _ := strconv.ParseInt(lines.Text(), 10, 64)
			next <- time.Duration(deadline)
		}
	}()
	for deadline, open := <-next; open; {
		// A freeze is repeated, since cgroup v1 can miss a task.
		wait, left := time.Second, deadline-uptime()
		if left > 0 {
			wait = min(wait, left)
		}
		if err := setFrozen(left <= 0); err != nil {
			_, _ = fmt.Fprintln(os.Stderr, "watchdog:", err)
		}
		select {
		case deadline, open = <-next:
		case <-time.After(wait):
		}
	}
	return setFrozen(true)
}
