package api

import (
	"context"
	"net/http"
	"time"

	"torpor/internal/cluster"
	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/team/auth"
	"torpor/internal/web/apiv1"
)

// stoppedShownFor keeps the workers of past upgrades from filling the list.
const stoppedShownFor = 10 * time.Minute

// ListWorkers describes the cluster's workers.
func (s *Server) ListWorkers(w http.ResponseWriter, r *http.Request) {
	list, err := s.workers(r.Context())
	s.respond(w, r, http.StatusOK, list, err)
}

func (s *Server) workers(ctx context.Context) (list apiv1.WorkerList, err error) {
	if err := auth.RequireOperator(ctx); err != nil {
		return list, err
	}
	if s.Cluster == nil {
		return list, sandbox.Errorf(sandbox.Conflict, "this server is one machine, and has no workers: see docs/kubernetes.md")
	}
	workers, err := s.Cluster.Workers(ctx)
	list.Workers = []apiv1.Worker{}
	for _, w := range workers {
		state := string(w.Phase)
		if w.Phase == store.Stopped && w.LeaseLeft < -stoppedShownFor {
			continue
		} else if w.Phase != store.Stopped && !w.Live() {
			state = "lost"
		}
		list.Workers = append(list.Workers, apiv1.Worker{
			ID: w.ID, Name: w.Name, Pool: w.Pool, Region: w.Region, State: state, Version: w.Version, JoinedAt: w.JoinedAt,
			Sandboxes: w.Load.Sandboxes, MaxSandboxes: w.MaxSandboxes, CPUs: w.Load.CPUs, BusyCPUs: w.Load.BusyCPUs,
			MemoryBytes: w.Load.MemoryBytes, FreeBytes: w.Load.FreeBytes, Load: cluster.Fullness(w),
		})
	}
	return list, err
}
