package api

import (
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
func (s *Server) ListWorkers(w http.ResponseWriter, r *http.Request) error {
	if err := auth.RequireOperator(r.Context()); err != nil {
		return err
	}
	if s.Cluster == nil {
		return sandbox.Errorf(sandbox.Conflict, "this server is one machine, and has no workers: see docs/kubernetes.md")
	}
	workers, err := s.Cluster.Workers(r.Context())
	list := apiv1.WorkerList{Workers: []apiv1.Worker{}}
	for _, worker := range workers {
		state := string(worker.Phase)
		if worker.Phase == store.Stopped && worker.LeaseLeft < -stoppedShownFor {
			continue
		} else if worker.Phase != store.Stopped && !worker.Live() {
			state = "lost"
		}
		list.Workers = append(list.Workers, apiv1.Worker{
			ID: worker.ID, Name: worker.Name, Pool: worker.Pool, Region: worker.Region, State: state,
			Version: worker.Version, JoinedAt: worker.JoinedAt,
			Sandboxes: worker.Load.Sandboxes, MaxSandboxes: worker.MaxSandboxes, CPUs: worker.Load.CPUs, BusyCPUs: worker.Load.BusyCPUs,
			MemoryBytes: worker.Load.MemoryBytes, FreeBytes: worker.Load.FreeBytes, Load: cluster.Fullness(worker),
		})
	}
	return respond(w, http.StatusOK, list, err)
}
