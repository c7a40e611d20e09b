// Package archive keeps a copy of every sandbox, snapshot and local volume in object storage, with
// all that a new machine needs to bring them back. docs/storage.md describes what it stores.
//
// Three locks exist for each id, and are taken in this order: the id itself, held for a whole copy
// or eviction; its manifest's key; and its run marker's key. Lifecycle calls in from a sandbox's
// owner, so only the first may be held while calling the Host. A sandbox's id is taken before the
// ids of its volumes.
package archive

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/archive/bucket"
	"torpor/internal/archive/chunk"
	"torpor/internal/base/units"
	"torpor/internal/cluster"
	"torpor/internal/host/capacity"
	"torpor/internal/host/datadir"
	"torpor/internal/host/disk"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// The defaults of Config.
const (
	DefaultEvery        = 5 * time.Minute
	DefaultCollectEvery = time.Hour
	// The default of EvictBelow is a tenth of the disk, but no more than this.
	maxDefaultEvictBelow = 20 * units.GiB

	minInterval    = time.Second
	connectTimeout = 30 * time.Second
)

const (
	runFolder     = "ran"
	recordsFolder = "records"
	// copiesFolder holds the manifests of a cluster's sandboxes.
	copiesFolder = "copies"
)

var manifestFolders = []string{string(store.ArchivedSnapshot), string(store.ArchivedSandbox), copiesFolder}

var folders = slices.Concat(manifestFolders, treeFolders, []string{volumeFolder, runFolder, recordsFolder, chunk.Folder})

// Config is what an operator chooses.
type Config struct {
	// URL is empty when there is no archive.
	URL string
	// Every is how often the files of an awake sandbox are copied. It may be units.Never.
	Every time.Duration
	// CollectEvery is how often unused objects are deleted, and the age that they must have. It may
	// be units.Never.
	CollectEvery time.Duration
	// EvictBelow is the free space under which archived files leave this host. Zero is the default.
	EvictBelow int64
}

// Validate sends no request.
func (c Config) Validate() error {
	if c.URL == "" {
		return nil
	}
	for flag, value := range map[string]time.Duration{"--archive-every": c.Every, "--archive-collect-every": c.CollectEvery} {
		if value != units.Never && value < minInterval {
			return sandbox.Errorf(sandbox.Invalid, "%s must be at least %v, or never", flag, minInterval)
		}
	}
	_, err := bucket.Open(c.URL)
	return err
}

// Options are what an Archive works with.
type Options struct {
	Config
	Data    datadir.Dir
	Store   *store.Store
	Disks   *disk.Store
	Reserve *capacity.Disk
	Host    Host
	Log     *slog.Logger
	// Cluster is nil on one machine.
	Cluster *cluster.Member
	// AwaitVolumes waits a while for what this worker has yet to upload to some volumes.
	AwaitVolumes func(context.Context, []sandbox.Mount) error
	// FlushVolume writes to a volume's disk image all that has been written to the volume.
	FlushVolume func(id string) error
}

// Host is the lifecycle, which alone changes records and touches the files of sandboxes.
type Host interface {
	// Capture calls open while the sandbox cannot change. diskPath is a copy of its disk, which is
	// removed when open returns. For a sandbox with a guest, version names the state of its files,
	// and diskPath is empty if that equals known. It is passed over unless wantedAwake accepts it.
	Capture(ctx context.Context, id, known string, wantedAwake func(sandbox.Sandbox) bool, open func(sb sandbox.Sandbox, diskPath, version string) error) error
	// SetArchived records the time and revision of the archive's copy of a sandbox or snapshot. It
	// gives sandbox.ErrMoved unless a sandbox is still this worker's, under that fence.
	SetArchived(ctx context.Context, id string, fence int64, copied sandbox.Archive) error
	// Evict removes the saved files of a sandbox or snapshot, if they are still those given.
	Evict(ctx context.Context, id string, saved sandbox.Saved, revision int64) (evicted bool, err error)
	// Busy reports whether a sandbox is in a transition other than those above.
	Busy(id string) bool
}

// Archive is safe for concurrent use.
type Archive struct {
	Options
	bucket  bucket.Bucket
	chunks  *chunk.Store
	binding store.ArchiveBinding
	locks   locks

	// takeover is set for good once another server is seen to have the archive.
	takeover atomic.Pointer[error]

	// answered is the last roll call that was answered. Only that job uses it.
	answered []byte

	// volumesCopiedAt is when the periodic copy of volumes last began. Only that job uses it.
	volumesCopiedAt time.Time

	// copied tells eviction that it has a new candidate.
	copied chan struct{}

	// started means that the Host may be asked to change things.
	started atomic.Bool
	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	failures map[string]failure   // by job
	wokeAt   map[string]time.Time // by sandbox
	written  map[string]string    // the digest of each records document, as last stored
}

// Open claims the archive and adds to this host whatever only the archive knows. It must come
// before anything else reads the records.
func Open(ctx context.Context, options Options) (*Archive, error) {
	a := &Archive{
		Options: options, copied: make(chan struct{}, 1), volumesCopiedAt: time.Now(),
		failures: map[string]failure{}, wokeAt: map[string]time.Time{}, written: map[string]string{},
	}
	var err error
	if a.bucket, err = bucket.Open(a.URL); err != nil {
		return nil, err
	}
	if a.chunks, err = chunk.NewStore(a.bucket); err != nil {
		return nil, err
	}
	// A cluster is one server to its archive, so the first of its workers claims that for all.
	unlock, err := a.Store.Lock(ctx, "archive")
	if err != nil {
		return nil, err
	}
	defer unlock()
	if a.binding, err = a.Store.ArchiveBinding(ctx); err != nil {
		return nil, fmt.Errorf("read archive binding: %w", err)
	}
	volumes, volumesErr := a.Store.LocalVolumes(ctx, "")
	local, err := a.Store.ArchiveStates(ctx)
	if err := errors.Join(volumesErr, err); err != nil {
		return nil, fmt.Errorf("read records: %w", err)
	}
	if err := errors.Join(os.RemoveAll(a.workDir()), a.finishEvictions(local)); err != nil {
		return nil, err
	}

	// An outage of the archive must not keep a server from the sandboxes that it has.
	mayGoOn := a.binding.Recovered && (len(local)+len(volumes) > 0 || a.Cluster != nil)
	err = a.connect(ctx)
	if err != nil && mayGoOn && sandbox.KindOf(err) == sandbox.Internal && ctx.Err() == nil {
		a.Log.Warn("the archive cannot be reached; starting all the same", "error", err)
	} else if err != nil {
		return nil, fmt.Errorf("archive %s: %w", a.URL, err)
	}
	return a, nil
}

func (a *Archive) connect(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := a.claim(limited); err != nil {
		return err
	}
	if err := a.chunks.LoadDamaged(limited); err != nil {
		return err
	}
	if a.Cluster != nil && a.binding.Recovered {
		return nil // Other workers are writing, and a manifest without a record is one that they have deleted.
	}
	return a.recover(ctx)
}

// report adds an event to a sandbox's history. Snapshots have none.
func (a *Archive) report(ctx context.Context, r record, event sandbox.Event) {
	if r.Sandbox == nil {
		return
	}
	// Its state may have changed during a long copy.
	sb, found, err := a.Store.Sandbox(ctx, "", r.Sandbox.ID)
	if found {
		err = a.Store.Apply(ctx, store.Commit{Events: []sandbox.Event{eventOf(sb, event)}})
	}
	if err != nil && ctx.Err() == nil {
		a.Log.Error("cannot store an event", "sandbox", r.Sandbox.ID, "error", err)
	}
}

func eventOf(sb sandbox.Sandbox, event sandbox.Event) sandbox.Event {
	event.Time, event.SandboxID, event.Team, event.From, event.To = time.Now().UTC(), sb.ID, sb.Team, sb.State, sb.State
	if event.Type == "" {
		event.Type = sandbox.EventArchive
	}
	if event.Cause == "" {
		event.Cause = sb.Cause
	}
	return event
}
