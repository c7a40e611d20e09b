package teams

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"torpor/test/harness"
)

const storageRefusal = "its storage quota is"

func wantStoredAtMost(t *testing.T, s *harness.Server, mebibytes float64) {
	t.Helper()
	if stored := s.List(t, "quota", "ls")[0].Number("use.storageBytes") / (1 << 20); stored > mebibytes {
		t.Errorf("the team stores %.0f MiB, under a quota of %.0f", stored, mebibytes)
	}
}

// newHolder makes a sandbox with 30 MiB of files.
func newHolder(t *testing.T, s *harness.Server, flags ...string) string {
	t.Helper()
	id := s.Create(t, append([]string{"--disk", "128M"}, flags...)...)
	s.Exec(t, id, "head -c 30M /dev/urandom >big")
	return id
}

func TestStorageQuotaHoldsForRollbacks(t *testing.T) {
	_, s := limited(t, "rollbacks", "--storage", "160MiB")
	id := newHolder(t, s)
	snapshot := s.CLI(t, "snapshot", "create", id, "--files-only")
	s.CLI(t, "rollback", id, snapshot)
	for range 3 {
		s.Try("rollback", id, snapshot)
	}
	s.Fails(t, storageRefusal, "rollback", id, snapshot)
	wantStoredAtMost(t, s, 160)
	want(t, "size", s.Exec(t, id, "wc -c <big"), "31457280")
}

func TestStorageQuotaHoldsForCopiesMadeAtOnce(t *testing.T) {
	operator, s := limited(t, "copies", "--storage", "50MiB")
	id := newHolder(t, s)
	s.Fails(t, storageRefusal, "snapshot", "create", id, "--files-only")

	operator.CLI(t, "quota", "set", "copies", "--storage", "110MiB")
	snapshot := s.CLI(t, "snapshot", "create", id, "--files-only")
	var racers sync.WaitGroup
	racers.Go(func() { s.Try("fork", id, "-n", "3") })
	for range 3 {
		racers.Go(func() { s.Try("create", "--snapshot", snapshot) })
	}
	racers.Wait()
	wantStoredAtMost(t, s, 110)
	sandboxes := s.List(t, "ls")
	want(t, "sandboxes", len(sandboxes), 2)
	for _, sandbox := range sandboxes {
		s.CLI(t, "rm", sandbox.String("id"))
	}
}

func TestStorageQuotaHoldsForScheduledSnapshots(t *testing.T) {
	_, s := limited(t, "scheduled", "--storage", "50MiB")
	id := newHolder(t, s, "--snapshot-every", "1h")
	s.CLI(t, "hibernate", id)
	want(t, "snapshots", len(s.List(t, "snapshot", "ls")), 0)
	if event := s.WaitEvent(t, id, "snapshot"); !strings.Contains(event.String("error"), storageRefusal) {
		t.Errorf("the event is %v", event)
	}
}

func TestStorageQuotaHoldsForUploadsToAVolume(t *testing.T) {
	_, s := limited(t, "uploads", "--storage", "20MiB")
	volume := s.HTTP(t, "POST", "/volumes", harness.Object{"name": "data"}).Object(t)
	url := s.URL + "/volumecontent/" + volume.String("volumeID") + "/file?path=/upload"
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, url, strings.NewReader(strings.Repeat("x", 24<<20)))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+volume.String("token"))
	if response := harness.Do(t, request); !strings.Contains(response.Body, storageRefusal) {
		t.Errorf("the upload got %+v", response)
	}
	wantStoredAtMost(t, s, 20)
}

func TestStorageQuotaHoldsForABuild(t *testing.T) {
	_, s := limited(t, "builds", "--storage", "20MiB")
	dockerfile := filepath.Join(t.TempDir(), "Dockerfile")
	if err := os.WriteFile(dockerfile, []byte("FROM base\nRUN head -c 24M /dev/urandom >/tmp/big\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	s.Fails(t, storageRefusal, "template", "build", "large", "-f", dockerfile, filepath.Dir(dockerfile))
	wantStoredAtMost(t, s, 20)
}
