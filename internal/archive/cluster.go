package archive

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"torpor/internal/archive/chunk"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const fullScanInterval = 30 * time.Second

// clustered is the Protocol of a cluster. Each copy of a sandbox has a manifest under a new name, which counts
// only once the fenced record names it.
//
// One worker's collection cannot see another's uploads. So it first marks an unused object in the store, and
// deletes it only in a later round that began a grace period after the mark. An upload unmarks its objects
// just before it stores a manifest, and must store that within half the grace period.
type clustered struct{ v *Vault }

func (c clustered) serverName() string              { return "the cluster of " + c.v.Cluster.Owner().Name }
func (c clustered) checkLease() error               { return c.v.Cluster.CheckLease() }
func (c clustered) Leads() bool                     { return c.v.Cluster.Leads() }
func (clustered) startsInOutage(bool) bool          { return true }
func (clustered) FullScanInterval() time.Duration   { return fullScanInterval }
func (clustered) canRemake(sb sandbox.Sandbox) bool { return sb.BeganEmpty() }
func (clustered) DependsOnCopy(f Facts) bool        { return !f.Archive.At.IsZero() }

// recover fetches no files: each worker fetches a template when it first needs it, and has no local volumes.
func (c clustered) recover(ctx context.Context) error {
	if c.v.binding.Recovered {
		return nil // Other workers are writing, and a manifest without a record is one that they have deleted.
	}
	if err := c.v.recoverTables(ctx); err != nil {
		return err
	}
	return c.v.recoverRecords(ctx)
}

// isCopyOf cannot compare names, since each worker gives the files its own. The manifest's key identifies the copy.
func (clustered) isCopyOf(_, _ sandbox.Saved) bool { return true }

// SecureVolumes waits for the uploads, but fails for them only in a drain, which stops every sandbox. At other
// times another sandbox may keep a file open for ever.
func (c clustered) SecureVolumes(_, awaitUploads func() error) error {
	err := awaitUploads()
	if !c.v.Cluster.Draining() {
		return nil
	}
	return err
}

// NextCopyName returns names that sort by fence and then by age, so a manifest whose name sorts before the
// record's can never come to count. Snapshots never change, and need no name.
func (clustered) NextCopyName(f Facts) string {
	if f.Owner.Worker == "" || f.Kind != store.ArchivedSandbox {
		return ""
	}
	_, digits, _ := strings.Cut(f.Archive.Manifest, "-")
	last, _ := strconv.ParseInt(digits, 10, 64)
	return fmt.Sprintf("%s-%016d", fenceName(f.Owner.Fence), max(time.Now().UnixMicro(), last+1))
}

func fenceName(fence int64) string { return fmt.Sprintf("%010d", fence) }

func (c clustered) IsSuperseded(ctx context.Context, id, name string) (bool, error) {
	f, found, err := c.v.otherCopy(ctx, id, name)
	fence := fenceName(f.Owner.Fence)
	return found && (name < fence || (strings.HasPrefix(f.Archive.Manifest, fence) && name < f.Archive.Manifest)), err
}

// sharedTemplates returns all that the store has, since workers also fetch built-in templates and the newest ones.
func (c clustered) sharedTemplates(ctx context.Context) (rows []store.Row, err error) {
	records, err := c.v.Store.TemplateRecords(ctx)
	for _, record := range records {
		rows = append(rows, store.Row{"record": string(record)})
	}
	return rows, err
}

func (c clustered) writeTimeout() time.Duration { return 2 * c.v.Cluster.Lease() }

func (c clustered) putAfterUpload(ctx context.Context, key string, packed []byte, upload *chunk.Upload) error {
	ctx, cancel := context.WithTimeout(ctx, c.writeTimeout())
	defer cancel()
	if err := c.v.Store.UnmarkObjects(ctx, upload.Kept(), upload.Began()); err != nil {
		return err
	}
	return c.v.Bucket.Put(ctx, key, packed)
}

func (c clustered) DeleteUnused(ctx context.Context, _ chunk.Sweep, key string, began time.Time) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, c.writeTimeout())
	defer cancel()
	grace := max(c.v.CollectEvery/2, 2*c.writeTimeout())
	if expired, err := c.v.Store.MarkObject(ctx, key, time.Since(began)+grace, 2*c.writeTimeout()); !expired {
		return false, err
	}
	if err := c.v.Bucket.Delete(ctx, key); err != nil {
		return false, err
	}
	return true, c.v.Store.ObjectDeleted(ctx, key)
}

func (c clustered) EndCollection(ctx context.Context) error {
	return c.v.Store.ForgetDeletedObjects(ctx)
}
