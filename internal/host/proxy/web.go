package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"torpor/internal/sandbox"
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
	slots    chan struct{}
	clients  atomic.Pointer[clients]
	// lookingUp keeps one guest to one query of the store at a time.
	lookingUp sync.Mutex
}

type connKey struct{}

func newWebServer(p *Proxy) *webServer {
	w := &webServer{proxy: p, arrivals: make(chan net.Conn), limiter: rate.NewLimiter(requestsPerSecond, requestBurst), slots: make(chan struct{}, maxRequests)}
	w.renewClients()
	return w
}

// serve sets no timeout for an idle connection, whose end would wake a paused guest. Their number is limited.
func (w *webServer) serve() {
	server := &http.Server{
		Handler: w, ErrorLog: quiet, ReadHeaderTimeout: greetingTimeout, MaxHeaderBytes: maxHeaderBytes, Protocols: new(http.Protocols),
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: 100, MaxReceiveBufferPerStream: streamWindow},
		DisableGeneralOptionsHandler: true,
		ConnContext: func(_ context.Context, conn net.Conn) context.Context {
			if secure, ok := conn.(*tls.Conn); ok {
				conn = secure.NetConn()
			}
			guest := conn.(*guestConn)
			return context.WithValue(guest.life, connKey{}, guest)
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

func (w *webServer) forward(out http.ResponseWriter, r *http.Request, c *guestConn, name string) {
	scheme, header := "http", r.Header.Clone()
	filling := filling{find: func(ref sandbox.SecretRef) (string, error) { return w.findSecret(r.Context(), c, ref) }, keys: w.proxy.shared.Keys}
	if c.secureName != "" {
		scheme = "https"
		if err := filling.apply(w.proxy.link.Rewrites(), name, c.address.Port(), header); err != nil {
			explain(out, http.StatusBadGateway, "%s", sandbox.Explain(w.proxy.shared.Log, "a secret could not be added to a request", err).Message)
			return
		}
	}
	// After this upgrade the guest could ask for any host, unseen.
	if strings.EqualFold(header.Get("Upgrade"), "h2c") {
		header.Del("Upgrade")
	}
	request := r.WithContext(r.Context())
	request.Header = header
	_ = http.NewResponseController(out).EnableFullDuplex() // HTTP/2 always is.
	out.Header()["Content-Type"] = nil                     // Go would guess one for an answer that has none.
	reverse := httputil.ReverseProxy{
		Transport: w.clients.Load().pick(request, scheme), FlushInterval: -1, ErrorLog: quiet,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.Opaque = scheme, net.JoinHostPort(name, strconv.Itoa(int(c.address.Port()))), ""
			// ReverseProxy drops these, since a server would trust them. Here they are the guest's own business.
			p.Out.URL.RawQuery = p.In.URL.RawQuery
			for _, key := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values := header[key]; values != nil {
					p.Out.Header[key] = values
				}
			}
		},
		ModifyResponse: func(answer *http.Response) error {
			filling.conceal(answer.Header)
			return nil
		},
		ErrorHandler: func(out http.ResponseWriter, _ *http.Request, err error) {
			if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
				explain(out, http.StatusBadGateway, "the certificate of %s is not trusted: %v", name, bad.Err)
			} else if errors.Is(err, ErrRefused) {
				c.record(name, true)
				explain(out, http.StatusForbidden, "%v", ErrRefused)
			} else { // The error may name the operator's own proxy.
				explain(out, http.StatusBadGateway, "%s could not be reached, or broke off", name)
			}
		},
	}
	reverse.ServeHTTP(out, request)
}

func (w *webServer) findSecret(ctx context.Context, c *guestConn, ref sandbox.SecretRef) (string, error) {
	w.lookingUp.Lock()
	defer w.lookingUp.Unlock()
	name, value, err := w.proxy.shared.Secrets.Value(ctx, w.proxy.link.Team(), ref)
	if err == nil {
		c.reportSecret(name)
	}
	return value, err
}

func explain(out http.ResponseWriter, status int, format string, args ...any) {
	http.Error(out, "Torpor: "+fmt.Sprintf(format, args...), status)
}

// clients hold one guest's connections to hosts. A request that upgrades needs HTTP/1, and plain HTTP/2 cannot be negotiated.
type clients struct{ negotiated, http1, plainHTTP2 *http.Transport }

func (c *clients) pick(r *http.Request, scheme string) *http.Transport {
	switch {
	case r.Header.Get("Upgrade") != "":
		return c.http1
	case scheme == "http" && r.ProtoMajor == 2:
		return c.plainHTTP2
	}
	return c.negotiated
}

// renewClients makes later requests dial afresh, and so be judged by the present rules.
func (w *webServer) renewClients() {
	var negotiated, http1, plainHTTP2 http.Protocols
	http1.SetHTTP1(true)
	negotiated.SetHTTP1(true)
	negotiated.SetHTTP2(true)
	plainHTTP2.SetUnencryptedHTTP2(true)
	if old := w.clients.Swap(&clients{w.newClient(negotiated), w.newClient(http1), w.newClient(plainHTTP2)}); old != nil {
		for _, client := range []*http.Transport{old.negotiated, old.http1, old.plainHTTP2} {
			client.CloseIdleConnections()
		}
	}
}

func (w *webServer) newClient(protocols http.Protocols) *http.Transport {
	return &http.Transport{
		DialContext: w.dial, Protocols: &protocols, TLSClientConfig: &tls.Config{RootCAs: w.proxy.shared.Outbound.Roots},
		DisableCompression: true, TLSHandshakeTimeout: greetingTimeout, ExpectContinueTimeout: time.Second,
		IdleConnTimeout: idleTimeout, MaxIdleConns: 32, MaxIdleConnsPerHost: 32, MaxConnsPerHost: maxRequests, MaxResponseHeaderBytes: maxHeaderBytes,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow},
	}
}

// dial goes by the name alone, whatever address the guest chose.
func (w *webServer) dial(ctx context.Context, _, address string) (net.Conn, error) {
	name, digits, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return nil, err
	}
	if err := w.proxy.handshakes.Wait(ctx); err != nil {
		return nil, err
	}
	conn, err := w.proxy.link.Dial(ctx, Target{name, netip.AddrPortFrom(netip.Addr{}, uint16(port))})
	if err != nil {
		return nil, err
	}
	return hostConn{conn, context.AfterFunc(w.proxy.life, func() { _ = conn.Close() })}, nil
}

// hostConn is closed when the proxy stops, so that a sleeper leaves nothing running.
type hostConn struct {
	net.Conn
	unwatch func() bool
}

func (c hostConn) Close() error {
	c.unwatch()
	return c.Conn.Close()
}
