package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxConnectCalls is half of the control socket's backlog. The other half stays free for the calls
// that pause, save and watch the guest.
const maxConnectCalls = 8

var (
	errNoAgentSocket = errors.New("the engine has no socket for the agent")
	errNotListening  = errors.New("the agent is not listening")
)

// AgentDialer connects to a container's agent through the sentry, where nothing that the guest does
// to its network matters. See engine/patches/agent-socket.patch.
type AgentDialer struct {
	container *Container
	overTCP   func(context.Context) (net.Conn, error)
	calls     chan struct{}
	oldEngine atomic.Bool
}

// NewAgentDialer returns a dialer that uses overTCP for a guest whose engine is older than that patch.
func NewAgentDialer(container *Container, overTCP func(context.Context) (net.Conn, error)) *AgentDialer {
	return &AgentDialer{container: container, overTCP: overTCP, calls: make(chan struct{}, maxConnectCalls)}
}

// Dial fails at once if the agent does not listen yet, and waits while the guest is frozen or being saved.
func (d *AgentDialer) Dial(ctx context.Context) (net.Conn, error) {
	if !d.oldEngine.Load() {
		conn, err := d.dialSocket(ctx)
		if !errors.Is(err, errNoAgentSocket) {
			return conn, err
		}
		d.oldEngine.Store(true)
	}
	return d.overTCP(ctx)
}

func (d *AgentDialer) dialSocket(ctx context.Context) (net.Conn, error) {
	select {
	case d.calls <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	conn, agentEnd, err := socketPair()
	if err != nil {
		<-d.calls
		return nil, err
	}
	// The call outlasts a caller that gives up, since it takes up the backlog until a frozen sentry thaws or ends.
	done := make(chan error, 1)
	go func() {
		defer func() { <-d.calls }()
		defer agentEnd.Close()
		done <- d.container.connectAgent(context.WithoutCancel(ctx), agentEnd)
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func socketPair() (net.Conn, *os.File, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	own, other := os.NewFile(uintptr(ends[0]), "server"), os.NewFile(uintptr(ends[1]), "agent")
	defer own.Close()
	conn, err := net.FileConn(own)
	if err != nil {
		return nil, nil, errors.Join(err, other.Close())
	}
	return conn, other, nil
}

func (c *Container) connectAgent(ctx context.Context, socket *os.File) error {
	control, err := c.dialControl(ctx)
	if err != nil {
		return err
	}
	defer control.Close()
	call := []byte(`{"method":"Torpor.ConnectAgent","arg":{}}`)
	if _, _, err := control.(*net.UnixConn).WriteMsgUnix(call, unix.UnixRights(int(socket.Fd())), nil); err != nil {
		return err
	}
	var reply struct {
		Err    string
		Result bool
	}
	switch err := json.NewDecoder(io.LimitReader(control, maxReplyBytes)).Decode(&reply); {
	case err != nil:
		return err
	case reply.Err == "unknown method":
		return errNoAgentSocket
	case reply.Err != "":
		return fmt.Errorf("connect to the agent: %q", reply.Err)
	case !reply.Result:
		return errNotListening
	}
	return nil
}
