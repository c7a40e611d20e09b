// Package e2b serves E2B's control plane, so that programs written for E2B run unchanged.
// The data plane is in package gateway.
package e2b

import (
	"log/slog"
	"net/http"
	"slices"

	"torpor/internal/base/seal"
	"torpor/internal/host/network"
	"torpor/internal/lifecycle"
	"torpor/internal/meter"
	"torpor/internal/sandbox"
	"torpor/internal/secret"
	"torpor/internal/team/auth"
	"torpor/internal/template"
	"torpor/internal/volume"
)

// Options are what the control plane works with.
type Options struct {
	Log       *slog.Logger
	Keys      *auth.Keys
	Sandboxes *lifecycle.Manager
	Templates *template.Service
	Volumes   *volume.Service
	Meter     *meter.Meter
	Secrets   *secret.Service
	// Sealing opens the values in a record's rules.
	Sealing seal.Keys
	Network *network.Host
	// Domains are what follows PORT-ID in the host names of sandbox ports.
	Domains sandbox.Domains
	// PauseOnTimeout overrides clients that ask for a kill, as older ones do by default.
	PauseOnTimeout bool
	// PrivatePorts gives secret URLs to new sandboxes whose ports would be public.
	PrivatePorts bool
}

// Access is what a route asks of its caller.
type Access int

const (
	// Write needs a key that may change things.
	Write Access = iota
	// Read takes any key. The handler gives a read-only one no tokens.
	Read
	// OwnToken takes no key. The handler checks a token or a signature itself.
	OwnToken
)

// Route is one call of the API.
type Route struct {
	// Pattern is as for http.ServeMux.
	Pattern string
	Access  Access
	// handle returns an error only if it has written nothing.
	handle func(http.ResponseWriter, *http.Request) error
}

// Handler serves the control plane.
type Handler struct {
	Options
	mux *http.ServeMux
}

// New returns a handler for every route.
func New(options Options) *Handler {
	h := &Handler{Options: options, mux: http.NewServeMux()}
	for _, route := range h.routes() {
		h.mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := h.serve(route, w, r); err != nil {
				h.writeError(w, r, err)
			}
		})
	}
	h.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		h.writeError(w, r, sandbox.Errorf(sandbox.NotFound, "Torpor has no route %.20s %.200q", r.Method, r.URL.Path))
	})
	return h
}

// Routes lists all that a Handler serves.
func Routes() []Route { return new(Handler).routes() }

func (h *Handler) routes() []Route {
	return slices.Concat(h.sandboxRoutes(), h.templateRoutes(), h.volumeRoutes(), h.secretRoutes())
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.mux.ServeHTTP(w, r) }

func (h *Handler) serve(route Route, w http.ResponseWriter, r *http.Request) error {
	if route.Access == OwnToken {
		return route.handle(w, r)
	}
	actor, err := h.Keys.Authenticate(r)
	// Older clients retry a 429 only if it has this header. No other quota than the request rate recovers by itself.
	if sandbox.KindOf(err) == sandbox.Exhausted {
		w.Header().Set("Retry-After", "1")
	}
	if err != nil {
		return err
	}
	r = r.WithContext(sandbox.WithActor(r.Context(), actor))
	if route.Access == Write && readOnly(r) {
		return sandbox.Errorf(sandbox.Forbidden, "this API key is read-only: use one with the member role")
	}
	return route.handle(w, r)
}

// readOnly reports whether the caller may change nothing.
func readOnly(r *http.Request) bool { return sandbox.ActorOf(r.Context()).Role == sandbox.RoleReadOnly }
