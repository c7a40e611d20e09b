package agent

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire/agentpb"
)

const maxForwards = 512

// forward is a connection that the agent holds for a client. Unlike a tunnel, it outlives the server's
// own connections to the agent, and so a hibernation.
type forward struct {
	conn net.Conn

	// receiving guards the rest. last holds the bytes from the offset start on, until they are confirmed.
	receiving sync.Mutex
	start     int64
	last      []byte
}

// forwardTable holds a *forward for each id.
type forwardTable struct {
	byID  sync.Map
	count atomic.Int32
}

func (t *forwardTable) find(id string) (*forward, error) {
	value, _ := t.byID.Load(id)
	if found, ok := value.(*forward); ok {
		return found, nil
	}
	return nil, failf(connect.CodeNotFound, "the connection is closed")
}

func (a *agent) Connect(ctx context.Context, request *agentpb.ConnectRequest) (*agentpb.ConnectResponse, error) {
	id, table := request.GetConnectionId(), &a.forwards
	if table.count.Add(1) > maxForwards {
		table.count.Add(-1)
		return nil, failf(connect.CodeResourceExhausted, "the sandbox has %d forwarded connections, which is the limit: close some", maxForwards)
	}
	conn, err := dialForward(ctx, request.GetNetwork(), request.GetAddress())
	if err != nil {
		table.count.Add(-1)
		return nil, failf(connect.CodeFailedPrecondition, "the sandbox cannot connect to %s: %v", request.GetAddress(), rootCause(err))
	}
	table.byID.Store(id, &forward{conn: conn})
	a.tethers.add(id, nil, func(bool) {
		table.byID.Delete(id)
		table.count.Add(-1)
		_ = conn.Close()
	})
	return &agentpb.ConnectResponse{}, nil
}

func dialForward(ctx context.Context, network, address string) (net.Conn, error) {
	if host, port, _ := net.SplitHostPort(address); network == "tcp" && host == "localhost" {
		return dialOwnPort(ctx, port)
	}
	dialer := net.Dialer{Timeout: portDialTimeout, KeepAlive: -1}
	return dialer.DialContext(ctx, network, address)
}

// rootCause leaves out the address that a dial's error repeats.
func rootCause(err error) error {
	if dial, ok := errors.AsType[*net.OpError](err); ok {
		return dial.Err
	}
	return err
}

func (a *agent) Receive(_ context.Context, request *agentpb.ReceiveRequest) (*agentpb.ReceiveResponse, error) {
	f, err := a.forwards.find(request.GetConnectionId())
	if err != nil {
		return nil, err
	}
	// A call that a hibernation cut off still waits here. It then reads the bytes that its repeat returns.
	f.receiving.Lock()
	defer f.receiving.Unlock()
	if offset := request.GetOffset(); offset == f.start+int64(len(f.last)) {
		buffer := slices.Grow(f.last[:0], readBytes)[:readBytes]
		n, _ := f.conn.Read(buffer) // To the client, a reset is an end too.
		f.start, f.last = offset, buffer[:n]
	} else if offset != f.start {
		return nil, failf(connect.CodeInvalidArgument, "the connection is at offset %d, not %d", f.start, offset)
	}
	return &agentpb.ReceiveResponse{Data: f.last}, nil
}

func (a *agent) Send(_ context.Context, request *agentpb.SendRequest) (*agentpb.SendResponse, error) {
	f, err := a.forwards.find(request.GetConnectionId())
	if err != nil {
		return nil, err
	}
	if len(request.GetData()) > 0 {
		_, err = f.conn.Write(request.GetData())
	}
	if half, ok := f.conn.(interface{ CloseWrite() error }); ok && err == nil && request.GetEnd() {
		err = half.CloseWrite()
	}
	if err != nil {
		return nil, failf(connect.CodeFailedPrecondition, "the connection is closed: %v", rootCause(err))
	}
	return &agentpb.SendResponse{}, nil
}
