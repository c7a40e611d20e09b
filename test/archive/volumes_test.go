package archive

import (
	"slices"
	"testing"

	"torpor/test/harness"
)

func TestAVolumeInUseIsCopiedAndThenCollected(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	s := start(t, b.options("--archive-every", "2s", "--archive-collect-every", "1s"))
	s.CLI(t, "volume", "create", "data", "--size", "64M")
	key := "local-volumes/" + s.List(t, "volume", "ls")[0].String("id")
	harness.Until(t, "the new volume is copied", func() bool { return b.has(t, key) })
	empty := len(b.manifest(t, key).Disk.keys())

	id := s.CLI(t, "create", "--template", "tiny", "--disk", "64M", "--volume", "data:/data")
	s.Exec(t, id, "head -c 6000000 /dev/urandom >/data/file")
	harness.Until(t, "the file is copied", func() bool { return len(b.manifest(t, key).Disk.keys()) >= empty+5 })
	stored := func(chunks []string) int {
		all := b.list(t, "chunks")
		return len(slices.DeleteFunc(slices.Clone(chunks), func(key string) bool { return all[key] == 0 }))
	}

	// Once the sandbox's chunks are gone, a collection has passed over the volume's.
	s.CLI(t, "archive", "sync")
	unused := b.manifest(t, "sandboxes/"+id).Disk.keys()
	s.CLI(t, "rm", id)
	harness.Until(t, "the sandbox is collected", func() bool { return stored(unused) < len(unused) })
	var chunks []string
	harness.Until(t, "the volume's copy is whole", func() bool {
		chunks = b.manifest(t, key).Disk.keys()
		return stored(chunks) == len(chunks)
	})

	s.CLI(t, "volume", "rm", "data")
	harness.Until(t, "the volume is collected", func() bool { return !b.has(t, key) && stored(chunks) == 0 })
}

func TestAServerWithOnlyVolumesCannotTakeItsArchiveBack(t *testing.T) {
	t.Parallel()
	options := newBucket(t).options()
	first := harness.StartWith(t, options)
	first.CLI(t, "volume", "create", "data", "--size", "16M")
	first.Stop(t)
	harness.StartWith(t, options).Stop(t)
	refusesToStart(t, first, "took over this archive")
}
