package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/sys/mountinfo"

	"torpor/internal/base/units"
	"torpor/internal/host/bucketfs"
	"torpor/internal/host/disk"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// linger is how long an unused volume stays mounted, so that a run of requests mounts it once.
	linger = 2 * time.Second
	// cacheMargin is the room in a cache for what s3fs reads ahead. The cache has an eighth more for ext4's own records.
	cacheMargin = 512 * units.MiB
)

// tree is a volume's files on the host, whether or not they are mounted now.
type tree struct {
	volume       store.Volume
	dir, address string

	// mu is taken before Service.mu.
	mu       sync.Mutex
	image    *disk.Mount // nil when not mounted
	lastUsed time.Time
	// problem is that of the last look at its uploads. It is read without mu, which a mount holds for long.
	problem atomic.Pointer[string]
}

func (s *Service) treesDir() string { return s.Dir.Run("volumes") }

func (s *Service) treeOf(v store.Volume) *tree {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.trees[v.ID] == nil {
		s.trees[v.ID] = &tree{volume: v, address: s.address(v), dir: filepath.Join(s.treesDir(), v.ID)}
	}
	return s.trees[v.ID]
}

func (t *tree) imageDir() string { return filepath.Join(t.dir, "disk") }

func (t *tree) bucket() bucketfs.Mount {
	return bucketfs.Mount{
		Address: t.address, Dir: t.dir, Cache: t.image.Path(), SizeBytes: t.volume.SizeBytes, Own: t.volume.S3 == inArchive,
	}
}

// mount returns the host's path to a volume that the caller retains.
func (s *Service) mount(ctx context.Context, v store.Volume) (string, error) {
	t := s.treeOf(v)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastUsed = time.Now()
	if t.image == nil {
		if err := s.ensureCache(ctx, v); err != nil {
			return "", fmt.Errorf("volume %s: %w", v.Name, err)
		}
		image, err := s.Disks.MountPlain(ctx, v.ID, t.imageDir())
		if err != nil {
			return "", fmt.Errorf("volume %s: %w", v.Name, err)
		}
		t.image = image
		s.tidySoon()
	}
	if v.S3 == "" {
		return t.image.Path(), nil
	}
	if t.bucket().Mounted() {
		return t.bucket().Path(), nil
	}
	if status := t.status(); status.Problem != "" {
		s.Log.Error("a volume is mounted again", "volume", v.ID, "error", status.Problem)
	}
	if err := t.bucket().Stop(); err != nil {
		return "", err
	}
	if err := t.bucket().FinishRcloneUploads(ctx); err != nil {
		return "", sandbox.Errorf(sandbox.Unavailable, "volume %s holds files from before an upgrade that cannot be uploaded: %v", v.Name, err)
	}
	return t.bucket().Path(), t.bucket().Start()
}

// Flush writes to a volume's disk image all that has been written to the volume.
func (s *Service) Flush(id string) error {
	s.mu.Lock()
	t := s.trees[id]
	s.mu.Unlock()
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.image == nil {
		return nil
	}
	return t.image.Sync()
}

func (t *tree) unmount() error {
	if t.image == nil {
		return nil
	}
	if t.volume.S3 != "" {
		if err := t.bucket().Stop(); err != nil {
			return err
		}
	}
	if err := t.image.Unmount(); err != nil {
		return err
	}
	t.image = nil
	t.problem.Store(nil)
	return os.RemoveAll(t.dir)
}

func (s *Service) adoptTrees(ctx context.Context) error {
	if err := os.MkdirAll(s.treesDir(), 0o700); err != nil {
		return err
	}
	for _, unready := range []bool{false, true} {
		volumes, err := s.Store.Volumes(ctx, store.VolumeFilter{Unready: unready})
		if err != nil {
			return err
		}
		for _, v := range volumes {
			if err := s.adoptTree(ctx, v); err != nil {
				s.Log.Warn("cannot adopt a volume", "volume", v.ID, "error", err)
			}
		}
	}
	return nil
}

func (s *Service) adoptTree(ctx context.Context, v store.Volume) error {
	if _, err := os.Stat(filepath.Join(s.treesDir(), v.ID)); err != nil {
		return nil // The volume was not in use.
	}
	t := s.treeOf(v)
	image, err := s.Disks.AdoptMount(v.ID, t.imageDir())
	if errors.Is(err, fs.ErrNotExist) {
		if err = s.Disks.UnmountAllUnder(t.dir); err == nil {
			err = os.RemoveAll(t.dir)
		}
	}
	t.image = image
	if err == nil && v.S3 != "" {
		_, err = s.mount(ctx, v) // This finishes the uploads that an earlier version left.
	}
	return err
}

// attached finds the volumes that this server's guests have. It asks the kernel, which knows across restarts.
func (s *Service) attached() (map[string]bool, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(s.Dir.Run()))
	if err != nil {
		return nil, fmt.Errorf("list mounts: %w", err)
	}
	ids := map[string]bool{}
	for _, mount := range mounts {
		if name := filepath.Base(mount.Mountpoint); strings.HasPrefix(name, idPrefix) {
			ids[name] = true
		}
	}
	return ids, nil
}

func (s *Service) tidySoon() {
	select {
	case s.nudge <- struct{}{}:
	default:
	}
}

// tidy unmounts the volumes that nothing uses. It sleeps while none is mounted.
func (s *Service) tidy(ctx context.Context) {
	for {
		var again <-chan time.Time
		mounted, err := s.unmountIdle(ctx, false)
		if err != nil {
			s.Log.Warn("cannot unmount a volume", "error", err)
		}
		if mounted {
			again = time.After(linger)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.nudge:
		case <-again:
		}
	}
}

func (s *Service) allTrees() []*tree {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.trees))
}

// unmountIdle reports whether any volume is still mounted.
func (s *Service) unmountIdle(ctx context.Context, closing bool) (mounted bool, err error) {
	attached, err := s.attached()
	if err != nil {
		return true, err
	}
	for _, t := range s.allTrees() {
		t.mu.Lock()
		if !closing {
			s.noteProblem(ctx, t)
		}
		if t.image != nil && !attached[t.volume.ID] && (closing || time.Since(t.lastUsed) > linger && !t.status().Unsent) {
			err = errors.Join(err, s.unmountIfUnused(t, closing))
		}
		mounted = mounted || t.image != nil
		t.mu.Unlock()
	}
	return mounted, err
}

func (s *Service) unmountIfUnused(t *tree, closing bool) error {
	s.mu.Lock()
	retained := s.refs[t.volume.ID] > 0
	s.mu.Unlock()
	// Attach releases a volume only once its mount is there, so the mounts must be read after the count.
	attached, err := s.attached()
	if err != nil || retained && !closing || attached[t.volume.ID] {
		return err
	}
	if t.status().Unsent {
		s.Log.Warn("a volume stays mounted, since it holds files that have not reached its bucket", "volume", t.volume.ID)
		return nil
	}
	if err := t.unmount(); err != nil || t.volume.S3 == "" {
		return err
	}
	// The cache is empty, and would stay here for ever if another worker deleted the volume.
	return s.Disks.Remove(t.volume.ID)
}

// Close unmounts the volumes that no guest has, after waiting a while for their uploads.
func (s *Service) Close() error {
	s.stop()
	s.running.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), uploadTimeout)
	defer cancel()
	_ = s.AwaitAllUploads(ctx) // A volume with files left stays mounted, and goes on trying.
	_, err := s.unmountIdle(ctx, true)
	return err
}

// ensureCache makes the disk of a volume in S3, which this host may never have mounted.
func (s *Service) ensureCache(ctx context.Context, v store.Volume) error {
	if _, err := os.Stat(s.Disks.Path(v.ID)); v.S3 == "" || !errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return s.Disks.Create(ctx, v.ID, min(v.SizeBytes+v.SizeBytes/8+cacheMargin, disk.MaxSize))
}

// treesOf returns the trees of those mounts whose volumes this host has used.
func (s *Service) treesOf(mounts []sandbox.Mount) []*tree {
	return slices.DeleteFunc(s.allTrees(), func(t *tree) bool {
		return !slices.ContainsFunc(mounts, func(mount sandbox.Mount) bool { return mount.VolumeID == t.volume.ID })
	})
}
