package agentclient

import (
	"context"

	"torpor/internal/guest/wire/agentpb"
)

// Connect opens a connection from inside the guest, under an id of the caller's. The network is tcp or
// unix. The caller must hold the connection with Tether.
func (c *Client) Connect(ctx context.Context, id, network, address string) error {
	_, err := c.rpc.Connect(ctx, &agentpb.ConnectRequest{ConnectionId: id, Network: network, Address: address})
	return err
}

// Receive waits for a connection's bytes at an offset. It returns none once the peer has closed its side.
func (c *Client) Receive(ctx context.Context, id string, offset int64) ([]byte, error) {
	response, err := c.rpc.Receive(ctx, &agentpb.ReceiveRequest{ConnectionId: id, Offset: offset})
	return response.GetData(), err
}

// Send writes to a connection, and with end then closes this side of it.
func (c *Client) Send(ctx context.Context, id string, data []byte, end bool) error {
	_, err := c.rpc.Send(ctx, &agentpb.SendRequest{ConnectionId: id, Data: data, End: end})
	return err
}

// Tether returns when a session or a connection ends. The guest lets go of one that no such call holds.
func (c *Client) Tether(ctx context.Context, id string) error {
	_, err := c.rpc.Tether(ctx, &agentpb.TetherRequest{Id: id})
	return err
}

// HangUp tells a session or a connection that its client has left.
func (c *Client) HangUp(ctx context.Context, id string) error {
	_, err := c.rpc.HangUp(ctx, &agentpb.TetherRequest{Id: id})
	return err
}
