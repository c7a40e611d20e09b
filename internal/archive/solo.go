package archive

import (
	"context"
	"os"
	"time"

	"torpor/internal/archive/chunk"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// solo is the Protocol of one machine. A sandbox has one manifest, which counts as soon as it is stored.
// One process does every upload and collection, so they exclude each other in memory.
type solo struct{ v *Vault }

func (solo) checkLease() error                             { return nil }
func (solo) Leads() bool                                   { return true }
func (solo) startsInOutage(hasData bool) bool              { return hasData }
func (solo) FullScanInterval() time.Duration               { return 0 }
func (solo) canRemake(sandbox.Sandbox) bool                { return false }
func (solo) SecureVolumes(copyLocal, _ func() error) error { return copyLocal() }
func (solo) NextCopyName(Facts) string                     { return "" }
func (solo) DependsOnCopy(f Facts) bool                    { return f.Archive.Evicted }

// sharedTemplates returns the teams' templates, whose layers may have been evicted before their records were copied.
func (s solo) sharedTemplates(ctx context.Context) ([]store.Row, error) {
	return s.v.Store.ExportRows(ctx, templatesTable)
}
func (solo) EndCollection(context.Context) error { return nil }

func (solo) serverName() string {
	host, _ := os.Hostname()
	return host
}

func (s solo) recover(ctx context.Context) error {
	for _, step := range []func(context.Context) error{s.v.recoverTables, s.v.fetchTemplates, s.v.recoverVolumes} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return s.v.recoverRecords(ctx)
}

func (solo) isCopyOf(archived, wanted sandbox.Saved) bool {
	return archived.Disk == wanted.Disk && (archived.Memory == wanted.Memory || archived.Memory == "" || wanted.Memory == "")
}

func (s solo) putAfterUpload(ctx context.Context, key string, packed []byte, _ *chunk.Upload) error {
	return s.v.Bucket.Put(ctx, key, packed)
}

// IsSuperseded holds only for manifests with names, which a cluster left in the archive.
func (s solo) IsSuperseded(ctx context.Context, id, name string) (bool, error) {
	if name == "" {
		return false, nil
	}
	_, found, err := s.v.otherCopy(ctx, id, name)
	return found, err
}

func (solo) DeleteUnused(ctx context.Context, sweep chunk.Sweep, key string, _ time.Time) (bool, error) {
	return sweep.Delete(ctx, key)
}
