// Package peer carries requests and streams between the workers of a cluster, over mutual TLS.
//
// Every request starts on the worker that it reached. If the code that serves it takes a
// detour.Detour, what it answered is discarded and the request is sent to the worker named.
package peer

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/cluster"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
)

// The headers between workers. A client's own are dropped.
const (
	fromHeader   = "Torpor-Peer-From"
	hopsHeader   = "Torpor-Peer-Hops"
	clientHeader = "Torpor-Peer-Client"
	secureHeader = "Torpor-Peer-Secure"
	callHeader   = "Torpor-Peer-Call"
	targetHeader = "Torpor-Peer-Target"
)

const (
	dialTimeout  = 4 * time.Second
	idleConnLife = 10 * time.Second
	maxIdleConns = 64
)

// Peers is one worker's end of the connections to the others.
type Peers struct {
	member    *cluster.Member
	log       *slog.Logger
	secure    *tls.Config
	transport *http.Transport

	mu       sync.Mutex
	inFlight int
	usedAt   time.Time
	// heardAt is when each worker last answered a ping.
	heardAt map[string]time.Time
}

// New takes the secret that all workers share.
func New(member *cluster.Member, secret string, log *slog.Logger) (*Peers, error) {
	secure, err := mutualTLS(secret)
	if err != nil {
		return nil, fmt.Errorf("make the workers' key: %w", err)
	}
	p := &Peers{member: member, log: log, secure: secure, heardAt: map[string]time.Time{}}
	p.transport = &http.Transport{
		DialTLSContext:  func(ctx context.Context, _, address string) (net.Conn, error) { return p.dial(ctx, address) },
		IdleConnTimeout: idleConnLife, MaxIdleConnsPerHost: maxIdleConns, DisableCompression: true,
	}
	return p, nil
}

// unreachable is the error of a connection on which nothing was sent.
type unreachable struct{ error }

func (p *Peers) dial(ctx context.Context, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: p.secure}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, unreachable{err}
	}
	return conn, nil
}

// Listener admits only the cluster's workers.
func (p *Peers) Listener(plain net.Listener) net.Listener { return tls.NewListener(plain, p.secure) }

// ForClients returns the handler of the public port, which serves with local what it does not forward.
func (p *Peers) ForClients(local http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		dropPeerHeaders(r.Header)
		p.serve(w, r, local, "", 0)
	})
}

// ForWorkers returns the handler of the Listener. It lends the manager's guests to other workers, and
// calls syncArchive when one asks for the archive to be brought up to date.
func (p *Peers) ForWorkers(local http.Handler, manager *lifecycle.Manager, syncArchive func(context.Context) error) http.Handler {
	calls := &callee{manager: manager, syncArchive: syncArchive, promise: p.member.Promise, log: p.log}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		from := r.Header.Get(fromHeader)
		if call := r.Header.Get(callHeader); call != "" {
			defer p.use()()
			calls.answer(w, r, call, from)
			return
		}
		hops, _ := strconv.Atoi(r.Header.Get(hopsHeader))
		// Handlers see the client's connection, not this one.
		r.RemoteAddr = r.Header.Get(clientHeader)
		if r.Header.Get(secureHeader) == "" {
			r.TLS = nil
		}
		r.RequestURI = cmp.Or(r.Header.Get(targetHeader), r.RequestURI)
		dropPeerHeaders(r.Header)
		p.serve(w, r, local, from, hops)
	})
}

func dropPeerHeaders(header http.Header) {
	for _, name := range []string{fromHeader, hopsHeader, clientHeader, secureHeader, callHeader, targetHeader} {
		header.Del(name)
	}
}

func (p *Peers) use() (done func()) {
	change := func(by int) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.inFlight, p.usedAt = p.inFlight+by, time.Now()
	}
	change(1)
	return func() { change(-1) }
}

// AwaitQuiet returns once no request has been in flight for a time, or ctx has ended.
func (p *Peers) AwaitQuiet(ctx context.Context, length time.Duration) {
	for began := time.Now(); wait.For(ctx, retryInterval); {
		p.mu.Lock()
		quiet := p.inFlight == 0 && min(time.Since(p.usedAt), time.Since(began)) >= length
		p.mu.Unlock()
		if quiet {
			return
		}
	}
}

// whileAlive returns a context that ends once a worker has been gone for a lease. Connections to a node
// that has vanished would otherwise hang for minutes.
func (p *Peers) whileAlive(ctx context.Context, worker string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go wait.Every(ctx, p.member.Lease(), func(ctx context.Context) {
		if p.member.Gone(ctx, worker, 1) {
			cancel(sandbox.Errorf(sandbox.Unavailable, "its lease ran out"))
		}
	})
	return ctx, func() { cancel(nil) }
}
