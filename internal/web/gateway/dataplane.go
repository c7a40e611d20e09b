package gateway

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect"

	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/wire/filesystempb"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/sandbox"
	"torpor/internal/web/httpx"
)

const (
	filesPath           = "/files"
	maxRPCBytes         = 16 << 20
	defaultPingInterval = 90 * time.Second
)

func (g *Gateway) dataPlaneRoutes() http.Handler {
	options := connect.WithHandlerOptions(connect.WithReadMaxBytes(maxRPCBytes), connect.WithCompression("gzip", nil, nil))
	mux := http.NewServeMux()
	mux.Handle(processpb.NewProcessHandler(processService{g}, options))
	mux.Handle(filesystempb.NewFilesystemHandler(fileService{g}, options))
	mux.HandleFunc("GET "+filesPath, g.download)
	mux.HandleFunc("POST "+filesPath, g.upload)
	mux.HandleFunc("GET /envs", g.environment)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		writeFailure(w, r, http.StatusNotFound, "the sandbox's data plane has no such route")
	})
	return mux
}

func (g *Gateway) serveDataPlane(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) {
	if r.URL.Path == "/health" {
		// The answer comes from the record, so that polling neither wakes a sandbox nor keeps it awake.
		if sb.Hold != sandbox.HoldNone {
			g.fail(w, r, errNotRunning)
			return
		}
		w.WriteHeader(http.StatusNoContent)
		return
	}
	admitted, done, err := g.admitToDataPlane(r, sb)
	if err != nil {
		if rpc := connect.NewErrorWriter(connect.WithRequireConnectProtocolHeader()); r.URL.Path != filesPath && rpc.IsSupported(r) {
			_ = rpc.Write(w, r, g.rpcError(r.Context(), err))
		} else {
			g.fail(w, r, err)
		}
		return
	}
	defer done()
	if err := sb.Refusal(); err != nil {
		g.fail(w, r, err)
		return
	}
	g.dataPlane.ServeHTTP(w, admitted)
}

func (g *Gateway) environment(w http.ResponseWriter, r *http.Request) {
	var env map[string]string
	err := g.relay.Do(r.Context(), sandboxID(r.Context()), func(ctx context.Context, client *agentclient.Client) (err error) {
		env, err = client.Environment(ctx)
		return err
	})
	if err != nil {
		g.fail(w, r, err)
		return
	}
	_ = httpx.WriteJSON(w, http.StatusOK, env)
}

func rpcHeader(ctx context.Context) http.Header {
	if call, ok := connect.CallInfoForHandlerContext(ctx); ok {
		return call.RequestHeader()
	}
	return nil
}

// rpcUser returns the user that a call names, as the name in Basic authentication.
func rpcUser(ctx context.Context) string {
	user, _, _ := (&http.Request{Header: rpcHeader(ctx)}).BasicAuth()
	return user
}

// forward makes the same unary call on the guest. method is one of a generated client's, as a
// method expression, and service picks that client.
func forward[Client, Request, Response any](
	ctx context.Context, g *Gateway, service func(*agentclient.Client) Client,
	method func(Client, context.Context, *Request) (*Response, error), request *Request,
) (response *Response, err error) {
	err = g.relay.Do(ctx, sandboxID(ctx), func(inner context.Context, client *agentclient.Client) (err error) {
		response, err = method(service(client), agentclient.AsUser(inner, rpcUser(ctx)), request)
		return err
	})
	return response, g.rpcError(ctx, err)
}

// pinger sends a stream's messages, and a keepalive after each stretch of silence.
type pinger[Message any] struct {
	interval time.Duration

	mu sync.Mutex
	// stream is nil once the handler is done with it.
	stream *connect.ServerStream[Message]
	timer  *time.Timer
}

// startStream sends first, which must come before any keepalive. Call stop before the handler returns.
func startStream[Message any](ctx context.Context, stream *connect.ServerStream[Message], first, keepalive *Message) (*pinger[Message], error) {
	p := &pinger[Message]{stream: stream, interval: defaultPingInterval}
	if seconds, err := strconv.ParseUint(rpcHeader(ctx).Get("Keepalive-Ping-Interval"), 10, 16); err == nil && seconds > 0 {
		p.interval = time.Duration(seconds) * time.Second
	}
	if err := stream.Send(first); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(p.interval, func() { _ = p.send(keepalive) }) // A broken connection also ends the request's context.
	return p, nil
}

var errStreamOver = errors.New("stream is over")

func (p *pinger[Message]) send(message *Message) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream == nil {
		return errStreamOver
	}
	defer p.timer.Reset(p.interval)
	return p.stream.Send(message)
}

func (p *pinger[Message]) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stream = nil
	p.timer.Stop()
}
