// Package sshd speaks SSH for sandboxes, over connections that the API has authenticated.
//
// The protocol ends here and not in the guest. So an image needs no sshd, a client's keepalives wake
// nothing, and sessions and forwarded connections go on across a hibernation, as all of relay's streams do.
package sshd

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"torpor/internal/base/wait"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
)

// DefaultUser stands for the user that a sandbox's commands run as, since SSH always names one.
const DefaultUser = "default"

const (
	handshakeTimeout = 30 * time.Second
	// keepAliveInterval is shorter than the idle limits of common proxies.
	keepAliveInterval = 30 * time.Second
	maxChannels       = 256
	inputBytes        = 256 << 10
)

// Server is safe for concurrent use.
type Server struct {
	relay  *relay.Relay
	log    *slog.Logger
	config *ssh.ServerConfig
}

// New returns a server with a new host key. Clients do not check that key: they know the server by its URL.
func New(sandboxes *relay.Relay, log *slog.Logger) *Server {
	_, key, _ := ed25519.GenerateKey(nil)  // The system's source of randomness cannot fail.
	signer, _ := ssh.NewSignerFromKey(key) // Nor can this, for a key of that type.
	config := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: "SSH-2.0-Torpor"}
	config.AddHostKey(signer)
	return &Server{relay: sandboxes, log: log, config: config}
}

// client is one SSH connection to one sandbox.
type client struct {
	*Server
	sandboxID string
	// user is empty for the sandbox's default.
	user string
}

// Serve returns when the client has left or ctx has ended. Calls to the sandbox are made as the actor of ctx.
func (s *Server) Serve(ctx context.Context, transport net.Conn, sandboxID string) {
	defer context.AfterFunc(ctx, func() { _ = transport.Close() })()
	limit := time.AfterFunc(handshakeTimeout, func() { _ = transport.Close() })
	conn, channels, requests, err := ssh.NewServerConn(transport, s.config)
	limit.Stop()
	if err != nil {
		return
	}
	defer conn.Close()
	go ssh.DiscardRequests(requests)
	alive, stop := context.WithCancel(ctx)
	defer stop()
	go keepAlive(alive, conn)

	c := &client{Server: s, sandboxID: sandboxID, user: conn.User()}
	if c.user == DefaultUser {
		c.user = ""
	}
	var work sync.WaitGroup
	defer work.Wait()
	slots := make(chan struct{}, maxChannels)
	for offer := range channels {
		select {
		case slots <- struct{}{}:
			work.Go(func() {
				defer func() { <-slots }()
				c.serveChannel(ctx, offer)
			})
		default:
			_ = offer.Reject(ssh.ResourceShortage, fmt.Sprintf("this connection has %d channels, which is the limit", maxChannels))
		}
	}
}

func keepAlive(ctx context.Context, conn ssh.Conn) {
	for wait.For(ctx, keepAliveInterval) {
		_, _, _ = conn.SendRequest("keepalive@openssh.com", false, nil) // A failure closes the connection.
	}
}

func (c *client) serveChannel(ctx context.Context, offer ssh.NewChannel) {
	switch offer.ChannelType() {
	case "session":
		c.serveSession(ctx, offer)
	case tcpChannel, unixChannel:
		c.serveForward(ctx, offer)
	default:
		_ = offer.Reject(ssh.UnknownChannelType, "a sandbox takes only sessions and local forwards")
	}
}

// explain returns what the client may know of err.
func (c *client) explain(err error) string {
	return sandbox.Explain(c.log.With("sandbox", c.sandboxID), "an SSH channel failed", err).Message
}

// passInput writes all that a channel brings, and then calls end. After a write that fails it discards
// the rest, so that the client does not wait to send it.
func passInput(ctx context.Context, channel ssh.Channel, write func(context.Context, []byte) error, end func(context.Context) error) error {
	buffer := make([]byte, inputBytes)
	for {
		n, err := channel.Read(buffer)
		if err != nil {
			// The end of input would wake the sandbox, which a client that has left must not do.
			if _, err := channel.SendRequest("keepalive@openssh.com", true, nil); err != nil {
				return nil // The caller hangs up once the channel has closed.
			}
			return untilAwake(ctx, end)
		}
		if err := untilAwake(ctx, func(ctx context.Context) error { return write(ctx, buffer[:n]) }); err != nil {
			go func() { _, _ = io.Copy(io.Discard, channel) }()
			return err
		}
	}
}

// untilAwake repeats a call that a quota or a hold keeps from waking the sandbox. Giving up would hang up
// the session, and so end its jobs.
func untilAwake(ctx context.Context, call func(context.Context) error) error {
	for {
		err := call(ctx)
		if kind := sandbox.KindOf(err); kind != sandbox.Exhausted && kind != sandbox.Asleep || !wait.For(ctx, time.Second) {
			return err
		}
	}
}

// isClosedInput reports whether input failed only because nothing in the guest takes it any longer.
func isClosedInput(err error) bool {
	kind := sandbox.KindOf(err)
	return kind == sandbox.NotFound || kind == sandbox.Conflict
}
