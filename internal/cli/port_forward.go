package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"torpor/internal/web/apiv1"
)

// forwarding is one port of this machine that leads into a sandbox.
type forwarding struct {
	Local  string `json:"local"`
	Remote string `json:"remote"`

	listener *net.TCPListener
}

func (a *app) portForwardCommand() *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:   "port-forward SANDBOX [LOCAL:]REMOTE...",
		Short: "Carry TCP connections from ports of this machine to a sandbox",
		Long: `Listen on the LOCAL port of this machine, and carry each TCP connection to the REMOTE port of a sandbox, until
Ctrl-C. With no LOCAL the two are the same, and a LOCAL of 0 picks a free port. LOCAL:HOST:REMOTE leads to
another host, as the sandbox sees it.

A connection wakes the sandbox, lets it sleep while no bytes flow, and stays open through a hibernation.`,
		Example:           "  torpor port-forward demo 5432\n  torpor port-forward demo 15432:5432 0:6379",
		Args:              wantArgs("SANDBOX", "PORT..."),
		ValidArgsFunction: completeArgs(a.completeSandboxes),
		RunE: func(cmd *cobra.Command, args []string) error {
			forwardings := make([]forwarding, len(args)-1)
			for i, text := range args[1:] {
				local, remote, err := parseForwarding(text)
				if err != nil {
					return err
				}
				forwardings[i] = forwarding{Local: net.JoinHostPort(address, local), Remote: remote}
			}
			sb, err := apiv1.Decode[apiv1.Sandbox](a.api.GetSandbox(cmd.Context(), args[0]))
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return a.forwardPorts(ctx, sb.ID, forwardings)
		},
	}
	cmd.Flags().StringVar(&address, "address", "127.0.0.1", "listen on this `ADDRESS`; whoever reaches it needs no key")
	refuseEmpty(cmd, "address")
	return cmd
}

func parseForwarding(text string) (localPort, remote string, err error) {
	localPort, remote, found := strings.Cut(text, ":")
	if !found {
		remote = localPort
	}
	if !strings.Contains(remote, ":") {
		remote = "localhost:" + remote
	}
	localPort = cmp.Or(localPort, "0")
	host, remotePort, _ := net.SplitHostPort(remote)
	_, localErr := strconv.ParseUint(localPort, 10, 16)
	if number, err := strconv.ParseUint(remotePort, 10, 16); err != nil || localErr != nil || number == 0 || host == "" {
		return "", "", usagef("%.60q names no ports: write it like 5432, 15432:5432 or 15432:db:5432, with ports up to 65535", text)
	}
	return localPort, remote, nil
}

func (a *app) forwardPorts(ctx context.Context, id string, forwardings []forwarding) error {
	work, ctx := errgroup.WithContext(ctx)
	for i := range forwardings {
		f := &forwardings[i]
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.Local)
		if errors.Is(err, syscall.EADDRINUSE) {
			return fmt.Errorf("%s is in use: choose another LOCAL port, or 0 for a free one", f.Local)
		} else if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		f.listener, f.Local = listener.(*net.TCPListener), listener.Addr().String()
	}
	err := a.print(forwardings, func(t *table) {
		for _, f := range forwardings {
			t.row(f.Local, "->", f.Remote)
		}
	})
	if err != nil {
		return err
	}
	for _, f := range forwardings {
		work.Go(func() error { return a.acceptAll(ctx, id, f) })
	}
	return work.Wait()
}

func (a *app) acceptAll(ctx context.Context, id string, f forwarding) error {
	for {
		local, err := f.listener.AcceptTCP()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		go func() {
			defer local.Close()
			if err := a.carry(ctx, id, local, f.Remote); err != nil && ctx.Err() == nil {
				a.notef("torpor: %s: %v", f.Local, err)
			}
		}()
	}
}

// carry gives each connection an SSH connection of its own, so that a restart of the server ends only those that are open.
func (a *app) carry(ctx context.Context, id string, local *net.TCPConn, address string) error {
	client, err := a.openSSH(ctx, id, "")
	if err != nil {
		return err
	}
	defer client.Close()
	remote, err := client.DialContext(ctx, "tcp", address)
	if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok {
		return errors.New(refusal.Message)
	} else if err != nil {
		return err
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if _, err := io.Copy(remote, local); err != nil {
			_ = remote.Close()
		}
		_ = remote.(ssh.Channel).CloseWrite()
	}()
	if _, err := io.Copy(local, remote); err == nil && local.CloseWrite() == nil {
		<-sent
	}
	return nil // A connection that breaks is for its own two ends to report.
}
