package network

import (
	"context"
	"io"
	"log"
	"net"
	"os"
	"testing"
	"time"

	"github.com/miekg/dns"

	"torpor/internal/sandbox"
	"torpor/test/isolate"
	"torpor/test/mocknet"
)

// In these tests the kernel's own stack in a link's namespace plays the guest.

const (
	patience = 20 * time.Second
	// silence is how long a test waits for what must not come.
	silence = 300 * time.Millisecond
)

var internet *mocknet.Internet

func TestMain(m *testing.M) {
	isolate.EnterTests()
	var err error
	if internet, err = mocknet.Start(); err != nil {
		log.Fatal(err)
	}
	if err := mocknet.Serve(mocknet.Host); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until", what)
		}
	}
}

func openHost(t *testing.T, options Options) *Host {
	t.Helper()
	if options.Dir == "" {
		options.Dir = t.TempDir()
	}
	host, err := Open(t.Context(), options)
	check(t, err)
	t.Cleanup(func() { check(t, host.Close()) })
	return host
}

type guest struct {
	*Link
	t *testing.T
}

func acquire(t *testing.T, host *Host, egress sandbox.Egress) guest {
	t.Helper()
	link, err := host.Acquire(t.Context(), egress)
	check(t, err)
	t.Cleanup(func() { check(t, link.Close()) })
	return guest{link, t}
}

func (g guest) run(work func() error) error {
	namespace, err := os.Open(g.NamespacePath())
	if err != nil {
		return err
	}
	defer func() { _ = namespace.Close() }()
	return inside(namespace, work)
}

func (g guest) dial(network, address string, limit time.Duration) (conn net.Conn, err error) {
	err = g.run(func() (err error) {
		// A keepalive would draw the reset that some tests want for another reason.
		conn, err = (&net.Dialer{Timeout: limit, KeepAlive: -1}).Dial(network, address)
		return err
	})
	if err == nil {
		g.t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func (g guest) listen(port string) (listener net.Listener) {
	g.t.Helper()
	check(g.t, g.run(func() (err error) {
		listener, err = net.Listen("tcp4", ":"+port)
		return err
	}))
	g.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func echo(conn net.Conn, limit time.Duration) error {
	_ = conn.SetDeadline(time.Now().Add(limit))
	if _, err := conn.Write([]byte("ping")); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, 4))
	return err
}

func (g guest) try(network, host string, limit time.Duration) error {
	conn, err := g.dial(network, host+":7", limit)
	if err != nil {
		return err
	}
	return echo(conn, limit)
}

func (g guest) reaches(hosts ...string) {
	g.t.Helper()
	for _, host := range hosts {
		for _, network := range []string{"tcp", "udp"} {
			if err := g.try(network, host, patience); err != nil {
				g.t.Errorf("%s to %s: %v", network, host, err)
			}
		}
	}
}

func (g guest) misses(hosts ...string) {
	g.t.Helper()
	for _, host := range hosts {
		for _, network := range []string{"tcp", "udp"} {
			if g.try(network, host, silence) == nil {
				g.t.Errorf("%s to %s got through", network, host)
			}
		}
	}
}

// lookUp returns the first address of a name, or the code of the reply.
func (g guest) lookUp(network, name string) string {
	g.t.Helper()
	conn, err := g.dial(network, sandbox.GatewayAddress+":53", patience)
	check(g.t, err)
	client := dns.Client{Timeout: patience}
	reply, _, err := client.ExchangeWithConnContext(context.Background(), new(dns.Msg).SetQuestion(name+".", dns.TypeA), &dns.Conn{Conn: conn})
	check(g.t, err)
	if len(reply.Answer) > 0 {
		return reply.Answer[0].(*dns.A).A.String()
	}
	return dns.RcodeToString[reply.Rcode]
}
