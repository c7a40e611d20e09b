package api

import (
	"context"
	"net/http"

	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
	"torpor/internal/web/apiv1"
)

// GetArchive says how far the archive lags.
func (s *Server) GetArchive(w http.ResponseWriter, r *http.Request) error {
	status, err := s.archiveStatus(r.Context(), false)
	return respond(w, http.StatusOK, status, err)
}

// SyncArchive brings the archive up to date.
func (s *Server) SyncArchive(w http.ResponseWriter, r *http.Request) error {
	status, err := s.archiveStatus(r.Context(), true)
	return respond(w, http.StatusOK, status, err)
}

func (s *Server) archiveStatus(ctx context.Context, syncFirst bool) (view apiv1.ArchiveStatus, err error) {
	if err := auth.RequireOperator(ctx); err != nil {
		return view, err
	}
	if s.Archive == nil {
		return view, sandbox.Errorf(sandbox.Conflict, "this server has no archive: start it with --archive s3://BUCKET/PREFIX or file:///PATH")
	}
	if syncFirst {
		if err := s.SyncAll(ctx); err != nil {
			// The caller is the operator, who may see the whole text.
			return view, sandbox.Errorf(sandbox.KindOf(err), "%s", err.Error())
		}
	}
	status, err := s.Archive.Status(ctx)
	return apiv1.ArchiveStatus{
		URL: s.Archive.URL, Current: status.Current, Evicted: status.Evicted, Awake: status.Awake, Waiting: status.Waiting,
		OldestCopyAt: status.OldestCopy, Problems: append([]string{}, status.Problems...),
	}, err
}
