package volume

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/host/bucketfs"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// inArchive stands for the S3 address of a volume that a cluster keeps beside its archive.
	inArchive = "archive"
	// abandonedAfter is far longer than any worker leaves a volume unready.
	abandonedAfter = 2 * purgeTimeout
	purgeTimeout   = 10 * time.Minute
	probeTimeout   = 30 * time.Second
)

// address returns the S3 address of a volume's objects. It is empty for a local volume.
func (s *Service) address(v store.Volume) string {
	archive, err := url.Parse(s.Archive)
	if v.S3 != inArchive || err != nil {
		return v.S3
	}
	return archive.JoinPath("volumes", v.ID).String()
}

// purge deletes the objects of a volume, if the bucket is Torpor's own.
func (s *Service) purge(ctx context.Context, v store.Volume) error {
	if v.S3 != inArchive {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, purgeTimeout)
	defer cancel()
	if err := onBucket(ctx, s.address(v), (*bucketfs.Bucket).Purge); err != nil {
		return sandbox.Errorf(sandbox.Unavailable, "the files of volume %s could not be deleted yet, and will be later: %v", v.Name, err)
	}
	return nil
}

func onBucket(ctx context.Context, address string, action func(*bucketfs.Bucket, context.Context) error) error {
	bucket, err := bucketfs.Open(address)
	if err != nil {
		return err
	}
	defer bucket.Close()
	return action(bucket, ctx)
}

func probeBucket(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := onBucket(ctx, address, (*bucketfs.Bucket).Probe)
	if err != nil && sandbox.KindOf(err) == sandbox.Internal {
		return sandbox.Errorf(sandbox.Invalid,
			"%s: %v; check the address and the AWS_ variables of the server, or add access=read to the address of a bucket that is only read", address, err)
	}
	return err
}

// mode is all that differs between the volumes of one machine and those of a cluster. Open chooses it.
type mode interface {
	// defaultS3 is the address of a new volume that asks for none.
	defaultS3() string
	// cleanUp removes the volumes that were left half made or half deleted. It may go on until background ends.
	cleanUp(ctx, background context.Context) error
	// afterWithdraw may refuse a delete, after the volume has been hidden.
	afterWithdraw(ctx context.Context, v store.Volume) error
}

// solo is the mode of one machine, which is the only user of its volumes.
type solo struct{ *Service }

func (solo) defaultS3() string                                 { return "" }
func (solo) afterWithdraw(context.Context, store.Volume) error { return nil }

func (s solo) cleanUp(ctx, _ context.Context) error {
	return s.removeUnready(ctx, func(store.Volume) bool { return true })
}

// clustered is the mode of a worker. Every volume is in S3, where other workers may change or delete it.
type clustered struct{ *Service }

func (clustered) defaultS3() string { return inArchive }

// cleanUp removes only the volumes that stay unready for long, since another worker may be at work on the rest.
func (s clustered) cleanUp(_, background context.Context) error {
	s.running.Go(func() { s.removeAbandoned(background) })
	return nil
}

func (s clustered) removeAbandoned(ctx context.Context) {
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

// afterWithdraw undoes the withdrawal of a volume that a sandbox on another worker has just mounted.
func (s clustered) afterWithdraw(ctx context.Context, v store.Volume) error {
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
