package archive

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"torpor/test/harness"
)

func TestEvictedFilesComeBackWhenNeeded(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	s := start(t, b.options(evictAll))
	w := newWork(t, s)
	earlier, snapshot := w, s.CLI(t, "snapshot", "create", w.id)
	w.files = s.Exec(t, w.id, changeFiles)
	evict := func() {
		s.CLI(t, "hibernate", w.id)
		waitEvicted(t, s, w.id)
	}

	evict()
	waitLocalFiles(t, s, 1, 0) // only /scratch
	if got := status(t, s); got.Number("evicted") != 2 || got.Number("waiting") != 0 {
		t.Errorf("status = %v", got)
	}
	s.CLI(t, "update", w.id, "--label", "changed=while-evicted")
	s.CLI(t, "archive", "sync")
	w.check(t, s)
	expect(t, "/scratch", s.Exec(t, w.id, "cat /scratch/note"), "kept")

	// A disk that is only in the archive is fetched to grow, and the larger one is archived in turn.
	evict()
	s.CLI(t, "update", w.id, "--disk", "4GiB")
	waitEvicted(t, s, w.id)
	w.check(t, s)
	expect(t, "the disks in GiB", s.Exec(t, w.id, `df -m / /scratch | awk 'NR > 1 { printf "%.0f\n", $2 / 1024 }'`), "4\n4")

	evict()
	w.as(s.CLI(t, "fork", w.id)).check(t, s)
	earlier.as(s.Create(t, "--snapshot", snapshot)).check(t, s)
	waitEvicted(t, s, w.id)
	s.CLI(t, "rollback", w.id, snapshot)
	earlier.check(t, s)

	evict()
	s.Stop(t)
	s.Flags = newBucket(t).options().Flags
	refusesToStart(t, s, "only in the one that this server used before")
	s.Flags = nil
	s.Start(t)
	s.Fails(t, "the same --archive", "exec", w.id, "--", "true")
	s.Flags = b.options().Flags
	s.Restart(t)
	earlier.check(t, s)
}

func TestAShortDiskEvictsTheOldestAndMakesRoomToFetchIt(t *testing.T) {
	t.Parallel()
	s := startOnSmallDisk(t, newBucket(t).options("--archive-evict-below=300MiB"))
	evicted := func(w work) bool { return s.Inspect(t, w.id).Bool("evicted") }

	oldest, newest := newWork(t, s), newWork(t, s)
	for _, w := range []work{oldest, newest} {
		fill(t, s, w, "/tmp/large", 250)
		archive(t, s, w)
	}
	if evicted(oldest) || evicted(newest) {
		t.Fatal("evicted while there was room")
	}
	leaveFree(t, s, "filler", 200)
	waitEvent(t, s, oldest.id, "evicted")
	waitLocalFiles(t, s, 3, 1)
	// XFS frees a deleted file's blocks in the background.
	harness.Until(t, "the evicted files' space is free", func() bool {
		var disk syscall.Statfs_t
		return syscall.Statfs(s.Data, &disk) == nil && int64(disk.Bavail)*disk.Bsize >= 440<<20
	})
	leaveFree(t, s, "more", 320)
	if evicted(newest) {
		t.Fatal("more was evicted than needed")
	}

	oldest.check(t, s)
	if !evicted(newest) {
		t.Fatal("nothing made room for the fetch")
	}
	s.Fails(t, "disk is nearly full", "exec", newest.id, "--", "true")
	must(t, os.Remove(filepath.Join(s.Data, "filler")))
	must(t, os.Remove(filepath.Join(s.Data, "more")))
	s.CLI(t, "rm", oldest.id)
	harness.Until(t, "there is room to wake it", func() bool { return s.Try("resume", newest.id).Code == 0 })
	newest.check(t, s)
}
