package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"torpor/test/harness"
)

// compactionPoint is passed in the background, and only by a guest that has changed much. So it has a test of its own.
const compactionPoint = "base.compacted"

func TestFaultsWhileMemoryIsCopiedAheadOrCompacted(t *testing.T) {
	t.Parallel()
	r := newKernelRig(t)
	// This much change is copied ahead, and leaves the pack of the whole file worth compacting.
	change := func(mib int) string {
		return r.Exec(t, r.id, fmt.Sprintf("dd if=/dev/urandom of=/dev/shm/held bs=1M count=%d conv=notrunc status=none; cksum </dev/shm/held", mib))
	}
	wantHeld := func(snapshot, sum string) {
		t.Helper()
		child := r.CLI(t, "create", "--snapshot", snapshot)
		r.WantOutput(t, child, "cksum </dev/shm/held", sum)
		r.CLI(t, "rm", child)
	}
	change(72)
	writeFile(t, filepath.Join(r.orders, "save.copied-ahead"), "kill")
	r.Try("snapshot", "create", r.id)
	r.WaitExit(t)
	r.Start(t)
	r.CLI(t, "snapshot", "create", r.id)

	sum := change(52)
	writeFile(t, filepath.Join(r.orders, compactionPoint), "kill")
	writeFile(t, filepath.Join(r.orders, "trace"), "")
	r.Try("snapshot", "create", r.id)
	r.WaitExit(t)
	r.Start(t)

	// The next server builds on the same base, and compacts it.
	second := r.CLI(t, "snapshot", "create", r.id)
	harness.Until(t, "the base no longer has the first pack", func() bool {
		trace, _ := os.ReadFile(filepath.Join(r.orders, "trace"))
		packs, _ := filepath.Glob(filepath.Join(r.Data, "bases/*/pack-*"))
		return strings.Count(string(trace), compactionPoint) == 2 && !slices.ContainsFunc(packs, func(pack string) bool {
			info, err := os.Stat(pack)
			return err != nil || info.Size() > 72<<20
		})
	})
	r.CLI(t, "hibernate", r.id)
	r.WantOutput(t, r.id, "cksum </dev/shm/held", sum)
	wantHeld(second, sum)
}
