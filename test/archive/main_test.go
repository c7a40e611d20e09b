// Package archive tests `serve --archive` with real sandboxes and a real S3 server.
package archive

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/minio/minio-go/v7"

	"torpor/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// evictAll makes a server short of space whatever its disk.
const evictAll = "--archive-evict-below=1000TiB"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %q, want %q", what, got, want)
	}
}

// bucket is an archive in S3, seen as its operator would see it.
type bucket struct{ harness.Bucket }

func newBucket(t testing.TB) bucket { return bucket{harness.S3(t)} }

// options copy an awake sandbox only at its creation and at a sync, so that a test knows what the archive has.
func (b bucket) options(flags ...string) harness.Options {
	return b.defaults(append([]string{"--archive-every", "never"}, flags...)...)
}

func (b bucket) defaults(flags ...string) harness.Options {
	return harness.Options{Flags: append([]string{"--archive", b.URL}, flags...), Env: slices.Clone(b.Env)}
}

// list returns the size of each object in a folder, by key.
func (b bucket) list(t *testing.T, folder string) map[string]int64 {
	t.Helper()
	sizes := map[string]int64{}
	for object := range b.Client.ListObjectsIter(t.Context(), b.Name, minio.ListObjectsOptions{Prefix: b.Prefix + folder + "/", Recursive: true}) {
		must(t, object.Err)
		sizes[strings.TrimPrefix(object.Key, b.Prefix)] = object.Size
	}
	return sizes
}

func (b bucket) has(t *testing.T, key string) bool {
	t.Helper()
	_, found := b.list(t, filepath.Dir(key))[key]
	return found
}

func (b bucket) get(t *testing.T, key string) []byte {
	t.Helper()
	object, err := b.Client.GetObject(t.Context(), b.Name, b.Prefix+key, minio.GetObjectOptions{})
	must(t, err)
	defer object.Close()
	data, err := io.ReadAll(object)
	must(t, err)
	return data
}

func (b bucket) put(t *testing.T, key string, data []byte) {
	t.Helper()
	_, err := b.Client.PutObject(t.Context(), b.Name, b.Prefix+key, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
	must(t, err)
}

// spoil flips one bit of an object, and returns it as it was and as it is.
func (b bucket) spoil(t *testing.T, key string) (sound, spoilt []byte) {
	t.Helper()
	sound = b.get(t, key)
	decoder, err := zstd.NewReader(nil)
	must(t, err)
	defer decoder.Close()
	plain, err := decoder.DecodeAll(sound, nil)
	must(t, err)
	// Some bits change nothing, such as those that say from where in a run of zeros to copy.
	for i := len(sound) / 2; ; i++ {
		spoilt = slices.Clone(sound)
		spoilt[i] ^= 1
		if got, err := decoder.DecodeAll(spoilt, nil); err != nil || !bytes.Equal(got, plain) {
			b.put(t, key, spoilt)
			return sound, spoilt
		}
	}
}

// manifest is read as docs/storage.md describes it, with none of the server's code.
type manifest struct {
	Disk   storedFile
	Memory map[string]storedFile
}

type storedFile struct{ Chunks []struct{ Hash string } }

func (f storedFile) keys() (keys []string) {
	for _, chunk := range f.Chunks {
		keys = append(keys, "chunks/"+chunk.Hash[:2]+"/"+chunk.Hash)
	}
	return keys
}

func (b bucket) manifest(t *testing.T, key string) (m manifest) {
	t.Helper()
	reader, err := zstd.NewReader(bytes.NewReader(b.get(t, key)))
	must(t, err)
	defer reader.Close()
	must(t, json.NewDecoder(reader).Decode(&m))
	return m
}

func buildTemplate(t testing.TB, s *harness.Server, name, dockerfile string, flags ...string) {
	t.Helper()
	dir := t.TempDir()
	busybox, err := os.ReadFile("/bin/busybox")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "busybox"), busybox, 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o644))
	s.CLI(t, append([]string{"template", "build", name, "-f", filepath.Join(dir, "Dockerfile"), dir}, flags...)...)
}

// start gives a server the template "tiny", which spares each test an upload of all of Debian.
func start(t testing.TB, options harness.Options) *harness.Server {
	t.Helper()
	s := harness.StartWith(t, options)
	buildTemplate(t, s, "tiny", `FROM scratch
COPY busybox /bin/sh
RUN ["/bin/sh", "-c", "cp /bin/sh /bin/busybox && /bin/busybox --install -s /bin"]
`)
	return s
}

// work is a sandbox with a random file, and a random word in memory beside a process that holds a
// file of /scratch open.
type work struct{ id, files, memory string }

const (
	beginWork = `echo kept >/scratch/note; sleep 99999 </scratch/note >/dev/null 2>&1 & echo $! >/dev/shm/pid
		head -c 16 /dev/urandom | md5sum | tee /dev/shm/word`
	changeFiles = `head -c 1500000 /dev/urandom >/tmp/work; md5sum </tmp/work`
	readWork    = `md5sum </tmp/work; kill -0 "$(cat /dev/shm/pid)" 2>/dev/null && cat /dev/shm/word || echo lost`
	lost        = "lost"
)

func newWork(t *testing.T, s *harness.Server, flags ...string) work {
	t.Helper()
	id := s.CLI(t, append([]string{"create", "--template", "tiny", "--disk", "512M", "--memory", "512M"}, flags...)...)
	return work{id: id, files: s.Exec(t, id, changeFiles), memory: s.Exec(t, id, beginWork)}
}

// as is the same work in a copy of the sandbox.
func (w work) as(id string) work {
	w.id = id
	return w
}

func (w work) withoutMemory() work {
	w.memory = lost
	return w
}

// check wakes the sandbox. It wants a loss of memory to be reported if, and only if, there is one.
func (w work) check(t *testing.T, s *harness.Server) {
	t.Helper()
	expect(t, "files and memory of "+w.id, s.Exec(t, w.id, readWork), w.files+"\n"+w.memory)
	if reported := !s.Inspect(t, w.id).Time("memoryLostAt").IsZero(); reported != (w.memory == lost) {
		t.Errorf("a loss of memory is reported: %v; events: %v", reported, s.Events(t, w.id))
	}
}

// archive hibernates sandboxes and waits for their copies.
func archive(t *testing.T, s *harness.Server, works ...work) {
	t.Helper()
	for _, w := range works {
		s.CLI(t, "hibernate", w.id)
	}
	s.CLI(t, "archive", "sync")
}

func waitEvicted(t *testing.T, s *harness.Server, id string) {
	t.Helper()
	harness.Until(t, id+" is evicted", func() bool { return s.Inspect(t, id).Bool("evicted") })
}

// waitEvent waits for an event whose detail or error holds a text.
func waitEvent(t *testing.T, s *harness.Server, id, text string) (found harness.Object) {
	t.Helper()
	harness.Eventually(t, func() error {
		events := s.Events(t, id)
		for _, found = range events {
			if strings.Contains(found.String("detail")+found.String("error"), text) {
				return nil
			}
		}
		return fmt.Errorf("no event says %q: %v", text, events)
	})
	return found
}

func status(t *testing.T, s *harness.Server) (status harness.Object) {
	t.Helper()
	s.JSON(t, &status, "archive", "status")
	return status
}

func waitProblem(t *testing.T, s *harness.Server, text string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if problems := fmt.Sprint(status(t, s).Get("problems")); !strings.Contains(problems, text) {
			return fmt.Errorf("no problem says %q: %s", text, problems)
		}
		return nil
	})
}

// waitLocalFiles waits until the data directory has just so many disks and memory images, beside the pool's.
func waitLocalFiles(t *testing.T, s *harness.Server, disks, images int) {
	t.Helper()
	harness.Eventually(t, func() error {
		for pattern, want := range map[string]int{"disks/*.ext4": disks + s.Pool(t).Disks(), "memory/*": images, "downloads/*": 0} {
			if found, _ := filepath.Glob(filepath.Join(s.Data, pattern)); len(found) != want {
				return fmt.Errorf("want %d of %s, found %v", want, pattern, found)
			}
		}
		return nil
	})
}

// destroy is the loss of a machine with its disk.
func destroy(t *testing.T, s *harness.Server) {
	t.Helper()
	s.PowerOff(t)
	must(t, os.RemoveAll(s.Data))
}

func refusesToStart(t *testing.T, s *harness.Server, text string) {
	t.Helper()
	if err := s.TryStart(); err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("want a refusal to start that says %q, got %v", text, err)
	}
}
