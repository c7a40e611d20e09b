// Package volumes tests shared folders on real sandboxes, through the CLI and E2B's clients.
package volumes

import (
	"slices"
	"strings"
	"testing"

	"torpor/test/clients"
	"torpor/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// newVolume returns the name of a volume that is deleted after the test's sandboxes.
func newVolume(t *testing.T, s *harness.Server, flags ...string) string {
	t.Helper()
	name := strings.ToLower(strings.TrimPrefix(t.Name(), "Test"))
	s.CLI(t, append([]string{"volume", "create", name}, flags...)...)
	t.Cleanup(func() { s.Try("volume", "rm", name) })
	return name
}

func prints(t *testing.T, s *harness.Server, id, line, want string) {
	t.Helper()
	if got := s.Exec(t, id, line); got != want {
		t.Errorf("%s printed %q, want %q", line, got, want)
	}
}

func TestSharing(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	name := newVolume(t, s, "--size", "32MiB")
	writer, reader := s.Create(t, "--volume", name+":/data"), s.Create(t, "--volume", name+":/mnt/in:ro")

	prints(t, s, reader, "ls /mnt/in", "")
	for _, text := range []string{"first", "second and longer", "3"} {
		s.Exec(t, writer, "echo "+text+" > /data/note")
		prints(t, s, reader, "cat /mnt/in/note", text)
	}
	s.Fails(t, "Read-only", "exec", reader, "--", "sudo touch /mnt/in/new")
	s.Fails(t, "Read-only", "exec", reader, "--", "sudo mount -o remount,rw /mnt/in 2>/dev/null; sudo touch /mnt/in/new /volumes/*/new")

	s.Fails(t, "No space", "exec", writer, "--", "head -c 40M /dev/zero > /data/big")
	s.Exec(t, reader, "head -c 1 /mnt/in/big") // having read it must not keep its room taken
	prints(t, s, writer, "rm /data/big && head -c 10M /dev/zero > /data/fits && head -c 40M /dev/zero > own && ls /data", "fits\nnote")

	s.CLI(t, "hibernate", reader)
	s.CLI(t, "rm", writer)
	s.Fails(t, reader, "volume", "rm", name)
	prints(t, s, reader, "cat /mnt/in/note", "3")
	s.Fails(t, "Read-only", "exec", reader, "--", "sudo touch /mnt/in/new")
	s.CLI(t, "rm", reader)
	s.CLI(t, "volume", "rm", name)
	s.Fails(t, "no volume", "create", "--volume", name+":/data")
}

func TestCopiesShareTheVolume(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	name := newVolume(t, s)
	id := s.Create(t, "--volume", name+":/data")
	s.Exec(t, id, "echo before > /data/note")
	snapshot := s.CLI(t, "snapshot", "create", id)
	fork := s.CLI(t, "fork", id)
	s.Exec(t, fork, "echo after > /data/note")
	restored := s.Create(t, "--snapshot", snapshot)
	s.CLI(t, "rollback", id, snapshot)
	for _, id := range []string{id, restored} {
		prints(t, s, id, "cat /data/note", "after")
	}

	s.CLI(t, "rm", id, fork, restored)
	s.CLI(t, "volume", "rm", name)
	s.Fails(t, name, "create", "--snapshot", snapshot)
	s.CLI(t, "volume", "create", name)
	s.Exec(t, s.Create(t, "--snapshot", snapshot), "echo anew > /data/other")
	prints(t, s, s.Create(t, "--volume", name+":/data"), "ls /data", "other")
}

func TestSurvivesTheServer(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	name := newVolume(t, s)
	id := s.Create(t, "--volume", name+":/data")
	s.Exec(t, id, "echo one > /data/note")
	s.Kill(t)
	s.Start(t)
	other := s.Create(t, "--volume", name+":/data")
	s.Exec(t, id, "echo two >> /data/note")
	prints(t, s, other, "cat /data/note", "one\ntwo")

	s.CLI(t, "hibernate", id)
	s.CLI(t, "hibernate", other)
	s.WaitNoGuests(t) // nor is the volume mounted
	s.Restart(t)
	s.Exec(t, id, "echo three >> /data/note && sync /data/note")
	s.PowerOff(t)
	s.Start(t)
	prints(t, s, other, "cat /data/note", "one\ntwo\nthree")
}

func TestTeams(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	name := newVolume(t, s)
	volumes := s.List(t, "volume", "ls")
	id := volumes[slices.IndexFunc(volumes, func(v harness.Object) bool { return v.String("name") == name })].String("id")
	stranger := s.As(s.CLI(t, "key", "create", "--team", "strangers", "--role", "admin"))
	if got := stranger.List(t, "volume", "ls"); len(got) > 0 {
		t.Errorf("another team sees %v", got)
	}
	for _, ref := range []string{name, id} {
		stranger.Fails(t, "no volume", "volume", "rm", ref)
		stranger.Fails(t, "no volume", "create", "--volume", ref+":/data")
	}
	stranger.Fails(t, "only the operator", "volume", "create", "x", "--team", "default")
	stranger.Fails(t, "only the operator", "volume", "create", "x", "--s3", "s3://bucket?endpoint=http://127.0.0.1:1")
	stranger.CLI(t, "volume", "create", name)

	viewer := s.As(s.CLI(t, "key", "create", "--role", "read-only"))
	if got := viewer.HTTP(t, "GET", "/volumes/"+id, nil).Object(t); got.String("name") != name || got.String("token") != "" {
		t.Errorf("a read-only key got %v", got)
	}
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	name := newVolume(t, s)
	s.Fails(t, "exists already", "volume", "create", name)
	s.Fails(t, "name", "volume", "create", "../up")
	s.Fails(t, "size must be", "volume", "create", "tiny", "--size", "1M")
	s.Fails(t, "s3://BUCKET", "volume", "create", "web", "--s3", "https://bucket.test")
	s.Fails(t, "outside", "create", "--volume", name+":/proc/x")
	s.Fails(t, "absolute", "create", "--volume", name+":/")
	s.Fails(t, "twice", "create", "--volume", name+":/a", "--volume", name+":/b")
}

func TestPythonClient(t *testing.T) {
	t.Parallel()
	clients.Run(t, clients.Newest.Python(t, harness.Shared(t), "testdata/client.py"))
}

func TestTypeScriptClient(t *testing.T) {
	t.Parallel()
	clients.Run(t, clients.Newest.TypeScript(t, harness.Shared(t), "testdata/client.ts"))
}
