package archive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"torpor/internal/archive/bucket"
	"torpor/internal/base/fault"
	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const writerKey = "archive.json"

// writer is the one plain JSON object of an archive. It names the only server that may write there.
type writer struct {
	Header
	ArchiveID string    `json:"archiveID"`
	ServerID  string    `json:"serverID"`
	Host      string    `json:"host"`
	Since     time.Time `json:"since"`
}

func (w *writer) validate() error { return errors.Join(checkName(w.ArchiveID), checkName(w.ServerID)) }

func (v *Vault) getWriter(ctx context.Context) (writer, error) {
	var current writer
	text, err := v.Bucket.Get(ctx, writerKey, 64*units.KiB)
	if err == nil {
		err = parse(writerKey, text, &current)
	}
	return current, err
}

// CheckWriter fails unless this server may still write to the archive. It comes before every change that
// could harm another server. Chunks need no check, since two servers can only write the same bytes to one.
func (v *Vault) CheckWriter(ctx context.Context) error {
	if err := v.Protocol.checkLease(); err != nil {
		return err
	}
	current, err := v.getWriter(ctx)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return sandbox.Errorf(sandbox.Unavailable, "the archive has lost its %s: check that it is mounted, and was not emptied", writerKey)
	case err == nil && current.ServerID != v.binding.ServerID:
		err = takenOver(current)
		v.takeover.Store(&err)
	}
	return err
}

func takenOver(by writer) error {
	return sandbox.Errorf(sandbox.Conflict,
		"the server on %.64q took over this archive and its sandboxes at %s: use that server, "+
			"or stop it and start this one with an empty --data to take them back",
		by.Host, by.Since.Format(time.RFC3339))
}

// bind makes the archive this server's, or says why it must not be.
func (v *Vault) bind(ctx context.Context) error {
	current, err := v.getWriter(ctx)
	isNew := errors.Is(err, fs.ErrNotExist)
	if !isNew && (err != nil || current.ServerID == v.binding.ServerID) {
		return err
	}
	volumes, err := v.Store.LocalVolumes(ctx, "")
	if err != nil {
		return err
	}
	local, err := v.Store.AllArchiveStates(ctx)
	hasData := len(local)+len(volumes) > 0
	switch {
	case err != nil:
		return err
	case isNew:
		if err := v.checkNew(ctx, local); err != nil {
			return err
		}
		current.ArchiveID = sandbox.NewID("archive")
	case hasData && current.ArchiveID == v.binding.ArchiveID:
		return takenOver(current)
	case hasData:
		return sandbox.Errorf(sandbox.Conflict,
			"this archive belongs to the server on %.64q, and this data directory has sandboxes or volumes of its own: "+
				"give --archive an unused prefix, or recover with an empty --data",
			current.Host)
	default:
		if err := v.callRoll(ctx, current); err != nil {
			return err
		}
		v.Log.Info("taking over the archive", "from", current.Host)
	}

	// The binding is stored first. If it were lost after the archive had named this server, the
	// archive would refuse the data directory whose sandboxes it holds.
	v.binding = store.ArchiveBinding{ArchiveID: current.ArchiveID, ServerID: sandbox.NewID("server"), Recovered: isNew}
	if err := v.Store.BindArchive(ctx, v.binding); err != nil {
		return fmt.Errorf("bind archive: %w", err)
	}
	if err := fault.Point("recover.claim"); err != nil {
		return err
	}
	self := writer{Header{Format}, v.binding.ArchiveID, v.binding.ServerID, v.Protocol.serverName(), time.Now().UTC()}
	text, err := json.MarshalIndent(self, "", "  ")
	if err != nil {
		return err
	}
	return v.Bucket.Put(ctx, writerKey, append(text, '\n'))
}

// checkNew makes sure that beginning a new archive strands no record on this host and no object in the bucket.
func (v *Vault) checkNew(ctx context.Context, local []store.ArchiveState) error {
	for _, state := range local {
		if r, err := ParseRecord(state); err == nil && v.Protocol.DependsOnCopy(r.Facts()) {
			return sandbox.Errorf(sandbox.Conflict,
				"this archive is empty, but the files of %s are only in the one that this server used before: check --archive, and that it is mounted",
				state.ID)
		}
	}
	// Torpor deletes beneath its folders, so it must be the one that made them.
	for _, folder := range folders {
		err := v.Bucket.List(ctx, folder, func(object bucket.Object) error {
			return sandbox.Errorf(sandbox.Conflict,
				"the archive holds %.100q but no %s: put that file back from a backup, or give --archive an unused prefix", object.Key, writerKey)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
