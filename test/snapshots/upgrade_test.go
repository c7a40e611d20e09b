package snapshots

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"torpor/test/harness"
)

// laterBuild returns an engine and agent with other digests. The engine has another version too,
// so it refuses the memory images of this build's.
func laterBuild(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "libexec")
	if err := os.CopyFS(dir, os.DirFS(harness.Root("bin", "libexec", "torpor"))); err != nil {
		t.Fatal(err)
	}
	version := func() string {
		fields := strings.Fields(harness.Run(exec.Command(filepath.Join(dir, "engine", "runsc"), "--version")).Stdout)
		if len(fields) < 3 {
			t.Fatalf("runsc --version printed %v", fields)
		}
		return fields[2]
	}
	old := version()
	for _, name := range []string{"runsc", "gvisor-bin/gvisor_sentry"} {
		rewrite(t, filepath.Join(dir, "engine", name), func(program []byte) []byte {
			return bytes.ReplaceAll(program, []byte(old), []byte("v9"+old[2:]))
		})
	}
	rewrite(t, filepath.Join(dir, "torpor-guest"), func(program []byte) []byte { return append(program, "later"...) })
	return dir
}

func TestMemoryWakesUnderALaterBuild(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	kept, retired := s.Create(t), s.Create(t)
	for _, id := range []string{kept, retired} {
		s.StartCounter(t, id)
		s.Exec(t, id, "echo old > notes")
	}
	snapshot := s.CLI(t, "snapshot", "create", kept)
	engine := func(id string) string { return s.Inspect(t, id).String("engine") }
	oldEngine := engine(kept)
	s.Options.Env = append(s.Options.Env, "TORPOR_LIBEXEC="+laterBuild(t))
	s.Restart(t)

	const agentIsLater = "tail -c 5 /.torpor/torpor-guest | grep -c later || true"
	s.WantCount(t, kept, 1)
	s.CLI(t, "hibernate", kept)
	s.WantOutput(t, kept, harness.CountLine+"; "+agentIsLater, "2\n0")
	s.WantCount(t, s.Create(t, "--snapshot", snapshot), 1)
	fresh := s.Create(t)
	if engine(kept) != oldEngine || engine(fresh) == oldEngine {
		t.Fatalf("engines are %s and %s, and the old one is %s", engine(kept), engine(fresh), oldEngine)
	}
	s.CLI(t, "reboot", kept)
	s.WantOutput(t, kept, "cat notes; "+agentIsLater, "old\n1")
	if engine(kept) != engine(fresh) {
		t.Error("reboot did not move the sandbox to the newest engine")
	}

	s.Flags = append(s.Flags, "--retire-engine", oldEngine)
	s.Restart(t)
	s.WantOutput(t, retired, "cat notes; "+harness.CountLine, "old\n0")
	if detail := s.WaitEvent(t, retired, "memory-lost").String("detail"); !strings.Contains(detail, "retired") {
		t.Errorf("the event says %q", detail)
	}
}
