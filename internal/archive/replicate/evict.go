package replicate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"torpor/internal/archive"
	"torpor/internal/base/fault"
	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/host/capacity"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// busyPollInterval is how often an eviction looks whether its sandbox has been asked to do something else.
	busyPollInterval = 50 * time.Millisecond
	// The default of EvictBelow is a tenth of the disk, but no more than this where the disk is not shared.
	maxDefaultEvictBelow = 20 * units.GiB
	// costlyBaseline is how much a baseline must hold for a full disk to give it up.
	costlyBaseline = 16 * units.MiB
	evictJobPrefix = "eviction of "
)

// serveRoom evicts for each reservation that does not fit. It serves requests side by side, since one
// eviction may be waiting for the sandbox that sent the next request.
func (r *Replicator) serveRoom(requests <-chan archive.RoomRequest) {
	for request := range requests {
		go func() {
			defer close(request.Done)
			// What is done to other sandboxes is no part of the caller's request, so it takes none of its values.
			ctx, cancel := context.WithCancel(sandbox.AsSystem(context.Background()))
			defer cancel()
			defer context.AfterFunc(request.Context, cancel)()
			r.vault.Jobs.Note(ctx, jobEvict, r.evictWhile(ctx, request.IsShort, true))
		}()
	}
}

// keepFree evicts until there is as much free space as the operator wants.
func (r *Replicator) keepFree(ctx context.Context) error {
	isShort := func() bool { return isShortOfRoom(r.Reserve.Room(), r.EvictBelow) }
	if !isShort() {
		r.forgetEvictionsBut(nil)
		return nil
	}
	return r.evictWhile(ctx, isShort, false)
}

// isShortOfRoom takes the operator's threshold, or zero. Eviction must begin well before creates are refused.
func isShortOfRoom(room capacity.Room, evictBelow int64) bool {
	margin := room.Total / 10
	if room.Kept == 0 {
		margin = min(margin, maxDefaultEvictBelow)
	}
	return room.Free < cmp.Or(evictBelow, max(margin, 2*room.Reserve))
}

// candidate is a sleeper or snapshot whose files are on this host.
type candidate struct {
	archive.Record
	// copied means that the archive has just those files.
	copied bool
}

func candidateOf(state store.ArchiveState) (candidate, bool) {
	rec, err := archive.ParseRecord(state)
	if err != nil {
		return candidate{}, false
	}
	f := rec.Facts()
	// Every create from a template starts from its snapshot, so that snapshot is never evicted.
	isTemplate := rec.Snapshot != nil && rec.Snapshot.Reason == sandbox.ReasonTemplate
	return candidate{rec, state.Files == f.FilesID()}, !f.Live && !f.Archive.Evicted && !isTemplate
}

// evictionOrder returns the ids of the candidates that are copied, and of the rest. Those used longest ago come first.
func (r *Replicator) evictionOrder(ctx context.Context) (copied, uncopied []string, err error) {
	states, err := r.Store.ArchiveStates(ctx)
	usedAt := map[string]time.Time{}
	for _, state := range states {
		c, ok := candidateOf(state)
		if !ok {
			continue
		}
		usedAt[state.ID] = c.Facts().UsedAt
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
func (r *Replicator) evictWhile(ctx context.Context, isShort func() bool, urgent bool) error {
	if urgent || r.Reserve.Room().Lacks(capacity.ForNewData) > 0 {
		if err := r.Disks.TrimBaselines(costlyBaseline); err != nil {
			r.Log.Warn("cannot remove the baselines of disks", "error", err)
		}
	}
	ids, uncopied, err := r.evictionOrder(ctx)
	if err != nil {
		return err
	}
	r.forgetEvictionsBut(slices.Concat(ids, uncopied))
	if urgent {
		ids = append(ids, uncopied...)
	}
	for _, id := range ids {
		if !urgent && !r.vault.Jobs.MayTry(evictJobPrefix+id) {
			continue
		}
		err := r.evictUnlessBusy(ctx, id, urgent)
		r.vault.Jobs.Note(ctx, evictJobPrefix+id, err)
		if err != nil {
			// The fault may lie with the whole archive, and not with this record.
			limited, cancel := context.WithTimeout(ctx, archive.ConnectTimeout)
			err = r.vault.CheckWriter(limited)
			cancel()
		}
		if err != nil || !isShort() {
			return err
		}
	}
	return nil
}

// forgetEvictionsBut drops the failures of evictions that are no longer wanted.
func (r *Replicator) forgetEvictionsBut(ids []string) {
	r.vault.Jobs.ForgetIf(func(job string) bool {
		id, isEviction := strings.CutPrefix(job, evictJobPrefix)
		return isEviction && !slices.Contains(ids, id)
	})
}

// evictUnlessBusy gives up on a sandbox that is in a transition, or begins one. That transition may
// be the one that asked for room, or may be waiting for it.
func (r *Replicator) evictUnlessBusy(ctx context.Context, id string, mayCopy bool) error {
	whileIdle, giveUp := context.WithCancel(ctx)
	defer giveUp()
	go func() {
		// The sandbox must be busy twice in a row, because the replicator's own turns look busy for an instant at either end.
		for wasBusy := r.host.Busy(id); wait.For(whileIdle, busyPollInterval); {
			busy := r.host.Busy(id)
			if busy && wasBusy {
				giveUp()
			}
			wasBusy = busy
		}
	}()
	if err := r.evict(whileIdle, id, mayCopy); whileIdle.Err() == nil {
		return err
	}
	return ctx.Err()
}

func (r *Replicator) evict(ctx context.Context, id string, mayCopy bool) error {
	unlock, err := r.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	if mayCopy {
		if err := r.copy(ctx, id, onlySleepers); err != nil {
			return err
		}
	}
	state, found, err := r.Store.ArchiveState(ctx, id)
	c, ok := candidateOf(state)
	if !found || !ok || !c.copied {
		return err
	}
	rec, f := c.Record, c.Facts()
	if err := r.vault.Verify(ctx, f); sandbox.KindOf(err) == sandbox.Damaged {
		told := sandbox.Report(r.Log.With("id", id), "a copy in the archive is damaged, and will be made again", err)
		r.vault.Report(ctx, rec, sandbox.Event{Cause: sandbox.CausePressure,
			Error: told.Message, Detail: "not evicted; it will be copied again"})
		return r.Store.PutArchiveEntry(ctx, store.ArchiveEntry{ID: id, Kind: f.Kind, Asleep: true})
	} else if err != nil {
		return err
	}
	if err := errors.Join(r.vault.CheckWriter(ctx), fault.Point("evict.verified")); err != nil {
		return err
	}
	before, _ := r.Disks.Space()
	diskBytes, _ := r.Disks.Allocated(f.Saved.Disk)
	if evicted, err := r.host.Evict(ctx, id, f.Saved, f.Revision); !evicted {
		return err
	}
	ctx = context.WithoutCancel(ctx) // The files are gone, whatever the sandbox does next.
	r.vault.Report(ctx, rec, sandbox.Event{Cause: sandbox.CausePressure, Detail: "evicted: its files are now only in the archive"})
	err = r.Disks.Reclaim()
	r.awaitFree(before.Free + diskBytes/2)
	return err
}

// awaitFree gives XFS, which frees a deleted file's blocks in the background, the time to do so. The
// space never comes if they were shared, so the wait is short.
func (r *Replicator) awaitFree(wanted int64) {
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if space, err := r.Disks.Space(); err != nil || space.Free >= wanted {
			return
		}
	}
}
