// Package volume keeps named folders that outlive sandboxes and are shared between them.
//
// A local volume's files are in a disk image, whose size is its limit. An S3 volume's are in a bucket
// that package bucketfs mounts, and its image is a cache of the open files. Either is mounted only
// while a guest or a request uses it.
package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"torpor/internal/base/durable"
	"torpor/internal/base/units"
	"torpor/internal/host/capacity"
	"torpor/internal/host/datadir"
	"torpor/internal/host/disk"
	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/team/auth"
)

// Limits on volumes.
const (
	DefaultSize = 10 * units.GiB
	MaxPerTeam  = 1000
)

const (
	idPrefix = "vol"
	// deleteTimeout covers a request that is just ending, or a guest that is being torn down.
	deleteTimeout = 10 * time.Second
	pollInterval  = 50 * time.Millisecond
)

// Options are what a Service works with.
type Options struct {
	Store   *store.Store
	Disks   *disk.Store
	Reserve *capacity.Disk
	Dir     datadir.Dir
	Log     *slog.Logger
	// HoldStorage refuses bytes that would take a team past its quota, and otherwise counts them until release.
	HoldStorage func(ctx context.Context, team string, bytes func() int64) (release func(), err error)
	// Deleted is told the id of each volume that is deleted.
	Deleted func(ctx context.Context, id string)
	// Archive is the archive's URL, beside which a cluster keeps its volumes.
	Archive string
	// Leads reports whether this worker is the one to clean up. One machine does not need it.
	Leads func() bool
}

// Service is safe for concurrent use.
type Service struct {
	Options
	mode    mode
	nudge   chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup

	// mu makes finding a volume and retaining it one step. It is never locked while mounting.
	mu sync.Mutex
	// refs counts the requests that retain each volume.
	refs  map[string]int
	trees map[string]*tree
}

// Request asks for a new volume.
type Request struct {
	Name string
	// Team is the actor's by default. Only the operator may name another.
	Team      string
	SizeBytes int64
	S3        string
}

// Info is a volume and how it is used.
type Info struct {
	store.Volume
	// StoredBytes is the room that the volume takes on the host.
	StoredBytes int64
	Sandboxes   []string
	// Problem says why a file that was written on this host has not reached the bucket.
	Problem string
}

// Open adopts the mounts of an earlier server, and removes volumes that it left half made.
func Open(ctx context.Context, options Options) (*Service, error) {
	s := &Service{
		Options: options, nudge: make(chan struct{}, 1),
		refs: map[string]int{}, trees: map[string]*tree{},
	}
	s.mode = solo{s}
	if s.Store.Shared() {
		s.mode = clustered{s}
	}
	s.Log = cmp.Or(s.Log, slog.Default())
	if err := s.adoptTrees(ctx); err != nil {
		return nil, fmt.Errorf("adopt volumes: %w", err)
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stop = stop
	if err := s.mode.cleanUp(ctx, background); err != nil {
		stop()
		return nil, err
	}
	s.running.Go(func() { s.tidy(background) })
	return s, nil
}

func (s *Service) removeUnready(ctx context.Context, chosen func(store.Volume) bool) error {
	unready, err := s.Store.Volumes(ctx, store.VolumeFilter{Unready: true})
	for _, v := range unready {
		if !chosen(v) {
			continue
		}
		if err := s.destroy(ctx, v); err != nil {
			s.Log.Warn("cannot remove an unfinished volume", "volume", v.ID, "error", err)
		}
	}
	return err
}

// Create makes a volume. For one in S3, it first checks that the bucket can be used.
func (s *Service) Create(ctx context.Context, request Request) (Info, error) {
	v, err := s.admit(ctx, request)
	if err != nil {
		return Info{}, err
	}
	release, err := s.reserveRoom(ctx, v.Team, 0)
	if err != nil {
		return Info{}, err
	}
	defer release()
	ctx = context.WithoutCancel(ctx)
	if err := s.Store.AddVolume(ctx, v); err != nil {
		return Info{}, err
	}
	if err := s.prepare(ctx, v); err != nil {
		return Info{}, errors.Join(err, s.destroy(ctx, v))
	}
	return s.describe(v, nil), nil
}

func (s *Service) admit(ctx context.Context, request Request) (store.Volume, error) {
	actor := sandbox.ActorOf(ctx)
	v := store.Volume{
		ID: sandbox.NewID(idPrefix), Team: cmp.Or(request.Team, actor.Team), Name: request.Name, Token: sandbox.NewToken(),
		SizeBytes: cmp.Or(request.SizeBytes, DefaultSize), S3: request.S3, CreatedAt: time.Now().UTC().Truncate(time.Microsecond),
	}
	if err := cmp.Or(sandbox.ValidateName(v.Name), sandbox.ValidateName(v.Team)); err != nil {
		return v, err
	}
	if v.SizeBytes < disk.MinSize || v.SizeBytes > disk.MaxSize {
		return v, sandbox.Errorf(sandbox.Invalid, "a volume's size must be from %s to %s",
			units.FormatSize(disk.MinSize), units.FormatSize(disk.MaxSize))
	}
	// A bucket is opened with the server's credentials, which reach further than any one team should.
	if (v.S3 != "" || v.Team != actor.Team) && !auth.IsOperator(actor) {
		return v, sandbox.Errorf(sandbox.Forbidden,
			"only the operator can make a volume in S3 or for another team: ask an admin of team %q", sandbox.DefaultTeam)
	}
	existing, err := s.Store.Volumes(ctx, store.VolumeFilter{Team: v.Team})
	if err != nil {
		return v, err
	}
	if len(existing) >= MaxPerTeam {
		return v, sandbox.Errorf(sandbox.Exhausted, "team %s has %d volumes, which is the limit: delete one", v.Team, MaxPerTeam)
	}
	if v.S3 != "" {
		return v, probeBucket(ctx, v.S3)
	}
	v.S3 = s.mode.defaultS3()
	return v, nil
}

// reserveRoom sets bytes aside, both in a team's quota and on the host's disk.
func (s *Service) reserveRoom(ctx context.Context, team string, bytes int64) (release func(), err error) {
	releaseQuota, err := s.HoldStorage(ctx, team, func() int64 { return bytes })
	if err != nil {
		return nil, err
	}
	releaseDisk, err := s.Reserve.Reserve(ctx, capacity.ForNewData, bytes)
	if err != nil {
		releaseQuota()
		return nil, err
	}
	return func() { releaseDisk(); releaseQuota() }, nil
}

func (s *Service) prepare(ctx context.Context, v store.Volume) error {
	if v.S3 == "" {
		if err := s.Disks.Create(ctx, v.ID, v.SizeBytes); err != nil {
			return err
		}
	}
	defer s.retain(v.ID)()
	path, err := s.mount(ctx, v)
	if err != nil {
		return err
	}
	if v.S3 == "" {
		// Any user of a guest may write here. The host's users are kept out by the directories above.
		if err := errors.Join(os.Chown(path, defaultOwner, defaultOwner), os.Chmod(path, 0o777), durable.Sync(path)); err != nil {
			return err
		}
	}
	return s.Store.SetVolumeReady(ctx, v.ID, true)
}

// Get finds a volume by id, or by name within the actor's team.
func (s *Service) Get(ctx context.Context, ref string) (Info, error) {
	v, err := s.find(ctx, sandbox.ActorOf(ctx), ref)
	if err != nil {
		return Info{}, err
	}
	users, err := s.Store.VolumeUsers(ctx, v.Team)
	return s.describe(v, users), err
}

// List returns the volumes of the actor's team.
func (s *Service) List(ctx context.Context) ([]Info, error) {
	team := sandbox.ActorOf(ctx).Team
	if team == "" {
		return nil, nil
	}
	volumes, err := s.Store.Volumes(ctx, store.VolumeFilter{Team: team})
	if err != nil {
		return nil, err
	}
	users, err := s.Store.VolumeUsers(ctx, team)
	infos := make([]Info, len(volumes))
	for i, v := range volumes {
		infos[i] = s.describe(v, users)
	}
	return infos, err
}

// StoredBytes returns the room that a team's volumes take on this host. It needs no Service, so that
// the quotas, which a Service depends on, can be built first.
func StoredBytes(ctx context.Context, records *store.Store, disks *disk.Store, team string) (int64, error) {
	if team == "" {
		return 0, nil
	}
	volumes, err := records.Volumes(ctx, store.VolumeFilter{Team: team})
	var total int64
	for _, v := range volumes {
		stored, _ := disks.Allocated(v.ID) // A missing image is reported when it is mounted.
		total += stored
	}
	return total, err
}

func (s *Service) describe(v store.Volume, users map[string][]string) Info {
	stored, _ := s.Disks.Allocated(v.ID) // A missing image is reported when it is mounted.
	info := Info{Volume: v, StoredBytes: stored, Sandboxes: users[v.ID]}
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.trees[v.ID]; t != nil {
		info.Problem = *cmp.Or(t.problem.Load(), new(""))
	}
	return info
}

func (s *Service) find(ctx context.Context, actor sandbox.Actor, ref string) (store.Volume, error) {
	if ref != "" {
		for _, filter := range []store.VolumeFilter{{ID: ref}, {Team: actor.Team, Name: ref}} {
			found, err := s.Store.Volumes(ctx, filter)
			if err != nil {
				return store.Volume{}, err
			}
			if len(found) == 1 && actor.Sees(found[0].Team) {
				return found[0], nil
			}
		}
	}
	return store.Volume{}, sandbox.Errorf(sandbox.NotFound,
		"no volume %.80q: see `torpor volume ls`, or make it with `torpor volume create`", ref)
}

// findAndRetain keeps the volume from being deleted or unmounted until release.
func (s *Service) findAndRetain(ctx context.Context, actor sandbox.Actor, ref string) (v store.Volume, release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v, err = s.find(ctx, actor, ref); err != nil {
		return v, nil, err
	}
	return v, s.retainLocked(v.ID), nil
}

func (s *Service) retain(id string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.retainLocked(id)
}

func (s *Service) retainLocked(id string) (release func()) {
	s.refs[id]++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.refs[id]--
		if s.refs[id] == 0 {
			delete(s.refs, id)
		}
	})
}

// Delete removes a volume that no sandbox mounts. It leaves the objects of the operator's bucket as they
// are, and refuses while some have yet to be uploaded, unless force is set.
func (s *Service) Delete(ctx context.Context, ref string, force bool) error {
	v, err := s.find(ctx, sandbox.ActorOf(ctx), ref)
	if err != nil {
		return err
	}
	if err := s.refuseIfMounted(ctx, v); err != nil {
		return err
	}
	if v.S3 != "" && v.S3 != inArchive && !force {
		if err := s.finishUploads(ctx, v); err != nil {
			return err
		}
	}
	for deadline := time.Now().Add(deleteTimeout); ; time.Sleep(pollInterval) {
		withdrawn, err := s.withdraw(ctx, v)
		if err != nil {
			return err
		}
		if withdrawn {
			ctx := context.WithoutCancel(ctx)
			s.Deleted(ctx, v.ID)
			return s.destroy(ctx, v)
		}
		if time.Now().After(deadline) {
			return sandbox.Errorf(sandbox.Conflict, "volume %s is in use by a transfer or a new sandbox: try again when that has ended", v.Name)
		}
	}
}

func (s *Service) refuseIfMounted(ctx context.Context, v store.Volume) error {
	users, err := s.Store.VolumeUsers(ctx, v.Team)
	ids := users[v.ID]
	if len(ids) == 0 {
		return err
	}
	const mostNamed = 5
	names := strings.Join(ids[:min(len(ids), mostNamed)], ", ")
	if len(ids) > mostNamed {
		names += fmt.Sprintf(" and %d more", len(ids)-mostNamed)
	}
	return sandbox.Errorf(sandbox.Conflict,
		"volume %s is in use by %s: delete every sandbox that mounts it first, sleeping and expired ones too", v.Name, names)
}

// withdraw hides the volume, durably, if nothing uses it.
func (s *Service) withdraw(ctx context.Context, v store.Volume) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refuseIfMounted(ctx, v); err != nil || s.refs[v.ID] > 0 {
		return false, err
	}
	if attached, err := s.attached(); err != nil || attached[v.ID] {
		return false, err
	}
	if err := s.Store.SetVolumeReady(ctx, v.ID, false); err != nil {
		return false, err
	}
	return true, s.mode.afterWithdraw(ctx, v)
}

func (s *Service) destroy(ctx context.Context, v store.Volume) error {
	t := s.treeOf(v)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.unmount(); err != nil {
		return err
	}
	s.mu.Lock()
	delete(s.trees, v.ID)
	s.mu.Unlock()
	if err := errors.Join(s.Disks.Remove(v.ID), s.purge(ctx, v)); err != nil {
		return err
	}
	return s.Store.RemoveVolume(ctx, v.ID)
}
