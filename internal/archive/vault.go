// Package archive is the object storage that keeps a copy of every sandbox, snapshot and local volume,
// with all that a new machine needs to bring them back. docs/storage.md describes what it stores.
//
// A Vault reads and writes that storage, and is what the lifecycle calls. It never calls the lifecycle.
// Package replicate does, and decides what to copy, evict and collect.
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
	"torpor/internal/base/keyed"
	"torpor/internal/cluster"
	"torpor/internal/host/capacity"
	"torpor/internal/host/datadir"
	"torpor/internal/host/disk"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// ConnectTimeout is how long the archive may take to answer before it counts as unreachable.
const ConnectTimeout = 30 * time.Second

// The folders of the archive, beside those of sandboxes, snapshots, trees and chunks.
const (
	VolumeFolder  = string(store.ArchivedVolume)
	RunFolder     = "ran"
	recordsFolder = "records"
	// copiesFolder holds the manifests of a cluster's sandboxes.
	copiesFolder = "copies"
)

// ManifestFolders hold the manifests of sandboxes and snapshots.
var ManifestFolders = []string{string(store.ArchivedSnapshot), string(store.ArchivedSandbox), copiesFolder}

var folders = slices.Concat(ManifestFolders, TreeFolders, []string{VolumeFolder, RunFolder, recordsFolder, chunk.Folder})

// Options are what a Vault works with.
type Options struct {
	Config
	Data    datadir.Dir
	Store   *store.Store
	Disks   *disk.Store
	Reserve *capacity.Disk
	Log     *slog.Logger
	// Cluster is nil on one machine.
	Cluster *cluster.Member
	// ReadTemplate says what a template's record refers to.
	ReadTemplate TemplateReader
}

// Vault is safe for concurrent use.
type Vault struct {
	Options
	Bucket   bucket.Bucket
	Chunks   *chunk.Store
	Protocol Protocol
	Jobs     Jobs

	binding store.ArchiveBinding
	// locks has a lock for each key of a manifest, run marker or tree. The caller may have a sandbox's turn.
	locks keyed.Locks[string]
	// takeover is set for good once another server is seen to have the archive.
	takeover atomic.Pointer[error]
	// answered is the last roll call that was answered. Only AnswerRollCall uses it.
	answered []byte

	roomRequests chan RoomRequest
	// roomServed is set once roomRequests has a receiver.
	roomServed atomic.Bool

	// copyNew is set once new sandboxes can be copied.
	copyNew atomic.Pointer[firstCopies]
	// lateCopies counts the first copies that their creates have given up waiting for.
	lateCopies atomic.Int32

	mu     sync.Mutex
	wokeAt map[string]time.Time // by sandbox
}

// Open binds the archive to this server, and adds to the store the records that only the archive has.
// It must come before anything else reads the records.
func Open(ctx context.Context, options Options) (*Vault, error) {
	v := &Vault{Options: options, roomRequests: make(chan RoomRequest), wokeAt: map[string]time.Time{}}
	v.Jobs = Jobs{log: v.Log, failures: map[string]failure{}}
	v.Protocol = solo{v}
	if v.Cluster != nil {
		v.Protocol = clustered{v}
	}
	var err error
	if v.Bucket, err = bucket.Open(v.URL); err != nil {
		return nil, err
	}
	if v.Chunks, err = chunk.NewStore(v.Bucket); err != nil {
		return nil, err
	}
	// A cluster is one server to its archive, so the first of its workers binds it for all.
	unlock, err := v.Store.Lock(ctx, "archive")
	if err != nil {
		return nil, err
	}
	defer unlock()
	if v.binding, err = v.Store.ArchiveBinding(ctx); err != nil {
		return nil, fmt.Errorf("read archive binding: %w", err)
	}
	volumes, volumesErr := v.Store.LocalVolumes(ctx, "")
	local, err := v.Store.ArchiveStates(ctx)
	if err := errors.Join(volumesErr, err); err != nil {
		return nil, fmt.Errorf("read records: %w", err)
	}
	if err := errors.Join(os.RemoveAll(v.workDir()), v.finishEvictions(local)); err != nil {
		return nil, err
	}

	// An outage of the archive must not keep a server from the sandboxes that it has.
	mayGoOn := v.binding.Recovered && v.Protocol.startsInOutage(len(local)+len(volumes) > 0)
	err = v.connect(ctx)
	if err != nil && mayGoOn && sandbox.KindOf(err) == sandbox.Internal && ctx.Err() == nil {
		v.Log.Warn("the archive cannot be reached; starting all the same", "error", err)
	} else if err != nil {
		return nil, fmt.Errorf("archive %s: %w", v.URL, err)
	}
	return v, nil
}

func (v *Vault) connect(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, ConnectTimeout)
	defer cancel()
	if err := v.bind(limited); err != nil {
		return err
	}
	if err := v.Chunks.LoadDamaged(limited); err != nil {
		return err
	}
	return v.Protocol.recover(ctx)
}

// Report adds an event to a sandbox's history. Snapshots have none.
func (v *Vault) Report(ctx context.Context, r Record, event sandbox.Event) {
	if r.Sandbox == nil {
		return
	}
	// The sandbox's state may have changed during a long copy.
	sb, found, err := v.Store.Sandbox(ctx, "", r.Sandbox.ID)
	if found {
		err = v.Store.Apply(ctx, store.Commit{Events: []sandbox.Event{eventOf(sb, event)}})
	}
	if err != nil && ctx.Err() == nil {
		v.Log.Error("cannot store an event", "sandbox", r.Sandbox.ID, "error", err)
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
