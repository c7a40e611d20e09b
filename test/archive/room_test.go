package archive

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"
	_ "modernc.org/sqlite" // the driver

	"torpor/test/harness"
	"torpor/test/isolate"
)

func shell(t *testing.T, script string, args ...string) {
	t.Helper()
	if result := harness.Run(exec.Command("sh", append([]string{"-c", script}, args...)...)); result.Code != 0 {
		t.Fatal(result)
	}
}

// startOnSmallDisk gives a server a file system of its own, whose reserve is 256 MiB.
func startOnSmallDisk(t *testing.T, options harness.Options) *harness.Server {
	t.Helper()
	dir := t.TempDir()
	options.Data = filepath.Join(dir, "data")
	shell(t, `truncate -s 1200M "$0.xfs" && mkfs.xfs -q "$0.xfs" && mkdir "$0" && mount -o loop "$0.xfs" "$0"`, options.Data)
	t.Cleanup(func() { must(t, isolate.Release(dir)) })
	return start(t, options)
}

// leaveFree plays another program, whose file takes all but so much of the server's disk.
func leaveFree(t *testing.T, s *harness.Server, name string, mebibytes int) {
	t.Helper()
	shell(t, `fallocate -l "$(($(df --output=avail -BM "$0" | tr -dc 0-9) - $2))M" "$0/$1"`, s.Data, name, fmt.Sprint(mebibytes))
}

// fill writes a file that is large on the host and small in the archive.
func fill(t *testing.T, s *harness.Server, w work, path string, mebibytes int) {
	t.Helper()
	s.Exec(t, w.id, fmt.Sprintf(`head -c 1048576 /dev/urandom >/tmp/piece; for i in $(seq %d); do cat /tmp/piece; done >%s`, mebibytes, path))
}

func TestARollbackThatMustFetchEvictsOthers(t *testing.T) {
	t.Parallel()
	s := startOnSmallDisk(t, newBucket(t).options("--archive-evict-below=260MiB"))
	source := newWork(t, s)
	fill(t, s, source, "/tmp/large", 100)
	snapshot := s.CLI(t, "snapshot", "create", source.id, "--files-only")
	s.CLI(t, "rm", source.id)
	// The sandbox that rolls back is the first that eviction would choose after the snapshot.
	asking, other := newWork(t, s), newWork(t, s)
	archive(t, s, asking)
	fill(t, s, other, "/tmp/large", 150)
	archive(t, s, other)
	leaveFree(t, s, "filler", 220)
	harness.Until(t, "the snapshot is evicted", func() bool { return status(t, s).Number("evicted") > 0 })

	s.CLI(t, "rollback", asking.id, snapshot)
	expect(t, "files", s.Exec(t, asking.id, "md5sum </tmp/work"), source.files)
	if !s.Inspect(t, other.id).Bool("evicted") {
		t.Error("nothing made room for the fetch")
	}
	must(t, os.Remove(filepath.Join(s.Data, "filler")))
}

func TestAStopEvictsToSaveMemory(t *testing.T) {
	t.Parallel()
	s := startOnSmallDisk(t, newBucket(t).options("--archive-evict-below=260MiB"))
	works := []work{newWork(t, s), newWork(t, s), newWork(t, s)}
	for _, w := range works {
		fill(t, s, w, "/dev/shm/large", 100)
	}
	// One image fits, so each of the others must wait for the last to be copied and evicted.
	leaveFree(t, s, "filler", 320)
	s.Stop(t)
	must(t, os.Remove(filepath.Join(s.Data, "filler")))
	s.Start(t)
	for _, w := range works {
		w.check(t, s)
	}
}

func TestEvictionPassesABadRecordAndKeepsTheQuota(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	s := start(t, b.options())
	bad, sound := newWork(t, s), newWork(t, s)
	fill(t, s, sound, "/tmp/large", 30)
	archive(t, s, bad, sound)
	s.CLI(t, "snapshot", "create", sound.id)
	stored := func() float64 { return s.List(t, "quota", "ls")[0].Number("use.storageBytes") }
	// The host frees a few of an image's blocks some time after it is unmounted. An eviction would take away 30 MiB.
	before := stored() - 2<<20
	s.Stop(t)
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	manifest := b.get(t, "sandboxes/"+bad.id)
	b.put(t, "sandboxes/"+bad.id, encoder.EncodeAll([]byte(`{"format": 99}`), nil))
	s.Flags = b.options(evictAll).Flags
	s.Start(t)

	waitProblem(t, s, bad.id)
	harness.Until(t, "the others are evicted", func() bool { return status(t, s).Number("evicted") == 2 })
	b.put(t, "sandboxes/"+bad.id, manifest)
	if after := stored(); after < before {
		t.Errorf("the team stored at least %.0f bytes, and now %.0f", before, after)
	}

	// A snapshot that was evicted before records had sizes gets its size from the archive.
	s.Stop(t)
	db, err := sql.Open("sqlite", filepath.Join(s.Data, "torpor.db"))
	must(t, err)
	_, err = db.ExecContext(t.Context(), `UPDATE snapshots SET record = json_remove(record, '$.saved.diskBytes')`)
	must(t, errors.Join(err, db.Close()))
	s.Start(t)
	harness.Until(t, "the snapshot counts again", func() bool { return stored() >= before })
}
