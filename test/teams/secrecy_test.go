package teams

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"torpor/test/harness"
)

var referencePattern = regexp.MustCompile(`log has the cause under (err[a-z0-9]+)`)

// makeReadOnly stops even root from writing in a folder, until the function that it returns is called.
func makeReadOnly(t *testing.T, dir string) (undo func()) {
	t.Helper()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	undo = func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }
	t.Cleanup(undo)
	for _, flags := range []uintptr{unix.MS_BIND, unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY} {
		if err := unix.Mount(dir, dir, "", flags, ""); err != nil {
			t.Fatal(err)
		}
	}
	return undo
}

// wantConcealed checks that told gives the cause and a reference, and that only the log has the path.
func wantConcealed(t *testing.T, s *harness.Server, what, told, cause string) {
	t.Helper()
	reference := referencePattern.FindStringSubmatch(told)
	if reference == nil || !strings.Contains(told, cause) || strings.Contains(told, os.TempDir()) {
		t.Errorf("%s: want %q, a reference and no path, got: %s", what, cause, told)
		return
	}
	_, logged, _ := strings.Cut(s.Log(), reference[1])
	if logged, _, _ = strings.Cut(logged, "\n"); !strings.Contains(logged, os.TempDir()) {
		t.Errorf("%s: the log has no path under %s: %q", what, reference[1], logged)
	}
}

func TestATenantGetsACauseAndAReferenceButNoHostPath(t *testing.T) {
	t.Parallel()
	const readOnly = "read-only file system"
	archive := t.TempDir()
	s := harness.Start(t, "--archive", "file://"+archive)
	member := join(t, s, "tenant", "member")
	makeReadOnly(t, archive)
	defer s.PowerOff(t) // A stop would fail, since it cannot bring the archive up to date.
	id := member.CLI(t, "create")
	member.StartCounter(t, id)
	snapshot := member.CLI(t, "snapshot", "create", id)

	undo := makeReadOnly(t, filepath.Join(s.Data, "memory"))
	for _, args := range [][]string{
		{"hibernate", id}, {"snapshot", "create", id}, {"fork", id}, {"rollback", id, snapshot}, {"create", "--snapshot", snapshot},
	} {
		wantConcealed(t, s, strings.Join(args, " "), member.Try(args...).Stderr, readOnly)
	}
	wantConcealed(t, s, "problem", member.Inspect(t, id).String("problem"), readOnly)
	wantConcealed(t, s, "the event", member.WaitEvent(t, id, "hibernate").String("error"), readOnly)
	wantConcealed(t, s, "E2B's snapshot", member.HTTP(t, http.MethodPost, "/sandboxes/"+id+"/snapshots", "{}").Body, readOnly)
	wantConcealed(t, s, "E2B's create", member.HTTP(t, http.MethodPost, "/sandboxes", map[string]string{"templateID": snapshot}).Body, readOnly)
	undo()
	member.WantCount(t, id, 1)

	undo = makeReadOnly(t, filepath.Join(s.Data, "templates", "work"))
	dockerfile := filepath.Join(t.TempDir(), "Dockerfile")
	if err := os.WriteFile(dockerfile, []byte("FROM base\nRUN touch /tmp/made\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	built := member.Try("template", "build", "broken", filepath.Dir(dockerfile))
	wantConcealed(t, s, "a build", built.Stderr, readOnly)
	undo()

	member.CLI(t, "hibernate", id)
	harness.Until(t, "a copy has failed", func() bool { return member.WaitEvent(t, id, "archive").String("error") != "" })
	wantConcealed(t, s, "a copy to the archive", member.WaitEvent(t, id, "archive").String("error"), readOnly)

	disks, _ := filepath.Glob(filepath.Join(s.Data, "disks", "*.ext4"))
	for _, disk := range disks {
		if err := os.Remove(disk); err != nil {
			t.Fatal(err)
		}
	}
	wantConcealed(t, s, "a missing disk", member.Try("exec", id, "--", "true").Stderr, "is missing")

	for _, route := range []string{"/torpor/v1/events", "/torpor/v1/sandboxes", "/torpor/v1/templates", "/sandboxes/" + id + "/logs"} {
		response := member.HTTP(t, http.MethodGet, route, nil)
		if response.Status != http.StatusOK || strings.Contains(response.Body, os.TempDir()) {
			t.Errorf("GET %s: %d %s", route, response.Status, response.Body)
		}
	}
}
