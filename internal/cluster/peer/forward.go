package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/cluster/detour"
	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/web/httpx"
)

const (
	retryInterval = 200 * time.Millisecond
	pingAfter     = 50 * time.Millisecond
	// Workers disagree only until they next read the store, so a request that has been forwarded
	// freeHops times waits before each further hop.
	freeHops = 2
	maxHops  = 12
)

// serve starts a request here, as often as it takes, until it is answered here or by another worker.
func (p *Peers) serve(w http.ResponseWriter, r *http.Request, local http.Handler, from string, hops int) {
	if path := r.URL.Path; path != "/health" && path != "/livez" && path != "/metrics" {
		defer p.use()()
	}
	body, patientUntil := &recording{source: r.Body}, time.Now().Add(p.member.Patience())
	for attempt := 0; ; attempt++ {
		clear(w.Header())
		// The client's next request should find a worker that will stay.
		if from == "" && p.member.Draining() && r.Header.Get("Upgrade") == "" {
			w.Header().Set("Connection", "close")
		}
		kept := w.Header().Clone()
		route := &detour.Detour{From: from, Retried: attempt > 0, Patient: time.Now().Before(patientUntil)}
		request := r.Clone(detour.With(r.Context(), route))
		request.Body = body.replay(route)
		local.ServeHTTP(&withheld{ResponseWriter: w, route: route}, request)
		route.Settle()
		worker, taken := route.Taken()
		if !taken {
			return
		}
		clear(w.Header())
		for name, values := range kept {
			w.Header()[name] = values
		}
		if worker != "" {
			r.Body = body.replay(nil)
			err := p.forward(w, r, worker, hops)
			if _, unsent := errors.AsType[unreachable](err); !unsent || !route.Patient {
				p.fail(w, r, err)
				return
			}
			p.member.Suspect(r.Context(), worker)
		}
		if !wait.For(r.Context(), retryInterval) {
			return
		}
	}
}

// forward has written nothing if it returns an error.
func (p *Peers) forward(w http.ResponseWriter, r *http.Request, id string, hops int) (failure error) {
	if hops >= maxHops {
		return errors.New("the workers do not agree on which should serve this request: try again")
	}
	if hops >= freeHops && wait.For(r.Context(), time.Duration(hops)*retryInterval) {
		_, _ = p.member.Workers(r.Context())
	}
	worker, err := p.member.Find(r.Context(), id)
	if err != nil {
		return err
	}
	unreached := func(err error) error {
		return fmt.Errorf("worker %s, which must serve this request, cannot be reached (%w): try again shortly", worker.Name, err)
	}
	if err := p.ping(r.Context(), worker); err != nil {
		return unreached(unreachable{err})
	}
	ctx, cancel := p.whileAlive(r.Context(), id)
	defer cancel()
	_ = http.NewResponseController(w).EnableFullDuplex() // An answer may begin while the body is still coming.
	proxy := &httputil.ReverseProxy{
		Transport: p.transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(request *httputil.ProxyRequest) { p.rewrite(request, worker.Address, hops) },
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if _, unsent := errors.AsType[unreachable](err); unsent {
				failure = unreached(err)
			} else {
				httpx.ForbidRetry(w)
				failure = fmt.Errorf("worker %s was lost while it served this request (%w), which may or may not have taken effect",
					worker.Name, cmp.Or(context.Cause(ctx), err))
			}
		},
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
	return failure
}

// ping makes sure that a worker was there a moment ago. A request that went down an open connection
// to a dead node could not be sent again, since nobody would know whether it had arrived.
func (p *Peers) ping(ctx context.Context, worker store.Worker) error {
	p.mu.Lock()
	heard := p.heardAt[worker.ID]
	p.mu.Unlock()
	if time.Since(heard) < pingAfter {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, "https://"+worker.Address+"/livez", nil)
	if err != nil {
		return err
	}
	response, err := p.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.heardAt, func(_ string, at time.Time) bool { return time.Since(at) > pingAfter })
	p.heardAt[worker.ID] = time.Now()
	return response.Body.Close()
}

// rewrite leaves the request as the client sent it, but for the headers between workers.
func (p *Peers) rewrite(request *httputil.ProxyRequest, address string, hops int) {
	in, out := request.In, request.Out
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = "https", address, in.URL.RawQuery
	for name, values := range in.Header {
		if name == "Forwarded" || strings.HasPrefix(name, "X-Forwarded-") {
			out.Header[name] = values
		}
	}
	out.Header.Set(fromHeader, p.member.ID())
	out.Header.Set(hopsHeader, strconv.Itoa(hops+1))
	out.Header.Set(clientHeader, in.RemoteAddr)
	if in.RequestURI != out.URL.RequestURI() { // Go encodes some paths anew, and a port must get them as they were sent.
		out.Header.Set(targetHeader, in.RequestURI)
	}
	if in.TLS != nil {
		out.Header.Set(secureHeader, "true")
	}
}

// fail answers in a shape that Torpor's, E2B's and Connect's clients can all read.
func (p *Peers) fail(w http.ResponseWriter, r *http.Request, err error) {
	if err == nil || r.Context().Err() != nil {
		return
	}
	told := sandbox.Report(p.log, "cannot forward a request", err)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	body := map[string]string{"code": string(sandbox.Unavailable), "message": told.Message}
	_ = httpx.WriteJSON(w, httpx.Status(sandbox.Unavailable), body)
}
