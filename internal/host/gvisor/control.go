package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The calls here are those of engine/patches/control.patch. Going straight to the sentry's socket
// saves the 8 ms that a runsc command takes to start.

const (
	controlTimeout = 2 * time.Second
	maxReplyBytes  = 4 << 10

	holdPagesAnnotation = "dev.torpor.hold-pages"
	// holdPagesTimeout is when the pages load anyway if LoadPages is never called, as when the server dies.
	holdPagesTimeout = 10 * time.Second
)

// ErrNoAnswer means that the sentry is frozen, or is not being given the CPU.
var ErrNoAnswer = errors.New("the guest's kernel did not answer in time")

// Activity is what a guest is doing.
type Activity struct {
	// Runnable counts the tasks that have a CPU or wait for one.
	Runnable int
	// NextTimer is the time until a timer fires. It is not positive if one is overdue.
	NextTimer time.Duration
	// Job is the first timer of a process that is not a server. An old engine reports none.
	Job *JobTimer
	// Changing means that tasks ran during the call, so that Job may have missed one.
	Changing bool
}

// JobTimer is a timer that a job waits for.
type JobTimer struct {
	// In is not positive if the job is running or overdue.
	In      time.Duration
	PID     int
	Process string
}

// Name returns the process's name as text that is safe to print, since the guest chose it.
func (t JobTimer) Name() string {
	return strings.Trim(fmt.Sprintf("%.16q", t.Process), `"`)
}

// Activity asks the guest's kernel, and runs nothing in the guest.
func (c *Container) Activity(ctx context.Context) (activity Activity, err error) {
	err = c.call(ctx, "Torpor.Activity", nil, &activity)
	return activity, err
}

// LoadPages lets a restored guest load the rest of its memory.
func (c *Container) LoadPages(ctx context.Context) error {
	return c.call(ctx, "Torpor.LoadPages", nil, nil)
}

// AwaitAgent returns when the agent of a guest that has just booted listens. Dialling it
// again and again would take the CPU from the boot. See engine/patches/agent-socket.patch.
func (c *Container) AwaitAgent(ctx context.Context) (err error) {
	for listens := false; !listens && err == nil; {
		err = c.callWithFiles(ctx, "Torpor.AwaitAgent", nil, &listens, nil)
	}
	return err
}

func (c *Container) abandonSaves(ctx context.Context, abandon bool) error {
	return c.call(context.WithoutCancel(ctx), "Torpor.AbandonSaves", abandon, nil)
}

func (c *Container) call(ctx context.Context, method string, arg, result any) error {
	ctx, cancel := context.WithTimeoutCause(ctx, controlTimeout, ErrNoAnswer)
	defer cancel()
	return c.callWithFiles(ctx, method, arg, result, nil)
}

// callWithFiles has no time limit of its own.
func (c *Container) callWithFiles(ctx context.Context, method string, arg, result any, files []*os.File) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := c.dialControl(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", method, err)
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	reply := struct {
		Success bool
		Err     string
		Result  any
	}{Result: result}
	if err = send(conn.(*net.UnixConn), map[string]any{"method": method, "arg": arg}, files); err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxReplyBytes)).Decode(&reply)
	}
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", method, errors.Join(context.Cause(ctx), err))
	case !reply.Success:
		return &refusal{method, reply.Err}
	}
	return nil
}

// refusal is an error that the sentry answered with.
type refusal struct{ method, text string }

func (r *refusal) Error() string { return fmt.Sprintf("%s: %q", r.method, r.text) }

// send passes the files with the message's first byte, which is where the sentry looks for them.
func send(conn *net.UnixConn, message any, files []*os.File) error {
	text, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	sent, _, err := conn.WriteMsgUnix(text, rights, nil)
	if err == nil && sent < len(text) {
		_, err = conn.Write(text[sent:])
	}
	return err
}

// dialControl goes through a descriptor, since Dir's path may be too long for a socket's address.
func (c *Container) dialControl(ctx context.Context) (net.Conn, error) {
	dir, err := os.Open(c.Dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/runsc-%s.sock", dir.Fd(), c.ID))
}
