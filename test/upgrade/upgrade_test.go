//go:build upgrade

// Package upgrade shows that this build opens all that an earlier commit stored. `make test-upgrade`
// builds that commit and runs it.
package upgrade

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"torpor/test/harness"
)

var earlier = flag.String("earlier", "", "the path of the earlier commit's torpor")

func TestMain(m *testing.M) { harness.Main(m) }

func archiveIn(dir string) []string { return []string{"--archive", "file://" + dir} }

// startEarlier starts the earlier server, and stores one of everything with it.
func startEarlier(t *testing.T) (s *harness.Server, stored *stock, archive string) {
	t.Helper()
	if *earlier == "" {
		t.Fatal("no earlier build was given: run `make test-upgrade`")
	}
	archive = filepath.Join(t.TempDir(), "archive")
	s = harness.StartWith(t, harness.Options{Binary: *earlier, Flags: archiveIn(archive)})
	return s, newStock(t, s), archive
}

// upgrade starts this build on the data of a server that has ended.
func upgrade(t *testing.T, s *harness.Server) {
	t.Helper()
	s.Binary = ""
	s.Start(t)
}

// recoverFrom starts this build on an empty data directory and a copy of an archive, so that the
// archive's own server can go on with the original.
func recoverFrom(t *testing.T, archive string, env ...string) *harness.Server {
	t.Helper()
	copied := filepath.Join(t.TempDir(), "archive")
	if result := harness.Run(exec.Command("cp", "-a", archive, copied)); result.Code != 0 {
		t.Fatal(result)
	}
	return harness.StartWith(t, harness.Options{Flags: archiveIn(copied), Env: env})
}

func TestUpgradeAfterAStop(t *testing.T) {
	t.Parallel()
	s, stored, archive := startEarlier(t)
	s.Stop(t)

	t.Run("from the earlier archive", func(t *testing.T) {
		stored.clone().wantWhole(t, recoverFrom(t, archive))
	})

	upgrade(t, s)
	s.WaitState(t, stored.sandboxes["running"].id, "running")
	s.WantState(t, stored.sandboxes["paused"].id, "hibernated")
	t.Run("in place", func(t *testing.T) { stored.wantWholeInPlace(t, s) })
	s.Stop(t)

	t.Run("from the archive that both builds wrote", func(t *testing.T) {
		key, err := os.ReadFile(filepath.Join(s.Data, "secrets.key"))
		if err != nil {
			t.Fatal(err)
		}
		recovered := recoverFrom(t, archive, "TORPOR_SECRETS_KEY="+string(key))
		stored.wantWhole(t, recovered)
		t.Run("a volume", func(t *testing.T) { stored.wantVolume(t, recovered) })
	})
}

func TestUpgradeAfterAKill(t *testing.T) {
	t.Parallel()
	s, stored, _ := startEarlier(t)
	s.Kill(t)

	upgrade(t, s)
	for _, state := range []string{"running", "paused"} {
		s.WantState(t, stored.sandboxes[state].id, state)
	}
	stored.wantWholeInPlace(t, s)

	// An image of the earlier engine gives way to this build's only at a boot.
	w := stored.sandboxes["running"]
	s.CLI(t, "reboot", w.id)
	s.WantOutput(t, w.id, readFiles+"; "+harness.CountLine, w.files+"\n0")
	want(t, "the engine after a reboot", s.Inspect(t, w.id).String("engine"), s.Inspect(t, s.Create(t)).String("engine"))
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}
