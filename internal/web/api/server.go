// Package api serves Torpor's own API, /torpor/v1. Each area has a fragment in api/openapi and a
// file here that holds its handlers.
package api

import (
	"context"
	"log/slog"
	"net/http"
	"strings"

	"torpor/internal/archive/replicate"
	"torpor/internal/base/seal"
	"torpor/internal/base/version"
	"torpor/internal/cluster"
	"torpor/internal/connection"
	"torpor/internal/lifecycle"
	"torpor/internal/meter"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
	"torpor/internal/secret"
	"torpor/internal/team/auth"
	"torpor/internal/team/quota"
	"torpor/internal/template"
	"torpor/internal/thread"
	"torpor/internal/volume"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
	"torpor/internal/web/sshd"
	"torpor/internal/webhook"
)

// Prefix is where the API is served.
const Prefix = apiv1.Prefix

// Options are the services behind the API.
type Options struct {
	Log       *slog.Logger
	Keys      *auth.Keys
	Quotas    *quota.Guard
	Sandboxes *lifecycle.Manager
	Relay     *relay.Relay
	Threads   *thread.Service
	Templates *template.Service
	Volumes   *volume.Service
	Meter     *meter.Meter
	Webhooks  *webhook.Service

	Secrets *secret.Service
	// Sealing opens a record's variables.
	Sealing     seal.Keys
	Connections *connection.Recorder

	// Archive is nil if the server has none. SyncAll brings it up to date with what every worker has.
	Archive *replicate.Replicator
	SyncAll func(context.Context) error
	// Cluster is nil on one machine.
	Cluster *cluster.Member
	// URL is the server's own, and Domains are what sandbox ports are served beneath.
	URL     string
	Domains sandbox.Domains
}

// Server implements apiv1.ServerInterface. A handler runs with the caller as its context's actor,
// and a read-only key has already been refused any method but GET. A handler returns an error
// only if it has written nothing.
type Server struct {
	Options

	routes *http.ServeMux
	sshd   *sshd.Server
}

// New returns the handler of every path beneath Prefix.
func New(options Options) *Server {
	s := &Server{Options: options, routes: http.NewServeMux(), sshd: sshd.New(options.Relay, options.Log)}
	apiv1.HandlerWithOptions(s, apiv1.StdHTTPServerOptions{
		BaseURL:    Prefix,
		BaseRouter: s.routes,
		ErrorHandlerFunc: func(w http.ResponseWriter, r *http.Request, err error) {
			s.Fail(w, r, sandbox.Errorf(sandbox.Invalid, "%.300s", err))
		},
	})
	s.routes.HandleFunc("/", s.noRoute)
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	actor, err := s.authenticate(w, r)
	if err != nil {
		s.Fail(w, r, err)
		return
	}
	ctx, cancel := s.Keys.UntilRevoked(r)
	defer cancel()
	r = r.WithContext(sandbox.WithActor(ctx, actor))
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		if err := auth.RequireMember(r.Context()); err != nil {
			s.Fail(w, r, err)
			return
		}
	}
	s.routes.ServeHTTP(w, r)
}

// authenticate returns the caller. If the key is over its request rate, the answer will say when to retry.
func (s *Server) authenticate(w http.ResponseWriter, r *http.Request) (sandbox.Actor, error) {
	actor, err := s.Keys.Authenticate(r)
	if sandbox.KindOf(err) == sandbox.Exhausted { // The request rate is the only quota that recovers by itself.
		w.Header().Set("Retry-After", "1")
	}
	return actor, err
}

// noRoute answers in JSON what the mux would answer in plain text.
func (s *Server) noRoute(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		probe := *r
		probe.Method = method
		if _, pattern := s.routes.Handler(&probe); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		s.Fail(w, r, sandbox.Errorf(sandbox.NotFound, "there is no route %.200q: is the client newer than the server?", r.URL.Path))
		return
	}
	methods := strings.Join(allowed, ", ")
	w.Header().Set("Allow", methods)
	refusal := apiv1.Error{Code: string(sandbox.Invalid), Message: "this route takes only " + methods}
	_ = httpx.WriteJSON(w, http.StatusMethodNotAllowed, refusal)
}

// GetServer describes the server and the calling key.
func (s *Server) GetServer(w http.ResponseWriter, r *http.Request) error {
	actor := sandbox.ActorOf(r.Context())
	return httpx.WriteJSON(w, http.StatusOK, apiv1.ServerInfo{
		Version: version.String(), Domain: s.Domains.Default,
		Team: actor.Team, KeyID: actor.KeyID, Role: apiv1.Role(actor.Role), Operator: auth.IsOperator(actor),
	})
}
