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
	// expiredGrace gives the owner of an expired sandbox time to notice it, however long the
	// archive lay unused.
	expiredGrace = 24 * time.Hour
	parallelGets = 16
)

// found is a record that only the archive has.
type found struct {
	record
	at time.Time
	// name is that of its manifest, if a cluster made that.
	name string
	// spentTo is the last revision that the sandbox is known to have run on from, or -1.
	spentTo int64
}

// recover adds the records that this host has never known, as evicted. It can be interrupted at
// any point and run again.
func (a *Archive) recover(ctx context.Context) error {
	if !a.binding.Recovered {
		if err := errors.Join(a.importTables(ctx, settingsKey), a.importTables(ctx, templatesKey)); err != nil {
			return err
		}
	}
	if a.Cluster == nil { // Each worker fetches a template when it first needs it, and has no local volumes.
		if err := a.fetchTemplates(ctx); err != nil {
			return err
		}
		if err := a.recoverVolumes(ctx); err != nil {
			return err
		}
	}
	strangers, err := a.findStrangers(ctx)
	if err != nil {
		return err
	}
	for _, stranger := range strangers {
		if err := fault.Point("recover.record"); err != nil {
			return err
		}
		if err := a.adopt(ctx, stranger); err != nil {
			return fmt.Errorf("recover %s: %w", stranger.facts().id, err)
		}
	}
	if len(strangers) > 0 {
		a.Log.Info("recovered sandboxes and snapshots from the archive", "count", len(strangers))
	}
	return a.Store.MarkArchiveRecovered(ctx)
}

// fetchTemplates downloads the layers of templates now. Those of a sandbox wait for its wake.
func (a *Archive) fetchTemplates(ctx context.Context) error {
	trees, err := a.templateTrees(ctx)
	for _, key := range trees {
		// One damaged layer must not keep back all that is made of others.
		if err := a.fetchTree(ctx, key); sandbox.KindOf(err) == sandbox.Damaged {
			a.note(ctx, "recover "+key, err)
		} else if err != nil {
			return err
		}
	}
	return err
}

// missingVolumes names the volumes of a sandbox that were not recovered.
func (a *Archive) missingVolumes(ctx context.Context, sb *sandbox.Sandbox) (names []string, err error) {
	for _, mount := range sb.Mounts {
		volumes, err := a.Store.Volumes(ctx, store.VolumeFilter{ID: mount.VolumeID})
		if err != nil {
			return nil, err
		} else if len(volumes) == 0 {
			names = append(names, mount.Name)
		}
	}
	return names, nil
}

// strangeKeys returns the key of the last manifest of each id that the store has never known.
func (a *Archive) strangeKeys(ctx context.Context) (map[string]string, error) {
	deleted, deletedErr := a.Store.DeletedArchiveEntries(ctx)
	local, err := a.Store.AllArchiveStates(ctx)
	if err := errors.Join(deletedErr, err); err != nil {
		return nil, err
	}
	keys := map[string]string{}
	for _, folder := range manifestFolders {
		err := a.bucket.List(ctx, folder, func(object bucket.Object) error {
			id, name := splitManifestKey(object.Key)
			if _, best := splitManifestKey(keys[id]); name >= best {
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

// findStrangers returns them newest first, which is who keeps a name that two have.
func (a *Archive) findStrangers(ctx context.Context) ([]found, error) {
	keys, err := a.strangeKeys(ctx)
	if err != nil {
		return nil, err
	}
	var (
		mu        sync.Mutex
		strangers []found
	)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelGets)
	for _, key := range keys {
		group.Go(func() error {
			stranger, err := a.readStranger(ctx, key)
			if sandbox.KindOf(err) == sandbox.Damaged {
				a.note(ctx, "recover "+key, err)
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			strangers = append(strangers, stranger)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(strangers, func(x, y found) int { return y.at.Compare(x.at) })
	return strangers, nil
}

// eachObject lists a folder, and works on several of its objects at once.
func (a *Archive) eachObject(ctx context.Context, folder string, work func(context.Context, bucket.Object) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelGets)
	listErr := a.bucket.List(ctx, folder, func(object bucket.Object) error {
		group.Go(func() error { return work(ctx, object) })
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return listErr
}

func (a *Archive) readStranger(ctx context.Context, key string) (found, error) {
	m, err := a.getManifest(ctx, key)
	if err != nil {
		return found{}, err
	}
	stranger := found{record: m.portable(), at: m.At, spentTo: -1}
	_, stranger.name = splitManifestKey(key)
	stranger.saved().DiskBytes = cmp.Or(stranger.saved().DiskBytes, m.Disk.Allocated())
	if m.Sandbox == nil {
		return stranger, nil
	}
	var marker runMarker
	switch err := a.get(ctx, runKey(m.Sandbox.ID), &marker); {
	case err == nil:
		stranger.spentTo = min(marker.Revision, math.MaxInt64-1)
	case sandbox.KindOf(err) == sandbox.Damaged:
		stranger.spentTo = m.Sandbox.Revision // in doubt, nothing is replayed
	case !errors.Is(err, fs.ErrNotExist):
		return found{}, err
	}
	return stranger, nil
}

func (a *Archive) adopt(ctx context.Context, stranger found) error {
	var commit store.Commit
	if snap := stranger.Snapshot; snap != nil {
		snap.Archive = sandbox.Archive{At: stranger.at, Evicted: true}
		if _, taken, err := a.Store.Snapshot(ctx, snap.Team, snap.Name); err != nil {
			return err
		} else if taken {
			snap.Name = ""
		}
		commit.Snapshot = snap
	} else {
		sb := stranger.Sandbox
		if _, taken, err := a.Store.Sandbox(ctx, sb.Team, sb.Name); err != nil {
			return err
		} else if taken {
			sb.Name = ""
		}
		missing, err := a.missingVolumes(ctx, sb)
		if err == nil && stranger.name != "" { // Fences start afresh, so an old one would outrank the next copy.
			err = a.deleteCopies(ctx, sb.ID, manifestKey(store.ArchivedSandbox, sb.ID, stranger.name))
		}
		if err != nil {
			return err
		}
		commit = store.Commit{Sandbox: sb, Labels: true, Events: revive(sb, stranger, missing, time.Now().UTC())}
	}
	f := stranger.facts()
	return a.Store.ApplyRecovered(ctx, commit, store.ArchiveEntry{
		ID: f.id, Kind: f.kind, Digest: digestOf(stranger.portable()), Files: f.files(), Asleep: true,
	})
}

// revive turns an archived record into that of an evicted sleeper, and says what was lost.
func revive(sb *sandbox.Sandbox, from found, missingVolumes []string, now time.Time) []sandbox.Event {
	copied := "its copy of " + from.at.UTC().Format(time.RFC3339)
	var loss string
	switch {
	case sb.State.Live() || from.spentTo >= sb.Revision:
		loss = "it had run since " + copied + ", so it boots from the files of that time; later work is lost"
	case len(missingVolumes) > 0 && sb.Saved.Memory != "":
		loss = "its processes may hold files of local volumes that were not recovered"
	}
	if loss != "" {
		record{Sandbox: sb}.dropMemory()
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
