package server

import "context"

type meterParts struct{}

func (s *server) openMeter(context.Context) error { return nil }

func (s *server) routeDashboard(context.Context) error { return nil }
