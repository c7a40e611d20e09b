package archive

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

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
	before := bytesRead(t, s)
	s.CLI(t, "archive", "sync")
	if read := bytesRead(t, s) - before; read > 24<<20 {
		t.Errorf("a copy of 1.5 MB of changes beside 32 MiB read %d bytes", read)
	}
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

// bytesRead is all that a server has read so far, from files and sockets.
func bytesRead(t testing.TB, s *harness.Server) (bytes int64) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", s.PID()))
	must(t, err)
	_, err = fmt.Sscanf(string(text), "rchar: %d", &bytes)
	must(t, err)
	return bytes
}

func TestAwakeSandboxesAreCopiedAndLeftAsTheyAre(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	first := start(t, b.defaults("--archive-every", "1s"))
	// An automatic pause during the set-up would be copied too, and its event taken for that of the pause below.
	awake := func() work { return newWork(t, first, "--auto-pause", "never") }
	running, paused, woken := awake(), awake(), awake()
	for _, w := range []work{paused, woken} {
		first.CLI(t, "pause", w.id)
		waitEvent(t, first, w.id, "copied files and memory")
	}
	atRest := first.WantState(t, paused.id, "paused").Time("archivedAt")
	woken.check(t, first)
	for _, w := range []*work{&running, &woken} {
		w.files = first.Exec(t, w.id, changeFiles)
		// Any copy from now on has that write, and the next gives a reason for one.
		written := time.Now()
		first.Exec(t, w.id, "date >/tmp/later")
		harness.Until(t, "it is copied again", func() bool { return first.Inspect(t, w.id).Time("archivedAt").After(written) })
	}
	if at := first.WantState(t, paused.id, "paused").Time("archivedAt"); !at.Equal(atRest) {
		t.Errorf("a paused sandbox was copied at %v, and again at %v", atRest, at)
	}
	running.check(t, first)
	born := first.CLI(t, "create", "--template", "tiny", "--disk", "64M")
	copiedAtCreate := !first.Inspect(t, born).Time("archivedAt").IsZero()
	destroy(t, first)

	second := harness.StartWith(t, b.options())
	running.withoutMemory().check(t, second)
	woken.withoutMemory().check(t, second)
	paused.check(t, second)
	if copiedAtCreate { // A create waits only so long for a slow archive.
		second.WantOutput(t, born, "echo alive", "alive")
	}
}

func TestMemoryThatHasRunOnFromItsPauseIsNotRestored(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	first := start(t, b.options())
	w := newWork(t, first)
	first.CLI(t, "pause", w.id)
	first.CLI(t, "archive", "sync")
	waitEvent(t, first, w.id, "copied files and memory")
	w.check(t, first)
	harness.Until(t, "the archive is told of the wake", func() bool { return b.has(t, "ran/"+w.id) })
	destroy(t, first)
	w.withoutMemory().check(t, harness.StartWith(t, b.options()))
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
