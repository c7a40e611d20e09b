package server

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"torpor/internal/sandbox"
	"torpor/internal/web/api"
	"torpor/internal/web/dashboard"
	"torpor/internal/web/e2b"
	"torpor/internal/web/gateway"
)

// route makes the handler of the one port. The gateway sees every request first, and E2B's control
// plane gets every path that nothing else takes.
func (s *server) route(ctx context.Context) error {
	domains := sandbox.Domains{Default: s.client.Domain, ByRegion: s.config.RegionDomains}
	own := api.New(api.Options{
		Log: s.log, Keys: s.keys, Quotas: s.quotas, Sandboxes: s.manager, Relay: s.relay, Threads: s.threads,
		Templates: s.templates, Volumes: s.volumes, Meter: s.meter, Webhooks: s.webhooks,
		Secrets: s.secrets, Sealing: s.sealing, Connections: s.connections,
		Archive: s.replicator, SyncAll: s.syncAll, Cluster: s.member, URL: cmp.Or(s.config.URL, s.client.URL), Domains: domains,
	})
	mux := http.NewServeMux()
	mux.Handle(api.Prefix+"/", own)
	mux.HandleFunc("GET "+api.Prefix+"/openapi.yaml", api.ServeOpenAPI)
	mux.HandleFunc("GET /metrics", own.ServeMetrics)
	mux.HandleFunc("GET "+dashboard.Prefix, dashboard.Serve)
	mux.Handle("GET /{$}", http.RedirectHandler(dashboard.Prefix, http.StatusFound))
	mux.Handle("/", e2b.New(e2b.Options{
		Log: s.log, Keys: s.keys, Sandboxes: s.manager, Templates: s.templates, Volumes: s.volumes, Meter: s.meter,
		Secrets: s.secrets, Sealing: s.sealing, Network: s.network,
		Domains: domains, PauseOnTimeout: s.config.PauseOnTimeout, PrivatePorts: s.config.PrivateE2BPorts,
	}))
	routeProbes(ctx, mux)
	s.handler = gateway.New(gateway.Options{
		Sandboxes: s.manager, Relay: s.relay, Records: s.store, Keys: s.keys, Domains: domains, Log: s.log,
	}).Wrap(mux)
	return nil
}

// routeProbes adds /health, which fails once the server is stopping, and /livez, which does not.
func routeProbes(ctx context.Context, mux *http.ServeMux) {
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		if ctx.Err() != nil {
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
}
