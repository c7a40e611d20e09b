package proxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	maxHeaderBytes = 128 << 10
	// streamWindow is how much of one HTTP/2 stream may wait in the server's memory.
	streamWindow = 512 << 10
	idleTimeout  = time.Minute
)

var quiet = log.New(io.Discard, "", 0)

// webServer forwards requests one by one: those whose TLS the proxy has ended, and plain ones, which are each judged by
// their Host. It is its own listener.
type webServer struct {
	proxy    *Proxy
	arrivals chan net.Conn
	limiter  *rate.Limiter
	// slots counts the requests in flight, and hostSlots the connections to hosts.
	slots, hostSlots chan struct{}
	clients          atomic.Pointer[clients]
	// lookingUp keeps one guest to one query of the store at a time.
	lookingUp sync.Mutex
}

type connKey struct{}

func newWebServer(p *Proxy) *webServer {
	w := &webServer{
		proxy: p, arrivals: make(chan net.Conn), limiter: rate.NewLimiter(requestsPerSecond, requestBurst),
		slots: make(chan struct{}, maxRequests), hostSlots: make(chan struct{}, maxConnections),
	}
	w.renewClients()
	return w
}

// serve sets no timeout for an idle connection, whose end would wake a paused guest. Their number is limited.
func (w *webServer) serve() {
	server := &http.Server{
		Handler: w, ErrorLog: quiet, ReadHeaderTimeout: greetingTimeout, MaxHeaderBytes: maxHeaderBytes, Protocols: new(http.Protocols),
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: 100, MaxReceiveBufferPerStream: streamWindow},
		DisableGeneralOptionsHandler: true,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if secure, ok := conn.(*tls.Conn); ok {
				conn = secure.NetConn()
			}
			guest := conn.(*guestConn)
			// Only under this key does ReverseProxy abort an answer that broke off, rather than end it as if it were whole.
			served := context.WithValue(guest.life, http.ServerContextKey, ctx.Value(http.ServerContextKey))
			return context.WithValue(served, connKey{}, guest)
		},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	_ = server.Serve(w)
}

func (w *webServer) take(conn net.Conn) {
	select {
	case w.arrivals <- conn:
	case <-w.proxy.life.Done():
	}
}

func (w *webServer) Accept() (net.Conn, error) {
	select {
	case conn := <-w.arrivals:
		return conn, nil
	case <-w.proxy.life.Done():
		return nil, net.ErrClosed
	}
}

func (w *webServer) Close() error   { return nil }
func (w *webServer) Addr() net.Addr { return w.proxy.listener.Addr() }

func (w *webServer) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	c := r.Context().Value(connKey{}).(*guestConn)
	select {
	case w.slots <- struct{}{}:
		defer func() { <-w.slots }()
	default:
		if r.ProtoMajor == 2 { // A guest that read no answers could keep a hundred waiting on each connection.
			panic(http.ErrAbortHandler)
		}
		out.Header().Set("Retry-After", "1")
		explain(out, http.StatusTooManyRequests, "a sandbox may have %d requests in its proxy at once", maxRequests)
		return
	}
	if w.limiter.Wait(r.Context()) != nil {
		return
	}
	name, status, problem := c.judge(r)
	if status != 0 {
		c.record(name, true)
		explain(out, status, "%s", problem)
		return
	}
	c.record(name, false)
	w.forward(out, r, c, name)
}

// judge returns the host that a request names, and a status if it is refused.
func (c *guestConn) judge(r *http.Request) (name string, status int, problem string) {
	host := url.URL{Host: r.Host}
	name, _ = ParseName(host.Hostname())
	link, target := c.proxy.link, Target{name, c.address}
	switch secure := c.secureName != ""; {
	case r.Method == http.MethodConnect, secure && strings.EqualFold(r.Method, http.MethodTrace): // TRACE echoes the headers.
		return name, http.StatusMethodNotAllowed, "this method is not forwarded"
	case secure && (name != c.secureName || host.Port() != "" && host.Port() != strconv.Itoa(int(c.address.Port()))):
		return name, http.StatusMisdirectedRequest, "the request's Host differs from the name and port of its connection"
	case !secure && (name == "" || !c.keepWhile(func() bool { return link.Allows(target) })):
		return name, http.StatusForbidden, ErrRefused.Error()
	}
	return name, 0, ""
}

// explain flushes, so that an answer which the guest does not read keeps its slot.
func explain(out http.ResponseWriter, status int, format string, args ...any) {
	http.Error(out, "Torpor: "+fmt.Sprintf(format, args...), status)
	_ = http.NewResponseController(out).Flush()
}
