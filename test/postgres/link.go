package postgres

import (
	"bytes"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Link is the network between a server and its clients, and the name by which they find it. It
// listens on loopback.
type Link struct {
	listener net.Listener
	server   atomic.Pointer[Server]
	// delay is the time.Duration that bytes take each way.
	delay atomic.Int64
	// stalled is held for writing while nothing may pass.
	stalled sync.RWMutex
	cut     atomic.Pointer[cut]
}

type cut struct {
	statement string
	arrives   bool
	then      func()
}

// NewLink returns a link to a server, which lasts as long as the test.
func NewLink(t testing.TB, to *Server) *Link {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	l := &Link{listener: listener}
	l.LeadTo(to)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.serve(client)
		}
	}()
	return l
}

// Address is where the link listens.
func (l *Link) Address() string { return l.listener.Addr().String() }

// URL returns the URL that reaches, through the link, a database that NewDatabase made.
func (l *Link) URL(database string) string {
	path, _, _ := strings.Cut(database, "?")
	through := url.URL{Scheme: "postgres", User: url.User(superuser), Host: l.Address(), Path: "/" + filepath.Base(path), RawQuery: "sslmode=disable"}
	return through.String()
}

// LeadTo sends new connections to another server. Open ones stay where they are, as after a change in DNS.
func (l *Link) LeadTo(server *Server) { l.server.Store(server) }

// SetRoundTrip delays all that passes, by half of that time each way.
func (l *Link) SetRoundTrip(length time.Duration) { l.delay.Store(int64(length / 2)) }

// Stall holds back all bytes until resume.
func (l *Link) Stall() (resume func()) {
	l.stalled.Lock()
	return sync.OnceFunc(l.stalled.Unlock)
}

// CutAt breaks the next connection that sends a statement. That either arrives and runs, or is lost, but
// the client gets no answer. then is called before the client learns of the break.
func (l *Link) CutAt(statement string, arrives bool, then func()) {
	l.cut.Store(&cut{statement, arrives, then})
}

func (l *Link) serve(client net.Conn) {
	defer client.Close()
	to := l.server.Load()
	server, err := net.Dial("unix", filepath.Join(to.dir, ".s.PGSQL."+to.port))
	if err != nil {
		return
	}
	defer server.Close()
	var due atomic.Pointer[cut]
	go func() {
		defer server.Close()
		l.carry(client, server, func(sent []byte) bool {
			c := l.cut.Load()
			if c == nil || !bytes.Contains(sent, []byte(c.statement)) || !l.cut.CompareAndSwap(c, nil) {
				return true
			}
			due.Store(c)
			return c.arrives
		})
	}()
	l.carry(server, client, func([]byte) bool { return due.Load() == nil })
	if c := due.Load(); c != nil {
		c.then()
	}
}

// carry copies until an end closes, or passes refuses some bytes. The delay does not limit throughput.
func (l *Link) carry(from, to net.Conn, passes func([]byte) bool) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			if err != nil || !passes(buffer[:n]) {
				return
			}
			packets <- packet{bytes.Clone(buffer[:n]), time.Now().Add(time.Duration(l.delay.Load()))}
		}
	}()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		l.stalled.RLock()
		_, err := to.Write(p.data)
		l.stalled.RUnlock()
		if err != nil {
			_ = from.Close()
		}
	}
}
