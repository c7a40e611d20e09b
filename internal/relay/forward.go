package relay

import (
	"context"
	"io"

	"torpor/internal/guest/agentclient"
	"torpor/internal/sandbox"
)

// Forward is a connection made from inside a guest, which goes on across its sleep. Bytes from the guest
// reset the idle clock, and bytes for it wake it. Next and Close belong to one goroutine, and Write and
// CloseWrite to another.
type Forward struct {
	stream
	id       string
	offset   int64
	untether func()
}

// Connect wakes a sandbox, and connects from inside it. The network is tcp or unix.
func (r *Relay) Connect(ctx context.Context, ref, network, address string) (*Forward, error) {
	f := &Forward{id: sandbox.NewID("f")}
	var err error
	f.stream, err = r.open(ctx, ref, func(ctx context.Context, client *agentclient.Client) error {
		return client.Connect(ctx, f.id, network, address)
	})
	if err != nil {
		return nil, err
	}
	f.untether = f.tether(f.id)
	return f, nil
}

// Next waits for bytes, through any sleep. It returns io.EOF once the peer has closed its side.
func (f *Forward) Next(ctx context.Context) (data []byte, err error) {
	err = f.follow(ctx, func(ctx context.Context, client *agentclient.Client) (err error) {
		data, err = client.Receive(ctx, f.id, f.offset)
		return err
	})
	if err != nil {
		return nil, err
	} else if len(data) == 0 {
		return nil, io.EOF
	}
	f.offset += int64(len(data))
	f.relay.manager.Touch(f.sandboxID)
	return data, nil
}

// Write waits while the peer is slow to read.
func (f *Forward) Write(ctx context.Context, data []byte) error { return f.send(ctx, data, false) }

// CloseWrite tells the peer that no more will come.
func (f *Forward) CloseWrite(ctx context.Context) error { return f.send(ctx, nil, true) }

func (f *Forward) send(ctx context.Context, data []byte, end bool) error {
	_, err := f.relay.do(ctx, f.sandboxID, f.boots, func(ctx context.Context, client *agentclient.Client) error {
		return client.Send(ctx, f.id, data, end)
	})
	return err
}

// Close ends the connection. It wakes nothing.
func (f *Forward) Close() {
	f.untether()
	f.hangUp(f.id)
}
