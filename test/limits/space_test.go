package limits

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"torpor/test/harness"
	"torpor/test/isolate"
)

// smallHost is a server whose data directory is a small file system, with none of it set aside for root.
type smallHost struct {
	*harness.Server
	filler string
}

func must(t *testing.T, program string, args ...string) {
	t.Helper()
	if result := harness.Run(exec.Command(program, args...)); result.Code != 0 {
		t.Fatalf("%s: %v", program, result)
	}
}

func startSmallHost(t *testing.T) smallHost {
	t.Helper()
	top := t.TempDir()
	image, data := filepath.Join(top, "volume"), filepath.Join(top, "data")
	must(t, "mke2fs", "-q", "-t", "ext4", "-m", "0", "-E", "lazy_itable_init=1,lazy_journal_init=1", image, "2500M")
	must(t, "mkdir", data)
	must(t, "mount", "-o", "loop,noinit_itable", image, data)
	t.Cleanup(func() {
		if err := isolate.Release(top); err != nil {
			t.Error(err)
		}
	})
	must(t, "rmdir", filepath.Join(data, "lost+found"))
	return smallHost{harness.StartWith(t, harness.Options{Data: data}), filepath.Join(data, "filler")}
}

func (h smallHost) free(t *testing.T) int {
	t.Helper()
	var stat unix.Statfs_t
	if err := unix.Statfs(h.Data, &stat); err != nil {
		t.Fatal(err)
	}
	return int(stat.Bavail) * int(stat.Bsize)
}

// leave plays another program, which takes all of the disk but so many bytes.
func (h smallHost) leave(t *testing.T, bytes int) {
	t.Helper()
	must(t, "fallocate", "--length", fmt.Sprint(h.free(t)-bytes), h.filler)
}

func (h smallHost) makeRoom(t *testing.T) {
	t.Helper()
	if err := os.Remove(h.filler); err != nil {
		t.Fatal(err)
	}
}

// wantSoundDisks checks every image with e2fsck. No sandbox may be awake.
func (h smallHost) wantSoundDisks(t *testing.T) {
	t.Helper()
	h.WaitNoGuests(t)
	images, _ := filepath.Glob(filepath.Join(h.Data, "disks", "*.ext4"))
	mounted := h.Held().Loops // These are the pool's.
	images = slices.DeleteFunc(images, func(image string) bool { return slices.Contains(mounted, image) })
	if len(images) == 0 {
		t.Fatal("found no disk image")
	}
	for _, image := range images {
		must(t, "e2fsck", "-fn", image)
	}
}

func (h smallHost) waitPausedForSpace(t *testing.T, id string) {
	t.Helper()
	h.WaitState(t, id, "paused")
	if event := h.WaitEvent(t, id, "pause"); event.String("cause") != "pressure" || !strings.Contains(event.String("detail"), "disk") {
		t.Fatalf("the writer has %v", event)
	}
}

// writeBig writes 700 MiB. At full speed it would cross a small host's reserve in under a second, and so test how
// promptly a crowded machine runs the server. So it is paced until it is well into the reserve, unless the test is long.
func writeBig() string {
	pacedUntil := 500
	if os.Getenv("TORPOR_TEST_LONG") != "" {
		pacedUntil = 0
	}
	return fmt.Sprintf(`nohup python3 -c '
import time
with open("big", "wb") as file:
    for i in range(700):
        file.write(bytes([i %% 251]) * (1 << 20))
        if 200 < i < %d: time.sleep(0.02)
open("done", "w")
' >writer.log 2>&1 &`, pacedUntil)
}

const verifyBig = `python3 -c '
with open("big", "rb") as file:
    print(sum(file.read(1 << 20) == bytes([i % 251]) * (1 << 20) for i in range(700)))
'`

func TestAWriterIsPausedBeforeTheHostFills(t *testing.T) {
	t.Parallel()
	h := startSmallHost(t)
	writer := h.Create(t, "--auto-pause", "never", "--hibernate-after", "never")
	reader := h.Create(t, "--auto-pause", "never")
	intact := hold(t, h.Server, writer, 200)
	h.Exec(t, reader, "echo kept >notes")
	h.leave(t, 550*mib)

	h.Try("exec", writer, "--", writeBig())
	h.waitPausedForSpace(t, writer)
	must(t, "sync", "--file-system", h.Data)
	for _, args := range [][]string{{"create"}, {"hibernate", writer}, {"snapshot", "create", writer}, {"exec", writer, "--", "true"}} {
		h.Fails(t, "disk is nearly full", args...)
	}
	if sandbox := h.Inspect(t, writer); sandbox.String("state") != "paused" || !strings.Contains(sandbox.String("problem"), "nearly full") {
		t.Errorf("a sandbox that cannot be saved should stay paused and say why: %v", sandbox)
	}
	if got := h.Exec(t, reader, "cat notes"); got != "kept" {
		t.Errorf("a sandbox that does not write should go on, and has %q", got)
	}

	// The pause must last through a crash of the server, and end by itself.
	h.Kill(t)
	h.Start(t)
	h.WaitState(t, writer, "paused")
	h.makeRoom(t)
	h.WaitState(t, writer, "running")
	if got := h.Exec(t, writer, "while pgrep -f 'file[.]write' >/dev/null; do sleep 0.1; done; cat writer.log; "+verifyBig); got != "700" {
		t.Errorf("of 700 MiB, these are right: %s", got)
	}
	intact()
	h.CLI(t, "hibernate", writer)
	h.CLI(t, "hibernate", reader)
	h.wantSoundDisks(t)
}

func TestAUserCanFreeAFullHostFromInside(t *testing.T) {
	t.Parallel()
	h := startSmallHost(t)
	id := h.Create(t, "--auto-pause", "never")
	h.leave(t, 550*mib)
	h.Try("exec", id, "--", "echo kept >notes; "+writeBig())
	h.waitPausedForSpace(t, id)
	h.Fails(t, "torpor reboot", "exec", id, "--", "rm big")
	h.CLI(t, "reboot", id)
	if got := h.Exec(t, id, "rm big && cat notes"); got != "kept" {
		t.Errorf("notes = %q", got)
	}
	harness.Until(t, "the space is back", func() bool { return h.free(t) > 450*mib })
	h.Create(t)
}

func TestAHostFilledByAnotherProgram(t *testing.T) {
	t.Parallel()
	h := startSmallHost(t)
	id := h.Create(t, "--auto-pause", "never")
	h.Exec(t, id, "echo kept >notes")
	survived := startWitness(t, h.Server, id)
	h.leave(t, 40*mib)
	h.waitPausedForSpace(t, id)
	h.Fails(t, "disk is nearly full", "resume", id)
	h.makeRoom(t)
	h.WaitState(t, id, "running")
	survived()

	// A shutdown that cannot save its memory keeps its files, and says so.
	h.leave(t, 40*mib)
	h.Stop(t)
	h.makeRoom(t)
	h.Start(t)
	if !slices.ContainsFunc(h.Events(t, id), func(event harness.Object) bool {
		return event.String("type") == "memory-lost" && strings.Contains(event.String("detail"), "nearly full")
	}) {
		t.Errorf("no event tells of the lost memory: %v", h.Events(t, id))
	}
	h.wantSoundDisks(t)
	if got := h.Exec(t, id, "cat notes"); got != "kept" {
		t.Errorf("notes = %q", got)
	}
}
