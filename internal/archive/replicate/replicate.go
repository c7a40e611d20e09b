// Package replicate keeps the archive up to date: it copies sandboxes, snapshots, volumes and settings, evicts
// files from a host that is short of disk, and collects unused objects. It calls the lifecycle, which never calls it.
//
// Locks are taken in this order:
//  1. archive.TemplatesKey
//  2. the id of a sandbox or snapshot, for a whole copy or eviction
//  3. the sandbox's turn, which the Host takes, or else the id of one of its volumes
//  4. archive.SettingsKey
//  5. the Vault's own locks
package replicate

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/archive"
	"torpor/internal/base/keyed"
	"torpor/internal/base/units"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
)

// Host is the lifecycle, which alone changes records and touches the files of sandboxes.
type Host interface {
	// FilesVersion changes whenever the files of a sandbox's guest do. It is empty if that cannot be told.
	FilesVersion(id string) string
	// Capture calls open with a sleeper, or with the files of a live sandbox if evenLive.
	Capture(ctx context.Context, id string, evenLive bool, open lifecycle.OpenFunc) error
	// CapturePause calls open with the files and memory of a paused sandbox, unless it wakes or needs no such copy.
	CapturePause(ctx context.Context, id string, open lifecycle.OpenFunc) error
	// SetArchived records the time and revision of the archive's copy of a sandbox or snapshot. It
	// gives sandbox.ErrMoved unless a sandbox is still this worker's, under that fence.
	SetArchived(ctx context.Context, id string, fence int64, copied sandbox.Archive) error
	// Evict removes the saved files of a sandbox or snapshot, if they are still those given.
	Evict(ctx context.Context, id string, saved sandbox.Saved, revision int64) (evicted bool, err error)
	// Busy reports whether a sandbox is in a transition other than those above.
	Busy(id string) bool
}

// Volumes is the service that mounts volumes.
type Volumes interface {
	// AwaitUploads waits a while for what this worker has yet to upload to some volumes.
	AwaitUploads(ctx context.Context, mounts []sandbox.Mount) error
	// Flush writes to a volume's disk image all that has been written to the volume.
	Flush(id string) error
}

// Replicator is safe for concurrent use.
type Replicator struct {
	archive.Options
	vault   *archive.Vault
	host    Host
	volumes Volumes
	locks   keyed.Locks[string]

	// volumesCopiedAt is when the periodic copy of volumes last began. Only that job uses it.
	volumesCopiedAt time.Time
	// templatesVersion is the store's when the templates were last copied, at templatesReadAt. Only that job uses them.
	templatesVersion string
	templatesReadAt  time.Time
	// copied tells eviction that it has a new candidate.
	copied chan struct{}

	// The files of awake sandboxes have a lane of their own, so that they never wait behind memory images.
	filesLane, memoryLane lane
	// copiesFail is set from a failed copy until one succeeds. Creates do not wait for their copies meanwhile.
	copiesFail atomic.Bool
	// awake has what is remembered of each live sandbox, by id.
	awake awakeSet

	stop    context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// written has the digest of each TableSet as it was last stored, by key.
	written map[string]string
	// writtenTrees are, in order, the trees that the archive was seen to have when the templates were last stored.
	writtenTrees []string
}

// New returns a Replicator that does nothing by itself until Start. Publish and Sync work at once.
func New(vault *archive.Vault, host Host, volumes Volumes) *Replicator {
	return &Replicator{
		Options: vault.Options, vault: vault, host: host, volumes: volumes,
		volumesCopiedAt: time.Now(), copied: make(chan struct{}, 1), stop: func() {}, written: map[string]string{},
		filesLane: lane{slots: make(chan struct{}, parallelFileCopies)}, memoryLane: lane{slots: make(chan struct{}, parallelCopies)},
	}
}

// Start begins copying, evicting and collecting in the background. The Host must be ready for changes.
func (r *Replicator) Start() {
	ctx, cancel := context.WithCancel(sandbox.AsSystem(context.Background()))
	r.stop = cancel
	go r.serveRoom(r.vault.RoomRequests())
	r.vault.CopyNewWith(func(id string) <-chan struct{} { return r.copyNew(ctx, id) })
	r.running.Go(func() { r.copyChanges(ctx) })
	r.running.Go(func() {
		if err := r.noteSnapshotSizes(ctx); err != nil {
			r.Log.Warn("some snapshots have no size yet, and count too little toward quotas until the next start", "error", err)
		}
	})
	r.repeat(ctx, jobAnswer, archive.AnswerInterval, nil, r.vault.AnswerRollCall)
	r.repeat(ctx, jobNotices, pollInterval, nil, r.whenLeading(r.sendNotices))
	r.repeat(ctx, jobTemplates, pollInterval, nil, r.whenLeading(r.pollTemplates))
	r.repeat(ctx, jobVolumes, pollInterval, nil, r.copyDueVolumes)
	r.repeat(ctx, jobEvict, pollInterval, r.copied, r.keepFree)
	if r.CollectEvery != units.Never {
		r.repeat(ctx, jobCollect, r.CollectEvery, nil, r.whenLeading(r.collect))
	}
}

// Stop ends the background work. Publish and Sync still work, and requests for room are still served, since
// the hibernations of a shutdown come later and may need evictions.
func (r *Replicator) Stop() {
	r.stop()
	r.running.Wait()
}

// repeat runs a job at each interval, and also at each signal on sooner.
func (r *Replicator) repeat(ctx context.Context, job string, every time.Duration, sooner <-chan struct{},
	work func(context.Context) error) {
	r.running.Go(func() {
		for {
			select {
			case <-time.After(every):
			case <-sooner:
			case <-ctx.Done():
				return
			}
			if r.vault.Jobs.MayTry(job) {
				r.vault.Jobs.Note(ctx, job, work(ctx))
			}
		}
	})
}

// whenLeading returns a job that only one worker of a cluster does.
func (r *Replicator) whenLeading(work func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if r.vault.Protocol.Leads() {
			return work(ctx)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.writtenTrees = nil
		clear(r.written) // The leader may replace the documents that this worker stored.
		return nil
	}
}
