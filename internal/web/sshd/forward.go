package sshd

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"strconv"
	"time"
	"unicode/utf8"

	"golang.org/x/crypto/ssh"

	"torpor/internal/sandbox"
)

const (
	tcpChannel  = "direct-tcpip"
	unixChannel = "direct-streamlocal@openssh.com"

	// drainTimeout is how long the bytes that a client sent before it closed a channel may take to be delivered.
	drainTimeout = 30 * time.Second
)

// targetOf reads RFC 4254's request for a TCP connection, or OpenSSH's for a Unix socket.
func targetOf(offer ssh.NewChannel) (network, address string, err error) {
	var target struct {
		Host string
		Port uint32
		Rest []byte `ssh:"rest"`
	}
	if ssh.Unmarshal(offer.ExtraData(), &target) != nil || !utf8.ValidString(target.Host) {
		return "", "", sandbox.Errorf(sandbox.Invalid, "the request to forward a connection is malformed")
	}
	if offer.ChannelType() == unixChannel {
		return "unix", target.Host, nil
	}
	if target.Port < 1 || target.Port > math.MaxUint16 {
		return "", "", sandbox.Errorf(sandbox.Invalid, "%d is not a port: give a number from 1 to 65535", target.Port)
	}
	return "tcp", net.JoinHostPort(target.Host, strconv.Itoa(int(target.Port))), nil
}

// serveForward joins a channel to a connection made from inside the sandbox. Each direction ends on its own.
func (c *client) serveForward(ctx context.Context, offer ssh.NewChannel) {
	network, address, err := targetOf(offer)
	if err != nil {
		_ = offer.Reject(ssh.ConnectionFailed, c.explain(err))
		return
	}
	forward, err := c.relay.Connect(ctx, c.sandboxID, network, address)
	if err != nil {
		_ = offer.Reject(ssh.ConnectionFailed, c.explain(err))
		return
	}
	defer forward.Close()
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	defer channel.Close()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if err := passInput(ctx, channel, forward.Write, forward.CloseWrite); err != nil && !isClosedInput(err) {
			cancel()
		}
	}()
	go func() {
		ssh.DiscardRequests(requests) // This returns when the channel is closed.
		select {
		case <-sent:
		case <-time.After(drainTimeout):
		}
		cancel()
	}()
	for {
		data, err := forward.Next(ctx)
		if err != nil && !errors.Is(err, io.EOF) {
			return
		}
		if err == nil {
			_, err = channel.Write(data)
		}
		if err != nil {
			_ = channel.CloseWrite()
			<-sent
			return
		}
	}
}
