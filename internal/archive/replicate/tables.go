package replicate

import (
	"context"

	"torpor/internal/archive"
)

func (r *Replicator) copySettings(ctx context.Context) error {
	return r.copyTables(ctx, archive.SettingsKey)
}

func (r *Replicator) copyTemplates(ctx context.Context) error {
	return r.copyTables(ctx, archive.TemplatesKey)
}

// copyTables stores a TableSet if it has changed, after the trees and snapshots that it needs.
func (r *Replicator) copyTables(ctx context.Context, key string) error {
	unlock, err := r.locks.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	if doc, err := r.vault.ExportTables(ctx, key); err != nil || r.isWritten(key, doc) {
		return err
	}
	// Rows that are read under this lock cannot replace newer ones from another worker.
	unlockWorkers, err := r.Store.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlockWorkers()
	doc, err := r.vault.ExportTables(ctx, key)
	if err != nil {
		return err
	}
	trees, snapshots, err := doc.Needs()
	if err != nil {
		return err
	}
	upload := r.vault.Chunks.BeginUpload()
	defer upload.Close()
	if err := r.vault.PutTrees(ctx, upload, trees); err != nil {
		return err
	}
	for _, id := range snapshots {
		if err := r.Publish(ctx, id); err != nil {
			return err
		}
	}
	if err := r.vault.Put(ctx, key, doc, upload); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.written[key] = archive.DigestOf(doc)
	return nil
}

func (r *Replicator) isWritten(key string, doc *archive.TableSet) bool {
	digest := archive.DigestOf(doc)
	r.mu.Lock()
	defer r.mu.Unlock()
	return digest == r.written[key]
}
