package archive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"torpor/internal/archive/bucket"
	"torpor/internal/base/fault"
	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const ownerKey = "archive.json"

// owner is the one plain JSON object of an archive. It names the only server that may write there.
type owner struct {
	header
	ArchiveID string    `json:"archiveID"`
	ServerID  string    `json:"serverID"`
	Host      string    `json:"host"`
	Since     time.Time `json:"since"`
}

func (o *owner) validate() error { return errors.Join(checkName(o.ArchiveID), checkName(o.ServerID)) }

func (a *Archive) getOwner(ctx context.Context) (owner, error) {
	var current owner
	text, err := a.bucket.Get(ctx, ownerKey, 64*units.KiB)
	if err == nil {
		err = parse(ownerKey, text, &current)
	}
	return current, err
}

// checkOwner comes before every change that another server could suffer from. Chunks are exempt:
// two servers can only write the same bytes to one.
func (a *Archive) checkOwner(ctx context.Context) error {
	if err := a.Cluster.CheckLease(); err != nil {
		return err
	}
	current, err := a.getOwner(ctx)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return sandbox.Errorf(sandbox.Unavailable, "the archive has lost its %s: check that it is mounted, and was not emptied", ownerKey)
	case err == nil && current.ServerID != a.binding.ServerID:
		err = takenOver(current)
		a.takeover.Store(&err)
	}
	return err
}

func takenOver(by owner) error {
	return sandbox.Errorf(sandbox.Conflict,
		"the server on %.64q took over this archive and its sandboxes at %s: use that server, or stop it and start this one with an empty --data to take them back",
		by.Host, by.Since.Format(time.RFC3339))
}

// claim makes the archive this server's, or says why it must not be.
func (a *Archive) claim(ctx context.Context) error {
	current, err := a.getOwner(ctx)
	isNew := errors.Is(err, fs.ErrNotExist)
	if !isNew && (err != nil || current.ServerID == a.binding.ServerID) {
		return err
	}
	volumes, err := a.Store.LocalVolumes(ctx, "")
	if err != nil {
		return err
	}
	local, err := a.Store.AllArchiveStates(ctx)
	hasData := len(local)+len(volumes) > 0
	switch {
	case err != nil:
		return err
	case isNew:
		if err := a.checkNew(ctx, local); err != nil {
			return err
		}
		current.ArchiveID = sandbox.NewID("archive")
	case hasData && current.ArchiveID == a.binding.ArchiveID:
		return takenOver(current)
	case hasData:
		return sandbox.Errorf(sandbox.Conflict,
			"this archive belongs to the server on %.64q, and this data directory has sandboxes or volumes of its own: give --archive an unused prefix, or recover with an empty --data", current.Host)
	default:
		if err := a.callRoll(ctx, current); err != nil {
			return err
		}
		a.Log.Info("taking over the archive", "from", current.Host)
	}

	// The binding goes first. Were it lost after the archive had named this server, a data
	// directory with sandboxes would be a stranger to its own archive.
	a.binding = store.ArchiveBinding{ArchiveID: current.ArchiveID, ServerID: sandbox.NewID("server"), Recovered: isNew}
	if err := a.Store.BindArchive(ctx, a.binding); err != nil {
		return fmt.Errorf("bind archive: %w", err)
	}
	if err := fault.Point("recover.claim"); err != nil {
		return err
	}
	host, _ := os.Hostname() // only for messages
	if a.Cluster != nil {
		host = "the cluster of " + a.Cluster.Owner().Name
	}
	text, err := json.MarshalIndent(owner{header{format}, a.binding.ArchiveID, a.binding.ServerID, host, time.Now().UTC()}, "", "  ")
	if err != nil {
		return err
	}
	return a.bucket.Put(ctx, ownerKey, append(text, '\n'))
}

// checkNew makes sure that starting afresh strands nothing, here or there.
func (a *Archive) checkNew(ctx context.Context, local []store.ArchiveState) error {
	for _, state := range local {
		if r, err := parseRecord(state); err == nil && a.dependsOnCopy(r.facts()) {
			return sandbox.Errorf(sandbox.Conflict,
				"this archive is empty, but the files of %s are only in the one that this server used before: check --archive, and that it is mounted", state.ID)
		}
	}
	// Torpor deletes beneath its folders, so it must be the one that made them.
	for _, folder := range folders {
		err := a.bucket.List(ctx, folder, func(object bucket.Object) error {
			return sandbox.Errorf(sandbox.Conflict,
				"the archive holds %.100q but no %s: put that file back from a backup, or give --archive an unused prefix", object.Key, ownerKey)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
