package teams

import (
	"bufio"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"torpor/internal/host/datadir"
	"torpor/test/harness"
)

func TestKeysAreStoredHashedAndOutlastARestart(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	kept, ended := join(t, s, "red", "member"), join(t, s, "red", "member")
	id := keyID(t, kept)
	s.CLI(t, "key", "revoke", keyID(t, ended))
	s.CLI(t, "quota", "set", "red", "--awake", "7")
	s.Fails(t, "the operator's last key", "key", "revoke", keyID(t, s))
	if listed := s.CLI(t, "key", "ls", "--json"); strings.Contains(listed, kept.Key) || !strings.Contains(listed, id) {
		t.Errorf("key ls must show the id and not the secret: %s", listed)
	}

	s.Stop(t)
	files, _ := filepath.Glob(datadir.Dir(s.Data).Database() + "*")
	var stored []byte
	for _, file := range append(files, s.LogPath()) {
		content, _ := os.ReadFile(file)
		stored = append(stored, content...)
	}
	want(t, "the id is stored", bytes.Contains(stored, []byte(id)), true)
	want(t, "the secret is stored", bytes.Contains(stored, []byte(strings.TrimPrefix(kept.Key, "e2b_"))), false)

	s.Start(t)
	want(t, "quota", kept.List(t, "quota", "ls")[0].Number("quota.awake"), 7)
	ended.Fails(t, "was revoked", "ls")
}

func TestRoles(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	admin := join(t, s, "roles", "admin")
	member := s.As(admin.CLI(t, "key", "create", "agent"))
	reader := s.As(admin.CLI(t, "key", "create", "wallboard", "--role", "read-only"))

	want(t, "keys that the admin sees", len(admin.List(t, "key", "ls")), 3)
	admin.Fails(t, "operator", "quota", "set", "roles", "--awake", "none")
	admin.Fails(t, "no key with that id", "key", "revoke", keyID(t, s))
	admin.Fails(t, "is not a role", "key", "create", "--role", "root")
	s.Fails(t, "is not a team name", "key", "create", "--team", "Two Words")
	member.Fails(t, "admin key", "key", "create")
	member.Fails(t, "admin key", "key", "ls")
	member.Fails(t, "admin key", "key", "revoke", keyID(t, admin))

	id := member.Create(t)
	admin.CLI(t, "hibernate", id)
	reader.Fails(t, "read-only", "exec", id, "--", "true")
	reader.Fails(t, "read-only", "cp", id+":.bashrc", "-")
	reader.Fails(t, "read-only", "inspect", id, "--secrets")
	want(t, "state", reader.Inspect(t, id).String("state"), "hibernated")

	member.Exec(t, id, "true")
	want(t, "E2B's pause", admin.HTTP(t, "POST", "/sandboxes/"+id+"/pause", nil).Status, 204)
	for event, actor := range map[string]*harness.Server{"create": member, "hibernate": admin, "wake": member, "pause": admin} {
		want(t, "the key of "+event, reader.WaitEvent(t, id, event).String("key"), keyID(t, actor))
	}
}

func TestIdlenessNamesNoKey(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	want(t, "key", s.WaitEvent(t, s.Create(t, "--auto-pause", "200ms"), "pause").String("key"), "")
}

func TestRevokingAKeyEndsItsStreams(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	admin, leaver := join(t, s, "leavers", "admin"), join(t, s, "leavers", "member")
	cmd := leaver.Command("exec", admin.Create(t), "--", "echo started; sleep 1000")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	want(t, "output", line, "started\n")
	admin.CLI(t, "key", "revoke", keyID(t, leaver))
	if err := cmd.Wait(); err == nil || !strings.Contains(stderr.String(), "was revoked") {
		t.Errorf("got %v: %s", err, &stderr)
	}
}

func TestRevokingAKeyEndsItsUploadAddresses(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	leaver, stayer := join(t, s, "uploaders", "member"), join(t, s, "uploaders", "member")
	template := stayer.HTTP(t, "POST", "/v3/templates", harness.Object{"name": "app"}).Object(t).String("templateID")
	addressFor := func(client *harness.Server) string {
		return strings.TrimPrefix(client.HTTP(t, "GET", "/templates/"+template+"/files/abc", nil).Object(t).String("url"), s.URL)
	}
	leavers, stayers := addressFor(leaver), addressFor(stayer)
	s.CLI(t, "key", "revoke", keyID(t, leaver))
	emptyTar := strings.Repeat("\x00", 1024)
	want(t, "an upload to the revoked key's address", s.As("").HTTP(t, "PUT", leavers, emptyTar).Status, 401)
	want(t, "an upload to another key's", s.As("").HTTP(t, "PUT", stayers, emptyTar).Status, 200)
}
