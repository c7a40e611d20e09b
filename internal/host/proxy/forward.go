package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync"

	"torpor/internal/sandbox"
)

// smallAnswer is the length up to which an answer is sent in one piece. Any other is passed on as it comes.
const smallAnswer = 4 << 10

// forward sends a request that has been judged to the host of that name, with its secrets.
func (w *webServer) forward(out http.ResponseWriter, r *http.Request, c *guestConn, name string) {
	scheme, request := "http", r.WithContext(r.Context())
	request.Header = r.Header.Clone()
	fill := &filling{find: func(ref sandbox.SecretRef) (string, error) { return w.findSecret(r.Context(), c, ref) }, keys: w.proxy.shared.Keys}
	if c.secureName != "" {
		scheme = "https"
		if err := fill.apply(w.proxy.link.Rewrites(), name, c.address.Port(), request.Header); err != nil {
			explain(out, http.StatusBadGateway, "%s", sandbox.Explain(w.proxy.shared.Log, "a secret could not be added to a request", err).Message)
			return
		}
	}
	// After this upgrade the guest could ask for any host, unseen.
	if strings.EqualFold(request.Header.Get("Upgrade"), "h2c") {
		request.Header.Del("Upgrade")
	}
	_ = http.NewResponseController(out).EnableFullDuplex() // HTTP/2 always is.
	out.Header()["Content-Type"] = nil                     // Go would guess one for an answer that has none.
	reverse := httputil.ReverseProxy{Transport: w.clients.Load().pick(request, scheme), BufferPool: buffers, ErrorLog: quiet}
	reverse.Rewrite = func(p *httputil.ProxyRequest) {
		p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.Opaque = scheme, net.JoinHostPort(name, strconv.Itoa(int(c.address.Port()))), ""
		// ReverseProxy drops these, since a server would trust them. Here they are the guest's own business.
		p.Out.URL.RawQuery = p.In.URL.RawQuery
		for _, key := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
			if values := p.In.Header[key]; values != nil {
				p.Out.Header[key] = values
			}
		}
		// This comes last, since the guest could have had a header dropped by naming it in Connection.
		maps.Copy(p.Out.Header, fill.forced)
	}
	closeBody := func() error { return nil }
	defer func() { _ = closeBody() }() // ReverseProxy leaves open an upgrade that it refuses.
	reverse.ModifyResponse = func(answer *http.Response) error {
		closeBody = answer.Body.Close
		fill.conceal(answer.Header) // An upgrade's headers do not pass through WriteHeader.
		if answer.ContentLength > smallAnswer {
			reverse.FlushInterval = -1
		}
		return nil
	}
	reverse.ErrorHandler = func(out http.ResponseWriter, _ *http.Request, err error) {
		if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			explain(out, http.StatusBadGateway, "the certificate of %s is not trusted: %v", name, bad.Err)
		} else if errors.Is(err, ErrRefused) {
			c.record(name, true)
			explain(out, http.StatusForbidden, "%v", ErrRefused)
		} else { // The error may name the operator's own proxy.
			explain(out, http.StatusBadGateway, "%s could not be reached, or broke off", name)
		}
	}
	reverse.ServeHTTP(concealing{out, fill}, request)
	fill.conceal(out.Header()) // It now holds the trailers.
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

// concealing covers the headers of interim answers, such as 103, which ReverseProxy passes straight on.
type concealing struct {
	http.ResponseWriter
	fill *filling
}

func (c concealing) WriteHeader(status int) {
	c.fill.conceal(c.Header())
	c.ResponseWriter.WriteHeader(status)
}

func (c concealing) Unwrap() http.ResponseWriter { return c.ResponseWriter }

type buffer = [32 << 10]byte

type bufferPool struct{ pool sync.Pool }

var buffers = &bufferPool{sync.Pool{New: func() any { return new(buffer) }}}

func (p *bufferPool) Get() []byte     { return p.pool.Get().(*buffer)[:] }
func (p *bufferPool) Put(used []byte) { p.pool.Put((*buffer)(used)) }
