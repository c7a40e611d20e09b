package server

import (
	"context"

	"torpor/internal/web/e2b"
)

// routeE2B gives E2B's control plane every path that nothing else takes.
func (s *server) routeE2B(context.Context) error {
	s.e2b.Log, s.e2b.Keys, s.e2b.Sandboxes = s.log, s.keys, s.manager
	s.e2b.Domain, s.e2b.PauseOnTimeout, s.e2b.PrivatePorts = s.client.Domain, s.config.PauseOnTimeout, s.config.PrivateE2BPorts
	s.mux.Handle("/", e2b.New(s.e2b))
	return nil
}
