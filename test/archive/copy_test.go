package archive

import (
	"slices"
	"testing"

	"torpor/test/harness"
)

func (b bucket) chunkBytes(t *testing.T) (total int64) {
	for _, size := range b.list(t, "chunks") {
		total += size
	}
	return total
}

func TestASecondCopySendsOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	s := start(t, b.options())
	w := newWork(t, s)
	archive(t, s, w)
	empty := b.chunkBytes(t)

	s.Exec(t, w.id, "head -c 33554432 /dev/urandom >/tmp/large; head -c 33554432 /dev/urandom >/dev/shm/large")
	archive(t, s, w)
	full := b.chunkBytes(t)
	w.files = s.Exec(t, w.id, changeFiles)
	archive(t, s, w)
	changed := b.chunkBytes(t)
	s.CLI(t, "snapshot", "create", w.id)
	s.CLI(t, "archive", "sync")
	withSnapshot := b.chunkBytes(t)

	first, second := full-empty, changed-full
	t.Logf("the first copy added %d bytes, and the second %d", first, second)
	if first < 64<<20 || second < 1500000 || second > first/3 {
		t.Errorf("the first copy added %d bytes, and the second %d", first, second)
	}
	if withSnapshot != changed || len(b.list(t, "snapshots")) != 1 {
		t.Errorf("a snapshot of the same state added %d bytes", withSnapshot-changed)
	}
}

func TestAwakeSandboxesAreCopiedAndLeftAsTheyAre(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	first := start(t, b.options("--archive-every", "1s"))
	running, paused := newWork(t, first, "--auto-pause", "never"), newWork(t, first)
	first.CLI(t, "pause", paused.id)
	// The second copy from now began after the last write.
	waitCopies := func(id string, count int) {
		for range count {
			last := first.Inspect(t, id).Time("archivedAt")
			harness.Until(t, "it is copied again", func() bool { return first.Inspect(t, id).Time("archivedAt").After(last) })
		}
	}
	waitCopies(paused.id, 3) // The first to find nothing changed is the one after that.
	events := len(first.Events(t, paused.id))
	running.files = first.Exec(t, running.id, changeFiles)
	waitCopies(running.id, 2)
	waitCopies(paused.id, 1)
	if since := first.Events(t, paused.id)[events:]; len(since) > 0 {
		t.Errorf("a paused sandbox whose files had not changed was disturbed: %v", since)
	}
	expect(t, "state", first.Inspect(t, paused.id).String("state"), "paused")
	running.check(t, first)
	paused.files = first.Exec(t, paused.id, changeFiles)
	first.CLI(t, "pause", paused.id)
	waitCopies(paused.id, 2)
	destroy(t, first)

	second := harness.StartWith(t, b.options())
	running.withoutMemory().check(t, second)
	paused.withoutMemory().check(t, second)
}

func TestCollectionTakesOnlyWhatNothingNames(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	s := start(t, b.options("--archive-collect-every", "1s", evictAll))
	b.put(t, "notes/of-the-operator", []byte("not Torpor's"))
	parent := newWork(t, s)
	child := parent.as(s.CLI(t, "fork", parent.id))
	s.Exec(t, parent.id, "head -c 3000000 /dev/urandom >/tmp/own")
	archive(t, s, parent, child)
	waitEvicted(t, s, child.id)
	childKey := "sandboxes/" + child.id
	shared := b.manifest(t, childKey).Disk.keys()
	own := slices.DeleteFunc(b.manifest(t, "sandboxes/"+parent.id).Disk.keys(), func(key string) bool { return slices.Contains(shared, key) })
	remaining := func() (count int) {
		chunks := b.list(t, "chunks")
		for _, key := range own {
			if _, found := chunks[key]; found {
				count++
			}
		}
		return count
	}

	// An unreadable manifest might name any chunk.
	sound, _ := b.spoil(t, childKey)
	waitProblem(t, s, "collect: the archive is damaged: "+childKey)
	s.CLI(t, "rm", parent.id)
	if got := remaining(); got != len(own) || got == 0 {
		t.Errorf("%d of the parent's own %d chunks remain", got, len(own))
	}
	b.put(t, childKey, sound)
	harness.Until(t, "the parent's own chunks are gone", func() bool { return remaining() == 0 })
	child.check(t, s)

	s.CLI(t, "rm", child.id)
	s.CLI(t, "template", "rm", "tiny")
	for _, folder := range []string{"sandboxes", "snapshots", "ran", "layers", "engines", "agents", "chunks"} {
		harness.Until(t, folder+"/ is empty", func() bool { return len(b.list(t, folder)) == 0 })
	}
	if !b.has(t, "notes/of-the-operator") {
		t.Error("an object outside Torpor's folders was deleted")
	}
}
