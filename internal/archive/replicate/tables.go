package replicate

import (
	"context"
	"slices"
	"time"

	"torpor/internal/archive"
	"torpor/internal/archive/chunk"
)

func (r *Replicator) copySettings(ctx context.Context) error {
	return r.copyTables(ctx, archive.SettingsKey)
}

func (r *Replicator) copyTemplates(ctx context.Context) error {
	return r.copyTables(ctx, archive.TemplatesKey)
}

// pollTemplates spares the reading of every template while none has changed. It reads them now and then
// anyway, since a worker with a slow clock or of an earlier version may change one unnoticed.
func (r *Replicator) pollTemplates(ctx context.Context) error {
	const rereadInterval = time.Minute
	version, err := r.Store.TemplatesVersion(ctx)
	if err != nil || (version == r.templatesVersion && time.Since(r.templatesReadAt) < rereadInterval) {
		return err
	}
	if err := r.copyTemplates(ctx); err != nil {
		return err
	}
	r.templatesVersion, r.templatesReadAt = version, time.Now()
	return nil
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
	if trees, err = r.putTemplateTrees(ctx, upload, trees); err != nil {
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
	if key == archive.TemplatesKey {
		r.writtenTrees = trees
	}
	return nil
}

// putTemplateTrees returns, in order, the trees that the archive is known to have. It asks only about those that
// the last document did not name. One that is not on this host was evicted or built elsewhere, and is left out.
func (r *Replicator) putTemplateTrees(ctx context.Context, upload *chunk.Upload, trees []string) (stored []string, err error) {
	r.mu.Lock()
	known := r.writtenTrees
	r.mu.Unlock()
	slices.Sort(trees)
	var added []string
	for _, tree := range slices.Compact(trees) {
		if err := upload.Keep(ctx, tree); err != nil {
			return nil, err
		}
		if _, found := slices.BinarySearch(known, tree); found {
			stored = append(stored, tree)
		} else if r.vault.HasTree(tree) {
			stored, added = append(stored, tree), append(added, tree)
		}
	}
	return stored, r.vault.PutTrees(ctx, upload, added)
}

func (r *Replicator) isWritten(key string, doc *archive.TableSet) bool {
	digest := archive.DigestOf(doc)
	r.mu.Lock()
	defer r.mu.Unlock()
	return digest == r.written[key]
}
