package archive

import (
	"bytes"
	"path"
	"slices"
	"testing"

	"torpor/test/harness"
)

// ownChunk returns a chunk of a file that the file of another sandbox does not share.
func ownChunk(t *testing.T, file, other storedFile) string {
	t.Helper()
	own := slices.DeleteFunc(file.keys(), func(key string) bool { return slices.Contains(other.keys(), key) })
	if len(own) == 0 {
		t.Fatal("the two files are the same")
	}
	return own[len(own)/2]
}

func TestDamageIsReportedAndKept(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	s := start(t, b.options())
	w, other := newWork(t, s), newWork(t, s)
	archive(t, s, w, other)
	key, otherKey := "sandboxes/"+w.id, "sandboxes/"+other.id
	diskChunk := func() string { return ownChunk(t, b.manifest(t, key).Disk, b.manifest(t, otherKey).Disk) }
	wantKept := func(t *testing.T, key string, spoilt []byte) {
		t.Helper()
		if !bytes.Equal(b.get(t, key), spoilt) {
			t.Errorf("%s does not hold the damaged bytes", key)
		}
	}

	t.Run("a damaged copy is repaired before the files here are given up", func(t *testing.T) {
		chunk := diskChunk()
		_, spoilt := b.spoil(t, chunk)
		s.Flags = append(s.Flags, evictAll)
		s.Restart(t)
		waitEvent(t, s, w.id, chunk+" does not match its checksum")
		waitEvicted(t, s, w.id)
		wantKept(t, "damaged/"+path.Base(chunk), spoilt)
		w.check(t, s)
	})
	s.CLI(t, "hibernate", w.id)
	waitEvicted(t, s, w.id)
	waitEvicted(t, s, other.id)

	t.Run("a damaged disk is not replaced by an empty one", func(t *testing.T) {
		for _, object := range []string{diskChunk(), key} {
			sound, spoilt := b.spoil(t, object)
			s.Fails(t, "the archive is damaged: "+object, "exec", w.id, "--", "true")
			s.Fails(t, "the archive is damaged: "+object, "reboot", w.id)
			if sb := s.Inspect(t, w.id); !sb.Bool("evicted") || sb.String("problem") == "" {
				t.Errorf("inspect = %v", sb)
			}
			s.Try("archive", "sync")
			wantKept(t, object, spoilt)
			waitLocalFiles(t, s, 2, 0)
			b.put(t, object, sound)
		}
		expect(t, "files", s.Exec(t, w.id, "md5sum </tmp/work"), w.files)
	})
	s.CLI(t, "hibernate", w.id)
	waitEvicted(t, s, w.id)

	t.Run("damaged memory costs only the memory", func(t *testing.T) {
		chunk := ownChunk(t, b.manifest(t, otherKey).Memory["checkpoint.img"], b.manifest(t, key).Memory["checkpoint.img"])
		_, spoilt := b.spoil(t, chunk)
		other.withoutMemory().check(t, s)
		expect(t, "event", waitEvent(t, s, other.id, chunk).String("type"), "memory-lost")
		wantKept(t, "damaged/"+path.Base(chunk), spoilt)
	})

	t.Run("a damaged manifest keeps back no other sandbox, and is read again at the next start", func(t *testing.T) {
		s.Stop(t)
		sound, spoilt := b.spoil(t, key)
		next := harness.StartWith(t, b.options())
		other.withoutMemory().check(t, next)
		next.Fails(t, "no sandbox", "inspect", w.id)
		waitProblem(t, next, "the archive is damaged: "+key)
		next.Stop(t)
		wantKept(t, key, spoilt)
		b.put(t, key, sound)
		next.Start(t)
		expect(t, "files", next.Exec(t, w.id, "md5sum </tmp/work"), w.files)
	})
}
