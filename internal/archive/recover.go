package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/archive/bucket"
	"torpor/internal/base/fault"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// expiredGrace gives the user of an expired sandbox time to notice it, however long the
	// archive lay unused.
	expiredGrace = 24 * time.Hour
	// ParallelGets is how many objects are read at once.
	ParallelGets = 16
)

// unknownRecord is a record that only the archive has.
type unknownRecord struct {
	Record
	at time.Time
	// name is the name of the manifest, if a cluster made it.
	name string
	// spentTo is the last revision that the sandbox is known to have run on from, or -1.
	spentTo int64
}

// recoverRecords adds the sandboxes and snapshots that the store has never known, as evicted. It is the
// last step of a recovery.
func (v *Vault) recoverRecords(ctx context.Context) error {
	unknowns, err := v.findUnknownRecords(ctx)
	if err != nil {
		return err
	}
	for _, unknown := range unknowns {
		if err := fault.Point("recover.record"); err != nil {
			return err
		}
		if err := v.adopt(ctx, unknown); err != nil {
			return fmt.Errorf("recover %s: %w", unknown.Facts().ID, err)
		}
	}
	if len(unknowns) > 0 {
		v.Log.Info("recovered sandboxes and snapshots from the archive", "count", len(unknowns))
	}
	return v.Store.MarkArchiveRecovered(ctx)
}

// fetchTemplates downloads the layers of templates now. Those of a sandbox wait for its wake.
// Once a recovery has finished, a missing layer is one that was evicted, and comes on demand.
func (v *Vault) fetchTemplates(ctx context.Context) error {
	if v.binding.Recovered {
		return nil
	}
	rows, err := v.Store.ExportRows(ctx, templatesTable)
	if err != nil {
		return err
	}
	trees, _, err := v.ReadTemplate.Needs(rows)
	for _, key := range trees {
		// One damaged layer must not keep back the templates that do not use it.
		if err := v.fetchTree(ctx, key); sandbox.KindOf(err) == sandbox.Damaged {
			v.Jobs.Note(ctx, recoverJob(key), err)
		} else if sandbox.KindOf(err) == sandbox.NoSpace { // The rest come on demand, as evicted layers do.
			break
		} else if err != nil {
			return err
		}
	}
	return err
}

// missingVolumes names the volumes of a sandbox that were not recovered.
func (v *Vault) missingVolumes(ctx context.Context, sb *sandbox.Sandbox) (names []string, err error) {
	for _, mount := range sb.Mounts {
		volumes, err := v.Store.Volumes(ctx, store.VolumeFilter{ID: mount.VolumeID})
		if err != nil {
			return nil, err
		} else if len(volumes) == 0 {
			names = append(names, mount.Name)
		}
	}
	return names, nil
}

// unknownKeys returns the key of the last manifest of each id that the store has never known.
func (v *Vault) unknownKeys(ctx context.Context) (map[string]string, error) {
	deleted, deletedErr := v.Store.DeletedArchiveEntries(ctx)
	local, err := v.Store.AllArchiveStates(ctx)
	if err := errors.Join(deletedErr, err); err != nil {
		return nil, err
	}
	keys := map[string]string{}
	for _, folder := range ManifestFolders {
		err := v.Bucket.List(ctx, folder, func(object bucket.Object) error {
			id, name := SplitManifestKey(object.Key)
			if _, best := SplitManifestKey(keys[id]); name >= best {
				keys[id] = object.Key
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	for _, state := range local {
		delete(keys, state.ID)
	}
	for _, id := range deleted {
		delete(keys, id)
	}
	return keys, nil
}

// findUnknownRecords returns the records newest first, so that the newer of two with one name keeps it.
func (v *Vault) findUnknownRecords(ctx context.Context) ([]unknownRecord, error) {
	keys, err := v.unknownKeys(ctx)
	if err != nil {
		return nil, err
	}
	var (
		mu       sync.Mutex
		unknowns []unknownRecord
	)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(ParallelGets)
	for _, key := range keys {
		group.Go(func() error {
			unknown, err := v.readUnknownRecord(ctx, key)
			if sandbox.KindOf(err) == sandbox.Damaged {
				v.Jobs.Note(ctx, recoverJob(key), err)
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			unknowns = append(unknowns, unknown)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(unknowns, func(x, y unknownRecord) int { return y.at.Compare(x.at) })
	return unknowns, nil
}

func (v *Vault) readUnknownRecord(ctx context.Context, key string) (unknownRecord, error) {
	m, err := v.GetManifest(ctx, key)
	if err != nil {
		return unknownRecord{}, err
	}
	unknown := unknownRecord{Record: m.Portable(), at: m.At, spentTo: -1}
	_, unknown.name = SplitManifestKey(key)
	unknown.saved().DiskBytes = cmp.Or(unknown.saved().DiskBytes, m.Disk.Allocated())
	if m.Sandbox == nil {
		return unknown, nil
	}
	var marker runMarker
	switch err := v.Get(ctx, RunKey(m.Sandbox.ID), &marker); {
	case err == nil:
		unknown.spentTo = min(marker.Revision, math.MaxInt64-1)
	case sandbox.KindOf(err) == sandbox.Damaged:
		unknown.spentTo = m.Sandbox.Revision // In doubt the memory counts as spent, so no step is taken twice.
	case !errors.Is(err, fs.ErrNotExist):
		return unknownRecord{}, err
	}
	return unknown, nil
}

func (v *Vault) adopt(ctx context.Context, unknown unknownRecord) error {
	var commit store.Commit
	if snap := unknown.Snapshot; snap != nil {
		snap.Archive = sandbox.Archive{At: unknown.at, Evicted: true}
		if _, taken, err := v.Store.Snapshot(ctx, snap.Team, snap.Name); err != nil {
			return err
		} else if taken {
			snap.Name = ""
		}
		commit.Snapshot = snap
	} else {
		sb := unknown.Sandbox
		if _, taken, err := v.Store.Sandbox(ctx, sb.Team, sb.Name); err != nil {
			return err
		} else if taken {
			sb.Name = ""
		}
		missing, err := v.missingVolumes(ctx, sb)
		if err == nil && unknown.name != "" { // Fences start afresh, so an old one would outrank the next copy.
			err = v.deleteCopies(ctx, sb.ID, ManifestKey(store.ArchivedSandbox, sb.ID, unknown.name))
		}
		if err != nil {
			return err
		}
		commit = store.Commit{Sandbox: sb, Labels: true, Events: revive(sb, unknown, missing, time.Now().UTC())}
	}
	f := unknown.Facts()
	return v.Store.ApplyRecovered(ctx, commit, store.ArchiveEntry{
		ID: f.ID, Kind: f.Kind, Digest: unknown.Digest(), Files: f.FilesID(), Asleep: true,
	})
}

// revive turns an archived record into that of an evicted sleeper, and says what was lost.
func revive(sb *sandbox.Sandbox, from unknownRecord, missingVolumes []string, now time.Time) []sandbox.Event {
	copied := "its copy of " + from.at.UTC().Format(time.RFC3339)
	var loss string
	switch {
	case sb.State.Live() || from.spentTo >= sb.Revision:
		loss = "it had run since " + copied + ", so it boots from the files of that time; later work is lost"
	case len(missingVolumes) > 0 && sb.Saved.Memory != "":
		loss = "its processes may hold files of local volumes that were not recovered"
	}
	if loss != "" {
		Record{Sandbox: sb}.DropMemory()
		sb.MemoryLostAt, sb.Interrupted = now, false
	}
	if sb.State.Live() {
		sb.Enter(sandbox.Hibernated, sandbox.CauseCrash, from.at)
	}
	// The next memory image must not be taken for one that is spent.
	sb.Revision = max(sb.Revision, from.spentTo+1)
	sb.Archive = sandbox.Archive{At: from.at, Revision: sb.Revision, Manifest: from.name, Evicted: true}

	// Time spent without a server does not count toward deletion.
	if sb.State != sandbox.Expired {
		lastUsed := sb.LastUsedAt
		sb.MarkUsed(now)
		sb.LastUsedAt = lastUsed
	} else if least := now.Add(expiredGrace); !sb.DeleteAt.IsZero() && sb.DeleteAt.Before(least) {
		sb.DeleteAt, sb.DeleteAnnounced = least, false
	}

	detail := "recovered from " + copied
	if len(missingVolumes) > 0 {
		sb.Mounts = slices.DeleteFunc(sb.Mounts, func(m sandbox.Mount) bool { return slices.Contains(missingVolumes, m.Name) })
		detail += ", without its local volumes: " + strings.Join(missingVolumes, ", ")
	}
	events := []sandbox.Event{eventOf(*sb, sandbox.Event{Cause: sandbox.CauseCrash, Detail: detail})}
	if loss != "" {
		events = append(events, eventOf(*sb, sandbox.Event{Type: sandbox.EventMemoryLost, Cause: sandbox.CauseCrash, Detail: loss}))
	}
	return events
}
