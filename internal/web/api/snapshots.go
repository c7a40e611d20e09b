package api

import (
	"cmp"
	"net/http"

	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

// CreateSnapshot saves a sandbox's state.
func (s *Server) CreateSnapshot(w http.ResponseWriter, r *http.Request, ref string) {
	var body apiv1.SnapshotRequest
	if s.readJSON(w, r, &body) {
		options := lifecycle.SnapshotOptions{Name: body.Name, FilesOnly: body.FilesOnly, Reason: sandbox.ReasonUser}
		snapshot, err := s.Sandboxes.Snapshot(r.Context(), ref, options)
		s.respond(w, r, http.StatusCreated, snapshotView(snapshot), err)
	}
}

// ListSnapshots returns one page of the team's snapshots.
func (s *Server) ListSnapshots(w http.ResponseWriter, r *http.Request, params apiv1.ListSnapshotsParams) {
	limit, limitErr := pageLimit(params.Limit)
	id, err := s.pastOrPresentID(r.Context(), params.Sandbox)
	if err = cmp.Or(limitErr, err); err != nil {
		s.fail(w, r, err)
		return
	}
	page, next, err := s.Sandboxes.ListSnapshots(r.Context(), sandbox.SnapshotFilter{SandboxID: id, Limit: limit, Cursor: params.Cursor})
	s.respond(w, r, http.StatusOK, apiv1.SnapshotList{Snapshots: mapAll(page, snapshotView), NextCursor: next}, err)
}

// GetSnapshot describes a snapshot.
func (s *Server) GetSnapshot(w http.ResponseWriter, r *http.Request, ref string) {
	snapshot, err := s.Sandboxes.GetSnapshot(r.Context(), ref)
	s.respond(w, r, http.StatusOK, snapshotView(snapshot), err)
}

// DeleteSnapshot deletes a snapshot.
func (s *Server) DeleteSnapshot(w http.ResponseWriter, r *http.Request, ref string) {
	s.respond(w, r, http.StatusNoContent, nil, s.Sandboxes.DeleteSnapshot(r.Context(), ref))
}

// ForkSandbox copies a sandbox. It fails only if no copy was made.
func (s *Server) ForkSandbox(w http.ResponseWriter, r *http.Request, ref string) {
	var body apiv1.ForkRequest
	if !s.readJSON(w, r, &body) {
		return
	}
	children, err := s.Sandboxes.Fork(r.Context(), ref, lifecycle.ForkOptions{Count: cmp.Or(body.Count, 1), SecretURLs: true})
	result := apiv1.ForkResult{Errors: []apiv1.Error{}}
	for _, child := range children {
		if child.Err != nil {
			result.Errors = append(result.Errors, s.explain(r, child.Err))
		} else {
			result.Sandboxes = append(result.Sandboxes, sandboxView(child.Sandbox))
		}
	}
	if len(result.Sandboxes) == 0 && len(result.Errors) > 0 {
		err = result.Errors[0].Err()
	}
	s.respond(w, r, http.StatusCreated, result, err)
}

// RollbackSandbox returns a sandbox to a snapshot.
func (s *Server) RollbackSandbox(w http.ResponseWriter, r *http.Request, ref string) {
	var body apiv1.RollbackRequest
	if !s.readJSON(w, r, &body) {
		return
	}
	if body.Snapshot == "" {
		s.fail(w, r, sandbox.Errorf(sandbox.Invalid, "snapshot is missing: give the id or name of the one to return to"))
		return
	}
	sb, kept, err := s.Sandboxes.Rollback(r.Context(), ref, body.Snapshot)
	s.respond(w, r, http.StatusOK, apiv1.RollbackResult{Sandbox: sandboxView(sb), Kept: snapshotView(kept)}, err)
}
