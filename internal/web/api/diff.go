package api

import (
	"cmp"
	"net/http"

	"golang.org/x/sys/unix"

	"torpor/internal/host/treediff"
	"torpor/internal/lifecycle"
	"torpor/internal/team/auth"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

var fileTypes = map[uint32]string{unix.S_IFREG: "file", unix.S_IFDIR: "folder", unix.S_IFLNK: "link"}

// DiffSandbox lists the files that a sandbox has added, changed and removed.
func (s *Server) DiffSandbox(w http.ResponseWriter, r *http.Request, ref string, params apiv1.DiffSandboxParams) error {
	if err := auth.RequireMember(r.Context()); err != nil {
		return err
	}
	result, err := s.Sandboxes.Diff(r.Context(), ref, lifecycle.DiffOptions{Snapshot: params.Snapshot, Path: params.Path})
	changes := httpx.Map(result.Changes, func(change treediff.Change) apiv1.FileChange {
		return apiv1.FileChange{Change: string(change.Kind), Path: change.Path, Type: cmp.Or(fileTypes[change.Type], "other"), Size: change.Size}
	})
	return respond(w, http.StatusOK, apiv1.Diff{Changes: changes, Incomplete: result.Incomplete}, err)
}
