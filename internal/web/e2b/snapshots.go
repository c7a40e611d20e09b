package e2b

import (
	"context"
	"net/http"
	"strings"

	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
	"torpor/internal/web/httpx"
)

type snapshotInfo struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func snapshotInfoOf(snap sandbox.Snapshot) snapshotInfo {
	if snap.Name == "" {
		return snapshotInfo{SnapshotID: snap.ID + sandbox.SnapshotTag, Names: []string{}}
	}
	name := snap.Team + "/" + snap.Name + sandbox.SnapshotTag
	return snapshotInfo{SnapshotID: name, Names: []string{name}}
}

// snapshotRef strips what snapshotInfoOf adds.
func snapshotRef(ctx context.Context, ref string) string {
	return sandbox.BareSnapshotRef(sandbox.ActorOf(ctx).Team, ref)
}

func (h *Handler) createSnapshot(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	var body struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	name := snapshotRef(r.Context(), body.Name)
	if strings.Contains(name, ":") {
		return unsupported("tags in a snapshot's name", "give each version a name of its own")
	}
	options := lifecycle.SnapshotOptions{Name: name, FilesOnly: isFalse(body.Memory), Reason: sandbox.ReasonUser}
	snap, err := h.Sandboxes.Snapshot(r.Context(), sb.ID, options)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, snapshotInfoOf(snap))
}

func (h *Handler) listSnapshots(w http.ResponseWriter, r *http.Request) error {
	limit, cursor, err := queryPage(r)
	if err != nil {
		return err
	}
	query := r.URL.Query()
	filter := sandbox.SnapshotFilter{SandboxID: query.Get("sandboxID"), Name: snapshotRef(r.Context(), query.Get("name")), Limit: limit, Cursor: cursor}
	page, next, err := h.Sandboxes.ListSnapshots(r.Context(), filter)
	if err != nil {
		return err
	}
	return writePage(w, httpx.Map(page, snapshotInfoOf), next)
}

type forkResult struct {
	Sandbox *connection `json:"sandbox,omitempty"`
	Error   *errorBody  `json:"error,omitempty"`
}

func (h *Handler) fork(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	body := struct {
		Timeout *int64 `json:"timeout"`
		Count   int    `json:"count"`
	}{Count: 1}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	timeout, err := readTimeout("timeout", body.Timeout, defaultTimeout)
	if err != nil {
		return err
	}
	if body.Count < 1 || body.Count > sandbox.MaxForks {
		return sandbox.Errorf(sandbox.Invalid, "count must be from 1 to %d", sandbox.MaxForks)
	}
	forks, err := h.Sandboxes.Fork(r.Context(), sb.ID, lifecycle.ForkOptions{Count: body.Count, Timeout: timeout, SecretURLs: h.PrivatePorts})
	if err != nil {
		return err
	}
	results := make([]forkResult, len(forks))
	for i, fork := range forks {
		if fork.Err != nil {
			results[i].Error = new(h.describeError(r, fork.Err))
		} else {
			results[i].Sandbox = new(h.connectionOf(r.Context(), fork.Sandbox))
		}
	}
	return writeJSON(w, http.StatusCreated, results)
}
