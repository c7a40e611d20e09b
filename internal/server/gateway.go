package server

import "context"

type gatewayParts struct{}

func (s *server) openGateway(context.Context) error { return nil }

func (s *server) routeGateway(context.Context) error {
	s.handler = s.mux
	return nil
}
