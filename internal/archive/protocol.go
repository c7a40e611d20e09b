package archive

import (
	"context"
	"time"

	"torpor/internal/archive/chunk"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Protocol is all that differs between the archive of one machine and that of a cluster. Open chooses it.
type Protocol interface {
	// serverName tells other servers, in messages, who has the archive.
	serverName() string
	// checkLease fails if this process may have lost its right to write.
	checkLease() error
	// Leads reports whether this process does the jobs that are done once for the whole archive.
	Leads() bool

	// startsInOutage reports whether a server that has used the archive before may start without reaching it.
	startsInOutage(hasData bool) bool
	// recover adds to this host what only the archive has. It can be interrupted at any point and run again.
	recover(ctx context.Context) error
	// isCopyOf reports whether a manifest with the archived files may be fetched as the wanted ones.
	isCopyOf(archived, wanted sandbox.Saved) bool

	// canRemake reports whether a sandbox that has no copy would still outlive this host.
	canRemake(sb sandbox.Sandbox) bool
	// FullScanInterval is how long a change to only the record of an archived sleeper may go unnoticed.
	FullScanInterval() time.Duration
	// SecureVolumes calls whichever function gets a sleeper's writes to its volumes off this host.
	SecureVolumes(copyLocal, awaitUploads func() error) error
	// NextCopyName returns the name, for ManifestKey, of a record's next manifest.
	NextCopyName(f Facts) string
	// putAfterUpload stores a document that names the objects of an upload.
	putAfterUpload(ctx context.Context, key string, packed []byte, upload *chunk.Upload) error

	// DependsOnCopy reports whether a record would be stranded without its manifest.
	DependsOnCopy(f Facts) bool
	// IsSuperseded reports whether a manifest is not the one that counts, and never will be. A crash or a
	// stale worker leaves such manifests.
	IsSuperseded(ctx context.Context, id, name string) (bool, error)
	// sharedTemplates returns the templates whose layers must be kept, beside those at TemplatesKey.
	sharedTemplates(ctx context.Context) ([]store.Row, error)
	// DeleteUnused deletes an object that a collection, which began then, found unused, unless an upload may need it.
	DeleteUnused(ctx context.Context, sweep chunk.Sweep, key string, began time.Time) (deleted bool, err error)
	// EndCollection follows a collection that succeeded.
	EndCollection(ctx context.Context) error
}

// otherCopy returns the facts of a sandbox whose record does not name that manifest. found is false if it
// does, and also if there is no record: recovery may have failed to read it, or the database may be an older backup.
func (v *Vault) otherCopy(ctx context.Context, id, name string) (f Facts, found bool, err error) {
	state, found, err := v.Store.ArchiveState(ctx, id)
	if !found {
		return f, false, err
	}
	r, err := ParseRecord(state)
	if err != nil || r.Sandbox == nil {
		return f, false, err
	}
	return r.Facts(), name != r.Sandbox.Archive.Manifest, nil
}
