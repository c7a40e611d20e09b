package api

import (
	"cmp"
	"net/http"

	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

// CreateSnapshot saves a sandbox's state.
func (s *Server) CreateSnapshot(w http.ResponseWriter, r *http.Request, ref string) error {
	var body apiv1.SnapshotRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	options := lifecycle.SnapshotOptions{Name: body.Name, FilesOnly: body.FilesOnly, Reason: sandbox.ReasonUser}
	snapshot, err := s.Sandboxes.Snapshot(r.Context(), ref, options)
	return respond(w, http.StatusCreated, snapshotView(snapshot), err)
}

// ListSnapshots returns one page of the team's snapshots.
func (s *Server) ListSnapshots(w http.ResponseWriter, r *http.Request, params apiv1.ListSnapshotsParams) error {
	limit, err := httpx.PageLimit(params.Limit)
	if err == nil && params.Sandbox != "" {
		_, err = s.newestEvent(r.Context(), params.Sandbox) // An unknown sandbox is an error, not an empty list.
	}
	if err != nil {
		return err
	}
	page, next, err := s.Sandboxes.ListSnapshots(r.Context(), sandbox.SnapshotFilter{SandboxID: params.Sandbox, Limit: limit, Cursor: params.Cursor})
	return respond(w, http.StatusOK, apiv1.SnapshotList{Snapshots: httpx.Map(page, snapshotView), NextCursor: next}, err)
}

// GetSnapshot describes a snapshot.
func (s *Server) GetSnapshot(w http.ResponseWriter, r *http.Request, ref string) error {
	snapshot, err := s.Sandboxes.GetSnapshot(r.Context(), ref)
	return respond(w, http.StatusOK, snapshotView(snapshot), err)
}

// DeleteSnapshot deletes a snapshot.
func (s *Server) DeleteSnapshot(w http.ResponseWriter, r *http.Request, ref string) error {
	return httpx.NoContent(w, s.Sandboxes.DeleteSnapshot(r.Context(), ref))
}

// ForkSandbox copies a sandbox. It fails only if no copy was made.
func (s *Server) ForkSandbox(w http.ResponseWriter, r *http.Request, ref string) error {
	var body apiv1.ForkRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	children, err := s.Sandboxes.Fork(r.Context(), ref, lifecycle.ForkOptions{Count: cmp.Or(body.Count, 1), SecretURLs: true})
	result := apiv1.ForkResult{Errors: []apiv1.Error{}}
	for _, child := range children {
		if child.Err != nil {
			result.Errors = append(result.Errors, s.explain(r, child.Err))
		} else {
			result.Sandboxes = append(result.Sandboxes, s.sandboxView(child.Sandbox))
		}
	}
	if len(result.Sandboxes) == 0 && len(result.Errors) > 0 {
		err = result.Errors[0].Err()
	}
	return respond(w, http.StatusCreated, result, err)
}

// RollbackSandbox returns a sandbox to a snapshot.
func (s *Server) RollbackSandbox(w http.ResponseWriter, r *http.Request, ref string) error {
	var body apiv1.RollbackRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	if body.Snapshot == "" {
		return sandbox.Errorf(sandbox.Invalid, "snapshot is missing: give the id or name of the one to return to")
	}
	sb, kept, err := s.Sandboxes.Rollback(r.Context(), ref, body.Snapshot)
	return respond(w, http.StatusOK, apiv1.RollbackResult{Sandbox: s.sandboxView(sb), Kept: snapshotView(kept)}, err)
}
