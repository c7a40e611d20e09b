package volume

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// inArchive stands for the S3 address of a volume that a cluster keeps beside its archive.
	inArchive = "archive"
	// abandonedAfter is far longer than any worker leaves a volume unready.
	abandonedAfter = 2 * purgeLimit
	purgeLimit     = 10 * time.Minute
)

// address is where a volume's objects are. It is empty for a local one.
func (s *Service) address(v store.Volume) string {
	archive, err := url.Parse(s.Archive)
	if v.S3 != inArchive || err != nil {
		return v.S3
	}
	query := archive.Query()
	query.Del("credentials") // rclone looks for a role by itself.
	archive = archive.JoinPath("volumes", v.ID)
	archive.RawQuery = query.Encode()
	return archive.String()
}

// ensureCache makes the disk of a volume in S3, which this host may never have mounted.
func (s *Service) ensureCache(ctx context.Context, v store.Volume) error {
	if _, err := os.Stat(s.Disks.Path(v.ID)); v.S3 == "" || !errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return s.Disks.Create(ctx, v.ID, v.SizeBytes)
}

// treesOf returns those of the volumes that this host has used.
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

// purge deletes the objects of a volume, if the bucket is Torpor's own.
func (s *Service) purge(ctx context.Context, v store.Volume) error {
	if v.S3 != inArchive {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, purgeLimit)
	defer cancel()
	if err := runRclone(ctx, s.address(v), "delete"); err != nil {
		return sandbox.Errorf(sandbox.Unavailable, "the files of volume %s could not be deleted yet, and will be later: %v", v.Name, err)
	}
	return nil
}

// removeAbandoned finishes, until ctx ends, the creates and deletes that any worker left half done.
func (s *Service) removeAbandoned(ctx context.Context) {
	for before := map[string]bool{}; wait.For(ctx, abandonedAfter); {
		seen := map[string]bool{}
		if s.Leads() {
			err := s.removeUnready(ctx, func(v store.Volume) bool {
				seen[v.ID] = true
				return before[v.ID]
			})
			if err != nil && ctx.Err() == nil {
				s.Log.Warn("cannot find unfinished volumes", "error", err)
			}
		}
		before = seen
	}
}

// recheckUsers undoes the withdrawal of a volume that a sandbox on another worker has just mounted.
func (s *Service) recheckUsers(ctx context.Context, v store.Volume) error {
	if !s.Store.Shared() {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	refusal := s.refuseIfMounted(ctx, v)
	if refusal == nil {
		return nil
	}
	if err := s.Store.SetVolumeReady(ctx, v.ID, true); err != nil {
		return fmt.Errorf("%w; and it could not be put back: %w", refusal, err)
	}
	return refusal
}
