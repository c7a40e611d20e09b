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
	"time"

	"github.com/moby/sys/mountinfo"

	"torpor/internal/host/disk"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// linger is how long an unused volume stays mounted, so that a run of requests mounts it once.
	linger = 2 * time.Second
	// uploadTimeout is how long a delete or a shutdown waits for a bucket.
	uploadTimeout = 30 * time.Second
)

// tree is a volume's files on the host, whether or not they are mounted now.
type tree struct {
	volume       store.Volume
	dir, address string

	// mu is taken before Service.mu.
	mu                  sync.Mutex
	image               *disk.Mount // nil when not mounted
	mountedAt, lastUsed time.Time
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

func (t *tree) bucket() rclone {
	return rclone{address: t.address, dir: t.dir, cache: t.image.Path(), cacheBytes: t.volume.SizeBytes}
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
	if t.bucket().mounted() {
		return t.bucket().mountPoint(), nil
	}
	if err := s.mode.beforeUploads(ctx, t); err != nil {
		return "", err
	}
	defer func() { t.mountedAt = time.Now() }()
	return t.bucket().mountPoint(), t.bucket().mount(ctx)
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

// forgetListings shows a sandbox that has just moved here what it wrote on its last worker.
func (t *tree) forgetListings() {
	t.mu.Lock()
	defer t.mu.Unlock()
	// An rclone that has only just started has no old listings, and would die of the signal.
	if t.image != nil && t.volume.S3 != "" && time.Since(t.mountedAt) > time.Second {
		t.bucket().hangUp()
	}
}

func (t *tree) unmount() error {
	if t.image == nil {
		return nil
	}
	if t.volume.S3 != "" {
		if err := t.bucket().unmount(); err != nil {
			return err
		}
	}
	if err := t.image.Unmount(); err != nil {
		return err
	}
	t.image = nil
	return os.RemoveAll(t.dir)
}

func (t *tree) uploading() bool { return t.image != nil && t.volume.S3 != "" && t.bucket().uploading() }

func (t *tree) awaitUploads(ctx context.Context) bool {
	for deadline := time.Now().Add(uploadTimeout); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(pollInterval) {
		t.mu.Lock()
		uploading := t.uploading()
		t.mu.Unlock()
		if !uploading {
			return true
		}
	}
	return false
}

func (s *Service) finishUploads(ctx context.Context, v store.Volume) error {
	defer s.retain(v.ID)()
	if _, err := s.mount(ctx, v); err == nil && s.treeOf(v).awaitUploads(ctx) {
		return nil
	}
	return sandbox.Errorf(sandbox.Conflict,
		"volume %s may hold files that have not reached its bucket: try again when the bucket is reachable, "+
			"or discard them with `torpor volume rm --force`", v.Name)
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
		_, err = s.mount(ctx, v) // This resumes the uploads that a crash or a shutdown cut short.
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
		mounted, err := s.unmountIdle(false)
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
func (s *Service) unmountIdle(closing bool) (mounted bool, err error) {
	attached, err := s.attached()
	if err != nil {
		return true, err
	}
	for _, t := range s.allTrees() {
		t.mu.Lock()
		if t.image != nil && !attached[t.volume.ID] && (closing || time.Since(t.lastUsed) > linger && !t.uploading()) {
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
	unfinished := t.uploading()
	if err := t.unmount(); err != nil {
		return err
	}
	if !unfinished {
		return s.mode.afterUnmount(t)
	}
	s.Log.Warn("a volume's uploads will go on at the next start", "volume", t.volume.ID)
	return os.Mkdir(t.dir, 0o700) // The directory makes adoptTree mount the volume again.
}

// Close unmounts the volumes that no guest has, after waiting a while for their uploads.
func (s *Service) Close() error {
	s.stop()
	s.running.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), uploadTimeout)
	defer cancel()
	_ = s.AwaitAllUploads(ctx) // What is left goes on at the next start.
	_, err := s.unmountIdle(true)
	return err
}

// ensureCache makes the disk of a volume in S3, which this host may never have mounted.
func (s *Service) ensureCache(ctx context.Context, v store.Volume) error {
	if _, err := os.Stat(s.Disks.Path(v.ID)); v.S3 == "" || !errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return s.Disks.Create(ctx, v.ID, v.SizeBytes)
}

// treesOf returns the trees of those mounts whose volumes this host has used.
func (s *Service) treesOf(mounts []sandbox.Mount) []*tree {
	return slices.DeleteFunc(s.allTrees(), func(t *tree) bool {
		return !slices.ContainsFunc(mounts, func(mount sandbox.Mount) bool { return mount.VolumeID == t.volume.ID })
	})
}

// AwaitUploads waits a while for the buckets to have all that was written to the volumes on this host.
func (s *Service) AwaitUploads(ctx context.Context, mounts []sandbox.Mount) error {
	return awaitUploads(ctx, s.treesOf(mounts))
}

// AwaitAllUploads is AwaitUploads for every volume.
func (s *Service) AwaitAllUploads(ctx context.Context) error { return awaitUploads(ctx, s.allTrees()) }

func awaitUploads(ctx context.Context, trees []*tree) error {
	for _, t := range trees {
		if !t.awaitUploads(ctx) {
			return sandbox.Errorf(sandbox.Unavailable, "volume %s holds files that have not reached its bucket", t.volume.Name)
		}
	}
	return nil
}
