package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"mime"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync"
	"time"

	"torpor/internal/guest/agentclient"
	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
)

const (
	maxPortHeaderBytes = 256 << 10
	maxIdlePortConns   = 16
	// idlePortTimeout is shorter than the idle timeout of any common web server. A guest's clock runs on through a
	// pause, so its server would close an older connection just as the request that woke the guest arrived on it.
	idlePortTimeout = time.Second
)

type dialKey struct{}

// portDialer reaches one port of one guest. It travels in the context of a request.
type portDialer func(context.Context) (net.Conn, error)

func dialPort(ctx context.Context) (net.Conn, error) {
	dial, ok := ctx.Value(dialKey{}).(portDialer)
	if !ok {
		return nil, errors.New("request has no dialer")
	}
	return dial(ctx)
}

func newDialingTransport() *http.Transport {
	return &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return dialPort(ctx) },
		MaxResponseHeaderBytes: maxPortHeaderBytes,
		MaxIdleConnsPerHost:    maxIdlePortConns,
		IdleConnTimeout:        idlePortTimeout,
		DisableCompression:     true,
	}
}

// servePort wakes a request's sandbox, and passes the request to the port.
func (g *Gateway) servePort(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox, to address) {
	admitted, done, err := g.admitToPort(r, sb, to)
	if err != nil {
		g.fail(w, r, err)
		return
	}
	defer done()
	r = admitted
	pin, err := g.manager.Acquire(r.Context(), sb.ID)
	if err != nil {
		g.fail(w, r, err)
		return
	}
	release := sync.OnceFunc(pin.Release)
	defer release()

	if isGRPC(r.Header) {
		r.Body = g.wakeOnInput(r.Context(), sb.ID, r.Body)
	}
	// Full duplex lets the guest's server answer while the request's body is still coming.
	_ = http.NewResponseController(w).EnableFullDuplex()
	proxy := &httputil.ReverseProxy{
		Transport: g.ports, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(request *httputil.ProxyRequest) { g.rewrite(request, sb, to) },
		ModifyResponse: func(response *http.Response) error {
			if isGRPC(r.Header) {
				sendStatusLast(response)
			}
			confine(response.Header, r, to)
			if to.port == sandbox.InterpreterPort {
				allowAnyOrigin(response.Header)
			}
			if isOpenEnded(response) {
				release()
				response.Body = g.countTraffic(r.Context(), sb.ID, response.Body)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) { g.portFailed(w, r, to, err) },
	}
	dial := portDialer(func(ctx context.Context) (net.Conn, error) { return pin.Agent.DialPort(ctx, to.port) })
	proxy.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), dialKey{}, dial)))
}

func (g *Gateway) rewrite(request *httputil.ProxyRequest, sb sandbox.Sandbox, to address) {
	// The transport pools its connections by this host, so it must name the sandbox and the port.
	request.Out.URL.Scheme, request.Out.URL.Host = "http", net.JoinHostPort(sb.ID, strconv.Itoa(to.port))
	setTarget(request.Out.URL, targetOf(request.In))
	request.SetXForwarded()
	if request.In.Header.Get("X-Forwarded-Proto") == "https" { // A proxy in front of this server ends TLS.
		request.Out.Header.Set("X-Forwarded-Proto", "https")
	}
	if sb.Ports.MaskHost != "" {
		request.Out.Host = strings.ReplaceAll(sb.Ports.MaskHost, "${PORT}", strconv.Itoa(to.port))
	}
	if g.keys.Opens(accessCredential(request.In, sb)) { // An app may have a token of its own in this header.
		request.Out.Header.Del(accessTokenHeader)
	}
	withholdCredentials(request.Out.Header, request.In, to)
}

func (g *Gateway) portFailed(w http.ResponseWriter, r *http.Request, to address, err error) {
	sb, getErr := g.manager.Get(r.Context(), to.id)
	switch {
	case auth.TokenEnded(r.Context()) != nil:
		g.fail(w, r, err)
	case getErr != nil:
		g.fail(w, r, getErr)
	case sb.State == sandbox.Expired:
		g.fail(w, r, errNotRunning)
	case errors.Is(err, agentclient.ErrTooManyTunnels):
		g.fail(w, r, agentclient.ErrTooManyTunnels)
	case errors.Is(err, agentclient.ErrPortClosed):
		writeFailure(w, r, http.StatusBadGateway, fmt.Sprintf("%s: nothing listens on %d", portClosedText, to.port))
	default:
		writeFailure(w, r, http.StatusBadGateway, fmt.Sprintf("The server on port %d gave no proper HTTP answer", to.port))
	}
}

// isOpenEnded reports whether a response may stay open for ever in silence. Such a response does not pin its
// sandbox: only the bytes that it carries keep the sandbox busy.
func isOpenEnded(response *http.Response) bool {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	return response.StatusCode == http.StatusSwitchingProtocols || mediaType == "text/event-stream" || isGRPC(response.Header)
}

func (g *Gateway) countTraffic(ctx context.Context, id string, body io.ReadCloser) io.ReadCloser {
	return &traffic{ReadCloser: body, touch: func() { g.manager.Touch(id) }, wake: func() error { return g.wake(ctx, id) }}
}

// wake comes before bytes for a guest. Their write is not pinned, since a server that does not read would block it for ever.
func (g *Gateway) wake(ctx context.Context, id string) error {
	pin, err := g.manager.Acquire(ctx, id)
	if err == nil {
		pin.Release()
	}
	return err
}

// wakeOnInput wraps the body of a request that may go on after its answer has begun, and its pin has ended.
func (g *Gateway) wakeOnInput(ctx context.Context, id string, body io.Reader) io.ReadCloser {
	return io.NopCloser(readerFunc(func(data []byte) (int, error) {
		n, err := body.Read(data)
		if n > 0 || errors.Is(err, io.EOF) {
			err = cmp.Or(g.wake(ctx, id), err)
		}
		return n, err
	}))
}

// traffic is an open-ended response. Bytes from the guest reset the idle clock, and bytes for it wake it.
type traffic struct {
	io.ReadCloser
	touch func()
	wake  func() error
}

func (t *traffic) Read(data []byte) (int, error) {
	n, err := t.ReadCloser.Read(data)
	if n > 0 {
		t.touch()
	}
	return n, err
}

func (t *traffic) Write(data []byte) (int, error) {
	upgraded, ok := t.ReadCloser.(io.Writer)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	if err := t.wake(); err != nil {
		return 0, err
	}
	return upgraded.Write(data)
}
