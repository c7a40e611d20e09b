package server

import (
	"context"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/base/wait"
)

const eventSweepInterval = time.Minute

// retainEvents deletes old events from now on. In a cluster the leader does so for all.
func (s *server) retainEvents(ctx context.Context) error {
	if s.config.EventRetention == units.Never {
		return nil
	}
	s.runUntilClose(ctx, func(ctx context.Context) {
		wait.Every(ctx, eventSweepInterval, func(ctx context.Context) {
			if !s.workers.Leads() {
				return
			}
			if err := s.store.DeleteEvents(ctx, time.Now().Add(-s.config.EventRetention)); err != nil && ctx.Err() == nil {
				s.log.Warn("cannot delete old events", "error", err)
			}
		})
	})
	return nil
}
