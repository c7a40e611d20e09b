package faults

import (
	"bytes"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"torpor/test/harness"
)

// The damage is done after the server has had its look at the image, so only the engine can find it.
func TestNoPageReachesAGuestUnchecked(t *testing.T) {
	t.Parallel()
	r := newKernelRig(t)
	wakeDamaged := func(damage func(pages []byte) []byte) harness.Result {
		r.CLI(t, "hibernate", r.id)
		return <-r.wakeWith(t, "start.launch", func() {
			packs, _ := filepath.Glob(filepath.Join(filepath.Dir(only(t, r.Data, "memory/*/pages.index")), "pack-*"))
			for _, pack := range packs {
				harness.Rewrite(t, pack, damage)
			}
		})
	}
	wantLosses := func(count int) {
		t.Helper()
		harness.Until(t, "the loss is reported", func() bool { return len(r.EventsOfType(t, r.id, "memory-lost")) == count })
		want := regexp.MustCompile(`the memory image is damaged: pack-\w+\.img does not match its checksum`)
		if detail := r.EventsOfType(t, r.id, "memory-lost")[count-1].String("detail"); !want.MatchString(detail) {
			t.Errorf("the event says %q", detail)
		}
	}

	// A program copies what it has in memory to the disk, again and again.
	r.Exec(t, r.id, `yes sound-page | head -c 1M > /dev/shm/held
		while sleep 0.1; do sort -u /dev/shm/held >> copied || echo failed >> copied; done >/dev/null 2>&1 &
		until [ -s copied ]; do sleep 0.1; done`)
	wakeDamaged(func(pages []byte) []byte {
		return bytes.ReplaceAll(pages, []byte("sound-page\nsound-page"), []byte("sound-page\nwrong-page"))
	})
	r.Try("exec", r.id, "--", "sort -u /dev/shm/held >> copied")
	r.WantOutput(t, r.id, "grep -c 'wrong\\|failed' copied; ls /dev/shm", "0")
	wantLosses(1)

	// With every page damaged the restore itself fails, and the request is served by a boot.
	if result := wakeDamaged(func(pages []byte) []byte { return bytes.Repeat([]byte{1}, len(pages)) }); result.Code != 0 && strings.Contains(result.Stderr, "torpor:") {
		t.Errorf("the request failed: %v", result)
	}
	wantLosses(2)
}
