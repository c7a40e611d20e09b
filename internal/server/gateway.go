package server

import (
	"context"

	"torpor/internal/web/gateway"
)

// routeGateway puts the gateway in front of every other route.
func (s *server) routeGateway(context.Context) error {
	s.handler = gateway.New(gateway.Options{
		Sandboxes: s.manager, Relay: s.api.Relay, Records: s.store, Keys: s.keys, Domain: s.client.Domain, Log: s.log,
	}).Wrap(s.mux)
	return nil
}
