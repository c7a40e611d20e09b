package archive

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/base/wait"
	"torpor/internal/host/capacity"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// busyPollInterval is how often an eviction looks whether its sandbox has been asked to do something else.
	busyPollInterval = 50 * time.Millisecond
	evictJobPrefix   = "eviction of "
)

// ReserveRoom is capacity.Disk.Reserve, but evicts others for as long as the bytes do not fit. The caller
// may hold a sandbox's turn or an evicted snapshot's lock.
func (a *Archive) ReserveRoom(ctx context.Context, level capacity.Level, bytes int64) (release func(), err error) {
	isShort := func() bool {
		release, err = a.Reserve.Reserve(ctx, level, bytes)
		return sandbox.KindOf(err) == sandbox.NoSpace
	}
	if !isShort() || !a.started.Load() {
		return release, err
	}
	// What is done to other sandboxes is no part of the caller's request, so it takes none of its values.
	own, cancel := context.WithCancel(sandbox.AsSystem(context.Background()))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	a.note(own, jobEvict, a.evictWhile(own, isShort, true))
	if err != nil {
		isShort()
	}
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return release, err
}

// keepFree evicts until there is as much free space as the operator wants.
func (a *Archive) keepFree(ctx context.Context) error {
	isShort := func() bool {
		room := a.Reserve.Room()
		// Eviction must begin well before creates are refused.
		return room.Free < cmp.Or(a.EvictBelow, max(min(room.Total/10, maxDefaultEvictBelow), 2*room.Reserve))
	}
	if !isShort() {
		a.forgetEvictionsBut(nil)
		return nil
	}
	return a.evictWhile(ctx, isShort, false)
}

// candidate is a sleeper or snapshot whose files are on this host.
type candidate struct {
	record
	// copied means that the archive has just those files.
	copied bool
}

func candidateOf(state store.ArchiveState) (candidate, bool) {
	r, err := parseRecord(state)
	if err != nil {
		return candidate{}, false
	}
	f := r.facts()
	// Every create from a template starts from its snapshot, so that stays.
	isTemplate := r.Snapshot != nil && r.Snapshot.Reason == sandbox.ReasonTemplate
	return candidate{r, state.Files == f.files()}, !f.live && !f.archive.Evicted && !isTemplate
}

// evictionOrder returns the ids of the candidates that are copied, and of the rest. Those used longest ago come first.
func (a *Archive) evictionOrder(ctx context.Context) (copied, uncopied []string, err error) {
	states, err := a.Store.ArchiveStates(ctx)
	usedAt := map[string]time.Time{}
	for _, state := range states {
		c, ok := candidateOf(state)
		if !ok {
			continue
		}
		usedAt[state.ID] = c.facts().usedAt
		if c.copied {
			copied = append(copied, state.ID)
		} else {
			uncopied = append(uncopied, state.ID)
		}
	}
	byUse := func(x, y string) int { return usedAt[x].Compare(usedAt[y]) }
	slices.SortFunc(copied, byUse)
	slices.SortFunc(uncopied, byUse)
	return copied, uncopied, err
}

// evictWhile evicts until isShort is false. If urgent, it goes on to copy and evict what the archive
// does not have yet. It returns only the errors that would stop every eviction.
func (a *Archive) evictWhile(ctx context.Context, isShort func() bool, urgent bool) error {
	ids, uncopied, err := a.evictionOrder(ctx)
	if err != nil {
		return err
	}
	a.forgetEvictionsBut(slices.Concat(ids, uncopied))
	if urgent {
		ids = append(ids, uncopied...)
	}
	for _, id := range ids {
		if !urgent && !a.mayTry(evictJobPrefix+id) {
			continue
		}
		err := a.evictUnlessBusy(ctx, id, urgent)
		a.note(ctx, evictJobPrefix+id, err)
		if err != nil {
			// The fault may lie with the whole archive, and not with this record.
			limited, cancel := context.WithTimeout(ctx, connectTimeout)
			err = a.checkOwner(limited)
			cancel()
		}
		if err != nil || !isShort() {
			return err
		}
	}
	return nil
}

// forgetEvictionsBut drops the failures of evictions that are no longer wanted.
func (a *Archive) forgetEvictionsBut(ids []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.failures, func(job string, _ failure) bool {
		id, isEviction := strings.CutPrefix(job, evictJobPrefix)
		return isEviction && !slices.Contains(ids, id)
	})
}

// evictUnlessBusy gives up on a sandbox that is in a transition, or begins one. That transition may
// be the one that asked for room, or may be waiting for it.
func (a *Archive) evictUnlessBusy(ctx context.Context, id string, mayCopy bool) error {
	whileIdle, giveUp := context.WithCancel(ctx)
	defer giveUp()
	go func() {
		// It takes two looks, because the archive's own turns seem busy for an instant at either end.
		for wasBusy := a.Host.Busy(id); wait.For(whileIdle, busyPollInterval); {
			busy := a.Host.Busy(id)
			if busy && wasBusy {
				giveUp()
			}
			wasBusy = busy
		}
	}()
	if err := a.evict(whileIdle, id, mayCopy); whileIdle.Err() == nil {
		return err
	}
	return ctx.Err()
}

func (a *Archive) evict(ctx context.Context, id string, mayCopy bool) error {
	unlock, err := a.locks.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	if mayCopy {
		if err := a.copy(ctx, id, func(sandbox.Sandbox) bool { return false }); err != nil {
			return err
		}
	}
	state, found, err := a.Store.ArchiveState(ctx, id)
	c, ok := candidateOf(state)
	if !found || !ok || !c.copied {
		return err
	}
	r, f := c.record, c.facts()
	if err := a.verify(ctx, f); sandbox.KindOf(err) == sandbox.Damaged {
		told := sandbox.Report(a.Log.With("id", id), "a copy in the archive is damaged, and will be made again", err)
		a.report(ctx, r, sandbox.Event{Cause: sandbox.CausePressure, Error: told.Message, Detail: "not evicted; it will be copied again"})
		return a.Store.PutArchiveEntry(ctx, store.ArchiveEntry{ID: id, Kind: f.kind, Asleep: true})
	} else if err != nil {
		return err
	}
	if err := errors.Join(a.checkOwner(ctx), fault.Point("evict.verified")); err != nil {
		return err
	}
	before, _ := a.Disks.Space()
	diskBytes, _ := a.Disks.Allocated(f.saved.Disk)
	if evicted, err := a.Host.Evict(ctx, id, f.saved, f.revision); !evicted {
		return err
	}
	ctx = context.WithoutCancel(ctx) // The files are gone, whatever the sandbox does next.
	a.report(ctx, r, sandbox.Event{Cause: sandbox.CausePressure, Detail: "evicted: its files are now only in the archive"})
	err = a.Disks.Reclaim()
	a.awaitFree(before.Free + diskBytes/2)
	return err
}

// awaitFree gives XFS, which frees a deleted file's blocks in the background, the time to do so. The
// space never comes if they were shared, so the wait is short.
func (a *Archive) awaitFree(wanted int64) {
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if space, err := a.Disks.Space(); err != nil || space.Free >= wanted {
			return
		}
	}
}

// verify reads the whole copy back, since it is about to be the only one.
func (a *Archive) verify(ctx context.Context, f facts) error {
	key := f.manifestKey()
	m, err := a.getManifest(ctx, key)
	if err != nil {
		return damagedIfMissing(key, err)
	}
	if m.facts().saved.Disk != f.saved.Disk {
		return damaged(key, errors.New("it holds other files than this server stored"))
	}
	for _, file := range m.files() {
		err = cmp.Or(err, a.chunks.Verify(ctx, file))
	}
	return err
}

// finishEvictions removes what a crash left of an eviction or a fetch.
func (a *Archive) finishEvictions(local []store.ArchiveState) error {
	for _, state := range local {
		r, err := parseRecord(state)
		if err != nil {
			continue // The copier reports it.
		}
		f := r.facts()
		if f.archive.Evicted && (exists(a.Disks.Path(f.saved.Disk)) || (f.saved.Memory != "" && exists(a.Data.Memory(f.saved.Memory)))) {
			if err := a.removeFiles(f.saved); err != nil {
				return err
			}
		}
	}
	return nil
}
