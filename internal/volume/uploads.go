package volume

import (
	"context"
	"fmt"
	"time"

	"torpor/internal/host/bucketfs"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// uploadTimeout is how long a delete or a shutdown waits for a bucket.
const uploadTimeout = 30 * time.Second

// status needs t.mu.
func (t *tree) status() bucketfs.Status {
	if t.image == nil || t.volume.S3 == "" {
		return bucketfs.Status{}
	}
	return t.bucket().Status()
}

// noteProblem tells the sandboxes of a volume, by an event, when its uploads begin to fail. It needs t.mu.
func (s *Service) noteProblem(ctx context.Context, t *tree) {
	problem := t.status().Problem
	if before := t.problem.Swap(&problem); problem == "" || before != nil && *before != "" {
		return
	}
	s.Log.Warn("a volume's upload has failed", "volume", t.volume.ID, "error", problem)
	// This must not hold up the volume while the database is away.
	s.running.Go(func() {
		if err := s.announceProblem(ctx, t.volume, problem); err != nil && ctx.Err() == nil {
			s.Log.Warn("cannot record that a volume's upload has failed", "volume", t.volume.ID, "error", err)
		}
	})
}

func (s *Service) announceProblem(ctx context.Context, v store.Volume, problem string) error {
	users, err := s.Store.VolumeUsers(ctx, v.Team)
	if err != nil {
		return err
	}
	var commit store.Commit
	for _, id := range users[v.ID] {
		sb, found, err := s.Store.Sandbox(ctx, v.Team, id)
		if err != nil {
			return err
		} else if !found {
			continue // The sandbox has just been deleted.
		}
		event := sandbox.NewEvent(ctx, sandbox.EventVolume, sb, sb, sb.Cause, time.Now())
		event.Detail, event.Error = v.Name, fmt.Sprintf("volume %s: %s", v.Name, problem)
		commit.Events = append(commit.Events, event)
	}
	return s.Store.Apply(ctx, commit)
}

func (t *tree) awaitUploads(ctx context.Context) bool {
	for deadline := time.Now().Add(uploadTimeout); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(pollInterval) {
		t.mu.Lock()
		unsent := t.status().Unsent
		t.mu.Unlock()
		if !unsent {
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
