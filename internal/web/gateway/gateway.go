// Package gateway serves what is addressed to one sandbox: E2B's data plane, which wants that
// sandbox's token or a signed URL, and the sandbox's own ports.
package gateway

import (
	"context"
	"log/slog"
	"net/http"

	"torpor/internal/lifecycle"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
)

// The headers of E2B's clients.
const (
	idHeader           = "E2b-Sandbox-Id"
	portHeader         = "E2b-Sandbox-Port"
	accessTokenHeader  = "X-Access-Token"
	trafficTokenHeader = "E2b-Traffic-Access-Token"
)

// Options are what a Gateway needs.
type Options struct {
	Sandboxes *lifecycle.Manager
	Relay     *relay.Relay
	Records   Records
	Keys      *auth.Keys
	// Domains are what follows PORT-ID in a port's host name. A port number at the end of one is ignored.
	Domains sandbox.Domains
	Log     *slog.Logger
}

// Gateway is the part of the server's port that belongs to sandboxes.
type Gateway struct {
	manager   *lifecycle.Manager
	keys      *auth.Keys
	relay     *relay.Relay
	domains   []string
	log       *slog.Logger
	tokens    *tokenIndex
	dataPlane http.Handler
	ports     http.RoundTripper
}

// New returns a Gateway.
func New(options Options) *Gateway {
	g := &Gateway{
		manager: options.Sandboxes, keys: options.Keys, relay: options.Relay, domains: longestFirst(options.Domains.All()), log: options.Log,
		tokens: newTokenIndex(options.Records, options.Keys), ports: newPortTransport(),
	}
	g.dataPlane = g.dataPlaneRoutes()
	return g
}

// Wrap serves the requests that are addressed to a sandbox, and passes the rest to next. Nothing
// under a sandbox's host name ever reaches next.
func (g *Gateway) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		to, err := route(r, g.domains...)
		switch {
		case err != nil:
			g.fail(w, r, err)
		case isOurPreflight(r, to):
			allowPreflight(w, r)
		case to.id != "" || isSigned(r) || showsOnlyToken(r):
			g.serve(w, r.WithContext(sandbox.AsSystem(r.Context())), to)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (g *Gateway) serve(w http.ResponseWriter, r *http.Request, to address) {
	if to.id == "" || to.port == sandbox.AgentPort {
		allowAnyOrigin(w.Header())
		neverAsPage(w.Header())
	}
	if to.id == "" {
		id, err := g.tokens.sandboxOf(r)
		if err != nil {
			g.fail(w, r, err)
			return
		}
		to = address{id: id, port: sandbox.AgentPort}
	}
	r = r.WithContext(context.WithValue(r.Context(), sandboxKey{}, to.id))
	sb, err := g.manager.Get(r.Context(), to.id)
	switch {
	case sandbox.KindOf(err) == sandbox.NotFound, err == nil && (sb.ID != to.id || sb.Hidden || sb.State == sandbox.Expired):
		g.fail(w, r, errNotRunning)
	case err != nil:
		g.fail(w, r, err)
	case to.port == sandbox.AgentPort:
		g.serveDataPlane(w, r, sb)
	default:
		g.servePort(w, r, sb, to)
	}
}

type sandboxKey struct{}

// sandboxID returns the sandbox that a request is addressed to.
func sandboxID(ctx context.Context) string {
	id, _ := ctx.Value(sandboxKey{}).(string)
	return id
}
