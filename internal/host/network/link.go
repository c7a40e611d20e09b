package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"

	"torpor/internal/host/proxy"
	"torpor/internal/sandbox"
)

const (
	guestFile  = "guest"
	routerFile = "router"

	firstDialAttempt = 10 * time.Millisecond
	lastDialAttempt  = time.Second
)

// Link is the network of one guest. gVisor strips its addresses, so it serves a single boot or restore.
type Link struct {
	host    *Host
	name    string
	address netip.Addr // the guest's, as the host sees it

	router   *os.File
	counters *os.File
	resolver *resolver
	// proxy is nil until a policy needs it.
	proxy   atomic.Pointer[proxy.Proxy]
	policy  atomic.Pointer[policy]
	journal *journal
	// received is how many packets had come from outside when the caller last looked.
	received atomic.Uint64
	// proxiedIn and proxiedOut count the proxy's reads and writes, which stand for packets.
	proxiedIn, proxiedOut atomic.Uint64
	// waitingTap is the tap while a WaitPacket reads it.
	waitingTap atomic.Pointer[os.File]
	// alive ends when this server lets go of the link.
	alive context.Context
	end   context.CancelFunc

	closeOnce sync.Once

	tapMu sync.Mutex // held for the whole of a WaitPacket
	tap   *os.File   // nil until the first WaitPacket

	mu      sync.Mutex
	rules   *rules // nil once released
	reading flowReading
}

func newLink(host *Host, name string, address netip.Addr) *Link {
	link := &Link{host: host, name: name, address: address, journal: newJournal()}
	link.policy.Store(openPolicy)
	link.alive, link.end = context.WithCancel(context.Background())
	return link
}

// Name is what Adopt and Sweep know the link by. It is also the name of its device on the host.
func (l *Link) Name() string { return l.name }

// NamespacePath is the network namespace to start gVisor in.
func (l *Link) NamespacePath() string { return l.path(guestFile) }

func (l *Link) path(file string) string { return filepath.Join(l.host.dir, l.name, file) }

func (l *Link) reopen(policy *policy) (err error) {
	dir, err := os.Stat(l.path(""))
	if err != nil {
		return err
	}
	l.reading.known = dir.ModTime()
	l.policy.Store(policy)
	if _, err := netlink.LinkByName(l.name); err != nil {
		return err
	}
	if l.router, err = os.Open(l.path(routerFile)); err != nil {
		return err
	}
	if err := l.openRules(policy); err != nil {
		return err
	}
	if err := l.openServices(); err != nil {
		return err
	}
	l.resolver.prime(policy)
	if policy.needsProxy() {
		return l.startProxy()
	}
	return nil
}

// shelve closes the files of a link that was just built.
func (l *Link) shelve() {
	l.rules.disconnect()
	_ = l.router.Close()
	l.router = nil
}

// activate readies a link that was just built, or shelved.
func (l *Link) activate(policy *policy) (err error) {
	if l.router == nil {
		if l.router, err = os.Open(l.path(routerFile)); err != nil {
			return err
		}
		if err := l.rules.connect(l.router); err != nil {
			return err
		}
	}
	if err := errors.Join(l.setGuarded(*l.host.guarded.Load()), l.openServices()); err != nil || policy.isOpen() {
		return err
	}
	return l.setPolicy(policy)
}

func (l *Link) openRules(policy *policy) (err error) {
	if l.rules, err = openRules(l.router, *l.host.guarded.Load(), policy); err != nil {
		return fmt.Errorf("write rules: %w", err)
	}
	return nil
}

func (l *Link) openServices() error {
	return inside(l.router, func() (err error) {
		if l.counters, err = os.Open("/proc/thread-self/net/dev"); err != nil {
			return err
		}
		l.resolver, err = startResolver(l)
		return err
	})
}

// DialAgent connects to the guest's agent from sandbox.GatewayAddress, which is the only way to reach
// it under an old engine. It fails at once if nothing listens yet, and waits for as long as the guest is
// silent or the link is down.
func (l *Link) DialAgent(ctx context.Context) (net.Conn, error) {
	agent := netip.AddrPortFrom(guestAddress, sandbox.AgentPort).String()
	// A starting guest can lose the first packet, and TCP would wait a second to send it again.
	for limit := firstDialAttempt; ; limit = min(2*limit, lastDialAttempt) {
		// Keepalives would take a frozen guest for a dead one.
		dialer := net.Dialer{Timeout: limit, KeepAlive: -1}
		var conn net.Conn
		err := inside(l.router, func() (err error) {
			conn, err = dialer.DialContext(ctx, "tcp4", agent)
			return err
		})
		if err == nil {
			return conn, nil
		}
		if l.alive.Err() != nil {
			return nil, fmt.Errorf("dial agent: %w", net.ErrClosed)
		}
		if failure, ok := errors.AsType[net.Error](err); !ok || !failure.Timeout() || ctx.Err() != nil {
			return nil, err
		}
	}
}

// SetDown silently drops every packet to and from the guest, the server's too. Connections
// survive it as they would any brief outage.
func (l *Link) SetDown() error { return l.withRules(func(r *rules) error { return r.setDown(true) }) }

// SetUp undoes SetDown.
func (l *Link) SetUp() error { return l.withRules(func(r *rules) error { return r.setDown(false) }) }

// SetEgress replaces the outbound rules in one step. They apply to open connections too.
func (l *Link) SetEgress(egress sandbox.Egress) error {
	policy, err := l.host.parsePolicy(egress)
	if err != nil || policy.isOpen() && l.policy.Load().isOpen() {
		return err
	}
	return l.setPolicy(policy)
}

func (l *Link) setPolicy(policy *policy) error {
	if policy.needsProxy() {
		if err := l.startProxy(); err != nil {
			return fmt.Errorf("start proxy: %w", err)
		}
	}
	if err := l.withRules(func(r *rules) error { return r.setPolicy(policy) }); err != nil {
		return fmt.Errorf("write rules: %w", err)
	}
	before := l.policy.Swap(policy)
	if running := l.proxy.Load(); running != nil {
		running.Recheck(!l.host.proxies.SameSOCKS(before.socks, policy.socks))
	}
	l.resolver.prime(policy)
	return nil
}

func (l *Link) setGuarded(guarded addressSet) error {
	err := l.withRules(func(r *rules) error { return r.setGuarded(guarded) })
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

func (l *Link) withRules(use func(*rules) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.rules == nil {
		return net.ErrClosed
	}
	return use(l.rules)
}

// Close removes the link. What is slow about that goes on in the background.
func (l *Link) Close() (err error) {
	l.closeOnce.Do(func() {
		received, sent, _ := l.readCounters()
		l.end()
		l.stopProxy()
		l.host.leaveBehind(l.takeConnections(true))
		err = l.unpin()
		l.host.Expect(1)
		l.host.background.Go(func() {
			defer l.host.forget(l.name)
			l.release()
			err := l.unplug()
			if received+sent > 0 {
				err = errors.Join(err, l.forgetConnections())
			}
			if err != nil {
				l.host.log.Warn("cannot remove a network link", "link", l.name, "error", err)
			}
		})
	})
	return err
}

func (l *Link) stopProxy() {
	if running := l.proxy.Swap(nil); running != nil {
		running.Stop()
	}
}

// release closes what this process holds of the link, and leaves the link itself.
func (l *Link) release() {
	l.end()
	l.stopProxy()
	if l.resolver != nil {
		l.resolver.stop()
	}
	l.tapMu.Lock()
	_ = l.tap.Close()
	l.tapMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.rules != nil {
		l.rules.disconnect()
		l.rules = nil
	}
	_, _ = l.counters.Close(), l.router.Close()
}
