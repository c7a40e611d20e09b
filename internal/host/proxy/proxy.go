// Package proxy handles those of a guest's TCP connections that its address alone cannot decide. It judges them by
// the name in them, adds secrets to HTTPS requests, and sends them through other proxies. Package network diverts
// the connections here, and says what is allowed.
//
// Every byte from the guest is untrusted. A secret goes only to a host that the proxy itself has looked up, dialled
// and verified, under the very name that the secret's rule covers.
package proxy

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"torpor/internal/base/seal"
	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
)

// Limits on one guest, so that it cannot use up the server's descriptors, memory or processors.
const (
	maxConnections      = 1024
	maxRequests         = 512
	handshakesPerSecond = 200
	handshakeBurst      = 1000
	requestsPerSecond   = 2000
	requestBurst        = 5000
	// assuredConnections is what a guest may have even when others have used up the server's share.
	assuredConnections = 16

	greetingTimeout = 30 * time.Second
)

// ErrRefused is the error of a Dial that the sandbox's rules or the guards forbid.
var ErrRefused = errors.New("the sandbox's outbound rules do not allow it")

// Target is where a connection is going. With a Name, the address may lack all but its port.
type Target struct {
	Name    string
	Address netip.AddrPort
}

// Link is the network of the guest that a Proxy serves.
type Link interface {
	// Allows judges a target by its address, and failing that by its name.
	Allows(Target) bool
	// Names returns the names that the guest was given an address for, the latest first.
	Names(netip.Addr) []string
	// Dial connects to an address of the target that is allowed. It looks the name up unless Names has it.
	Dial(context.Context, Target) (net.Conn, error)
	Rewrites() *Rewrites
	// Team owns the secrets that the guest may use.
	Team() string

	// Record counts an attempt, and returns the line that Amend adds to.
	Record(sandbox.Attempt) sandbox.Attempt
	Amend(sandbox.Connection)
	// Stir notes traffic, which keeps a sandbox awake. Traffic that has arrived for the guest also wakes it.
	Stir(arrived bool)
}

// Secrets finds secrets' values.
type Secrets interface {
	// Value returns an error of kind NotFound if the team has no such secret.
	Value(ctx context.Context, team string, ref sandbox.SecretRef) (name, value string, err error)
}

// Shared is what the proxies of all guests have in common.
type Shared struct {
	Authority *Authority
	Secrets   Secrets
	Keys      seal.Keys
	Outbound  Outbound
	Log       *slog.Logger

	connections atomic.Int64
}

// serverShare is how many connections all guests together may have. Each takes two descriptors, so they get half.
var serverShare = sync.OnceValue(func() int64 {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int64(min(limit.Cur, 1<<18) / 4)
})

// Proxy serves one guest.
type Proxy struct {
	shared     *Shared
	link       Link
	listener   *net.TCPListener
	web        *webServer
	handshakes *rate.Limiter
	life       context.Context
	end        context.CancelFunc
	running    sync.WaitGroup

	mu    sync.Mutex
	conns map[*guestConn]bool
}

// Start serves the connections that were redirected to listener.
func Start(shared *Shared, link Link, listener *net.TCPListener) *Proxy {
	p := &Proxy{
		shared: shared, link: link, listener: listener,
		handshakes: rate.NewLimiter(handshakesPerSecond, handshakeBurst), conns: map[*guestConn]bool{},
	}
	p.life, p.end = context.WithCancel(context.Background())
	p.web = newWebServer(p)
	p.running.Go(p.web.serve)
	p.running.Go(p.accept)
	return p
}

func (p *Proxy) accept() {
	for p.life.Err() == nil {
		socket, err := p.listener.AcceptTCP()
		if err != nil {
			wait.For(p.life, time.Second)
			continue
		}
		c, err := newGuestConn(p, socket)
		if err != nil {
			_ = socket.Close()
		} else if p.admit(c) {
			p.running.Go(c.route)
		} else {
			c.refuse("")
		}
	}
}

func (p *Proxy) admit(c *guestConn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	crowded := len(p.conns) >= assuredConnections && p.shared.connections.Load() >= serverShare()
	if crowded || len(p.conns) >= maxConnections {
		return false
	}
	p.conns[c] = true
	p.shared.connections.Add(1)
	return true
}

func (p *Proxy) forget(c *guestConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns[c] {
		delete(p.conns, c)
		p.shared.connections.Add(-1)
	}
}

func (p *Proxy) openConns() []*guestConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.conns))
}

// Report adds to the record what the open connections have carried since the last call.
func (p *Proxy) Report() {
	for _, c := range p.openConns() {
		c.report()
	}
}

// Recheck cuts the connections that the link's rules now treat in another way or, with all, every one.
func (p *Proxy) Recheck(all bool) {
	p.web.renewClients()
	for _, c := range p.openConns() {
		if all || !c.isStillAllowed() {
			c.cut()
		}
	}
}

// Stop ends every connection, and returns when the record has all that they carried.
func (p *Proxy) Stop() {
	p.end()
	_ = p.listener.Close()
	p.running.Wait()
	for _, c := range p.openConns() {
		c.cut()
	}
}
