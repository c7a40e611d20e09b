package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/coder/websocket"
	"github.com/spf13/cobra"
	"golang.org/x/crypto/ssh"
	"golang.org/x/term"

	"torpor/internal/web/apiv1"
	"torpor/internal/web/sshd"
)

func (a *app) sshCommands() []*cobra.Command {
	return []*cobra.Command{a.sshCommand(), a.sshConfigCommand(), a.portForwardCommand()}
}

func (a *app) sshCommand() *cobra.Command {
	var (
		user              string
		tty, noTTY, stdio bool
	)
	cmd := &cobra.Command{
		Use:   "ssh [USER@]SANDBOX [flags] [-- CMD...]",
		Short: "Open a shell in a sandbox, or run a command, as ssh does",
		Long: `Open a shell in a sandbox, or run a command, as ssh does: the words of CMD are joined into one shell line,
and standard input is passed on. The sandbox needs no sshd, and this machine no ssh. For ssh itself, scp,
sftp, rsync, git and editors, see ssh-config.

torpor exits as the command did, with 255 if the sandbox could not run it, and with 125 if torpor itself failed.`,
		Example: `  torpor ssh demo
  torpor ssh root@demo -- apt-get update
  torpor ssh demo -t -- top
  tar -c project | torpor ssh demo -- tar -x`,
		Annotations:       map[string]string{passesOnStatus: "yes"},
		Args:              wantArgs("SANDBOX", "[CMD...]"),
		ValidArgsFunction: completeArgs(a.completeSandboxes),
		RunE: func(cmd *cobra.Command, args []string) error {
			// As with ssh, flags may follow the sandbox, and end at the command's first word.
			if err := cmd.Flags().Parse(args[1:]); err != nil {
				return explainFlag(err)
			}
			if help, _ := cmd.Flags().GetBool("help"); help {
				return cmd.Help()
			}
			if stdio {
				return a.proxySSH(cmd.Context(), strings.TrimSuffix(args[0], sshHostSuffix))
			}
			ref, line := args[0], strings.Join(cmd.Flags().Args(), " ")
			if named, rest, found := strings.Cut(ref, "@"); found {
				user, ref = named, rest
			}
			client, err := a.openSSH(cmd.Context(), ref, user)
			if err != nil {
				return err
			}
			defer client.Close()
			_, typed := terminalFD(a.in)
			return a.runOverSSH(client, line, !noTTY && (tty || (typed && line == "")))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetInterspersed(false)
	flags.StringVarP(&user, "user", "l", "", "log in as this `USER` (default the template's)")
	flags.BoolVarP(&tty, "tty", "t", false, "give the command a terminal")
	flags.BoolVarP(&noTTY, "no-tty", "T", false, "give the shell no terminal")
	flags.BoolVar(&stdio, "stdio", false, "carry the SSH protocol on standard input and output, as a ProxyCommand")
	refuseEmpty(cmd, "user")
	return cmd
}

// roundTripper lets the WebSocket library make its request as every other is made.
type roundTripper struct{ apiv1.HttpRequestDoer }

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	return r.Do(request.Clone(request.Context()))
}

// dialSSH wakes a sandbox, and returns a connection on which the server speaks SSH for it.
func (a *app) dialSSH(ctx context.Context, ref string) (net.Conn, error) {
	if err := wantArgs("SANDBOX")(nil, []string{ref}); err != nil {
		return nil, err
	}
	// The host is a stand-in, which the API's client replaces.
	route := "ws://server" + apiv1.Prefix + "/sandboxes/" + url.PathEscape(ref) + "/ssh"
	socket, response, err := websocket.Dial(ctx, route, &websocket.DialOptions{HTTPClient: &http.Client{
		Transport: roundTripper{a.api.Client}, CheckRedirect: httpClient.CheckRedirect,
	}})
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, failure.Err
	} else if err != nil && response != nil && response.StatusCode != http.StatusSwitchingProtocols {
		return nil, cmp.Or(apiv1.Check(response, nil), err)
	} else if err != nil {
		return nil, err
	}
	return websocket.NetConn(ctx, socket, websocket.MessageBinary), nil
}

func (a *app) openSSH(ctx context.Context, ref, user string) (*ssh.Client, error) {
	transport, err := a.dialSSH(ctx, ref)
	if err != nil {
		return nil, err
	}
	// The server is known by its URL, and by its certificate if it has one. Its host key would add nothing.
	config := &ssh.ClientConfig{User: cmp.Or(user, sshd.DefaultUser), HostKeyCallback: ssh.InsecureIgnoreHostKey()}
	conn, channels, requests, err := ssh.NewClientConn(transport, ref, config)
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(conn, channels, requests), nil
}

// proxySSH leaves the protocol to the ssh that started this process.
func (a *app) proxySSH(ctx context.Context, ref string) error {
	transport, err := a.dialSSH(ctx, ref)
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(transport, a.in)
		_ = transport.Close()
	}()
	_, _ = io.Copy(a.out, transport) // ssh itself reports a connection that ends too soon.
	return nil
}

// runOverSSH runs a shell line, or a shell if that is empty.
func (a *app) runOverSSH(client *ssh.Client, line string, tty bool) error {
	remote, err := client.NewSession()
	if err != nil {
		return err
	}
	remote.Stdin, remote.Stdout, remote.Stderr = a.in, a.out, a.err
	if tty {
		restore, err := a.shareTerminal(remote)
		if err != nil {
			return err
		}
		defer restore()
	}
	if line == "" {
		err = remote.Shell()
	} else {
		err = remote.Start(line)
	}
	if err == nil {
		err = remote.Wait()
	}
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		return exitCode(exit.ExitStatus())
	} else if _, ok := errors.AsType[*ssh.ExitMissingError](err); ok {
		return errors.New("lost the connection to the server: `torpor ps` shows whether the command runs on")
	}
	return err
}

// shareTerminal gives a session a terminal that follows the user's own.
func (a *app) shareTerminal(remote *ssh.Session) (restore func(), err error) {
	size := a.terminalSize()
	if err := remote.RequestPty(os.Getenv("TERM"), int(size.Rows), int(size.Cols), nil); err != nil {
		return nil, fmt.Errorf("ask for a terminal: %w", err)
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGWINCH, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		for <-signals == syscall.SIGWINCH {
			size := a.terminalSize()
			_ = remote.WindowChange(int(size.Rows), int(size.Cols)) // The next resize may succeed.
		}
		_ = remote.Close() // The session ends in the usual way, so that the terminal is restored.
	}()
	if fd, ok := terminalFD(a.in); ok {
		if before, err := term.MakeRaw(fd); err == nil {
			return func() { _ = term.Restore(fd, before) }, nil
		}
	}
	return func() {}, nil
}
