package secrets

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"torpor/test/clients"
	"torpor/test/harness"
	"torpor/test/mocknet"
)

func TestRotationSleepForksAndRemoval(t *testing.T) {
	t.Parallel()
	s := newTeam(t, harness.Shared(t), "life", "member")
	setSecret(t, s, "api", token+"-1")
	id := s.Create(t, "--template", "slim", "--secret", "TOKEN=api@www.one.test", "--auto-pause", "1s")
	// Two requests on one connection, with a rotation between them.
	s.Exec(t, id, "nohup "+ask("https://www.one.test/await/rotated https://www.one.test/")+" >out 2>&1 &")
	// A pause during the handshake would end with the handshake's next packet.
	harness.Until(t, "the first request has reached the host", func() bool {
		_, awaited := gates.Load("rotated")
		return awaited
	})
	s.WaitState(t, id, "paused")
	setSecret(t, s, "api", token+"-2")
	s.WantState(t, id, "paused")
	wakes := len(s.EventsOfType(t, id, "wake"))
	close(gate("rotated"))
	harness.Until(t, "the answer wakes the sandbox", func() bool { return len(s.EventsOfType(t, id, "wake")) > wakes })
	s.WantOutput(t, id, "until grep -q Bearer out; do sleep 0.1; done; cat out", "openedBearer REAL-2")

	s.CLI(t, "hibernate", id)
	fork := s.CLI(t, "fork", id)
	defer s.CLI(t, "rm", fork)
	s.CLI(t, "update", fork, "--no-internet", "--allow", "www.one.test:443")
	s.WantOutput(t, fork, ask("https://www.one.test/"), "Bearer REAL-2")
	s.CLI(t, "update", id, "--clear-secrets")
	s.WantOutput(t, id, `echo "[$TOKEN]"; curl -sSk -H "Authorization: `+placeholder+`" https://www.one.test/`, "[]\n"+placeholder)
	s.CLI(t, "secret", "rm", "api")
	s.WantOutput(t, fork, ask("https://www.one.test/"), "Torpor: secret api no longer exists, so the request was not sent")
}

func TestTheRecordOfConnections(t *testing.T) {
	t.Parallel()
	s := newTeam(t, harness.Shared(t), "record", "member")
	setSecret(t, s, "api", token)
	id := s.CLI(t, "create", "--template", "slim", "--name", "traveller", "--secret", "TOKEN=api@www.one.test")
	follow := s.Command("connections", id, "-f", "--json")
	followed, err := follow.StdoutPipe()
	if err != nil || follow.Start() != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = follow.Process.Kill(), follow.Wait() }()
	s.Exec(t, id, ask("'https://www.one.test/?private-query'")+"; curl -sS 'http://www.two.test/bytes?n=1000000' >/dev/null; curl "+mocknet.Metadata+"; true")
	var first harness.Object
	if line, _ := bufio.NewReader(followed).ReadBytes('\n'); json.Unmarshal(line, &first) != nil || first.Number("seq") != 1 {
		t.Errorf("-f printed %q first", line)
	}
	s.CLI(t, "hibernate", id)
	check := func() {
		t.Helper()
		harness.Eventually(t, func() error {
			var got []string
			for _, c := range s.List(t, "connections", "traveller") {
				got = append(got, fmt.Sprint(c.String("name"), " ", c.String("address"), " ", c.Number("port"), " ", c.Bool("allowed"), " ", c.Get("secrets"),
					" ", c.Number("sentBytes") > 0, " ", int(c.Number("receivedBytes")/1e6)))
			}
			slices.Sort(got)
			want := []string{" 169.254.169.254 80 false <nil> false 0", "www.one.test 203.0.113.10 443 true [api] true 0", "www.two.test 203.0.113.20 80 true <nil> true 1"}
			if !slices.Equal(got, want) {
				return fmt.Errorf("the record is %q, want %q", got, want)
			}
			return nil
		})
	}
	check()
	s.WantState(t, id, "hibernated")
	s.CLI(t, "rm", id)
	check()
	if shown := s.CLI(t, "connections", id); strings.Contains(shown, "private-query") || !strings.Contains(shown, "refused") {
		t.Errorf("the table is\n%s", shown)
	}
	var usage harness.Object
	s.JSON(t, &usage, "usage", id)
	if in, out := usage.Number("total.receivedBytes"), usage.Number("total.sentBytes"); in < 1e6 || in > 1.3e6 || out == 0 || out > 1e5 {
		t.Errorf("the meter has %.0f bytes in and %.0f out", in, out)
	}
}

// unlessRemoved drops the error for a file that a running server removed after it was listed.
func unlessRemoved(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// filesHolding searches the data of every file beneath dirs, and what it unpacks to if it is compressed.
func filesHolding(t *testing.T, texts []string, dirs ...string) map[string][]string {
	t.Helper()
	unpacker, _ := zstd.NewReader(nil)
	defer unpacker.Close()
	found := map[string][]string{}
	search := func(path string, data []byte) {
		if unpacked, err := unpacker.DecodeAll(data, nil); err == nil {
			data = unpacked
		}
		for _, text := range texts {
			if bytes.Contains(data, []byte(text)) {
				found[text] = append(found[text], path)
			}
		}
	}
	for _, dir := range dirs {
		if _, err := os.Stat(dir); err != nil {
			t.Fatal(err)
		}
		err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return unlessRemoved(err)
			}
			file, err := os.Open(path)
			if err != nil {
				return unlessRemoved(err)
			}
			defer file.Close()
			// Disks are sparse.
			for start, err := file.Seek(0, unix.SEEK_DATA); err == nil; start, err = file.Seek(start, unix.SEEK_DATA) {
				end, _ := file.Seek(start, unix.SEEK_HOLE)
				data, _ := io.ReadAll(io.NewSectionReader(file, start, end-start))
				search(path, data)
				start = end
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return found
}

func TestTheValueIsStoredNowhereAndRecoveryNeedsTheKey(t *testing.T) {
	t.Parallel()
	archive := t.TempDir()
	options := harness.Options{Flags: []string{"--archive", "file://" + archive}}
	first := harness.StartWith(t, options)
	setSecret(t, first, "api", token)
	const variable, written = "a-variable-of-the-sandbox", "written-in-the-guest"
	id := first.CLI(t, "create", "--template", "slim", "--secret", "TOKEN=api@www.one.test", "--env", "MINE="+variable)
	first.WantOutput(t, id, "echo "+written+" | tee file >/dev/shm/file; "+ask("https://www.one.test/"), "Bearer REAL")
	first.CLI(t, "snapshot", "create", id)
	literal := first.HTTP(t, http.MethodPost, "/sandboxes", fmt.Sprintf(`{"templateID": "slim", "network": {"egressProxy": {"address": "two.test:1", "username": "a", "password": %q},
		"rules": {"www.one.test": [{"transform": {"headers": {"Authorization": %[1]q}}}]}}}`, token))
	if literal.Status != http.StatusCreated {
		t.Fatal(literal.Body)
	}
	first.CLI(t, "hibernate", id)
	first.Kill(t)
	first.Start(t)
	first.CLI(t, "archive", "sync")
	databases, _ := filepath.Glob(filepath.Join(first.Data, "torpor.db*"))
	found := filesHolding(t, []string{token, variable, written}, append(databases, archive, first.LogPath(), filepath.Join(first.Data, "memory"), filepath.Join(first.Data, "disks"))...)
	holds := func(text, part string) bool {
		return slices.ContainsFunc(found[text], func(path string) bool { return strings.Contains(path, part) })
	}
	if len(found[token]) > 0 || holds(variable, "torpor.db") || holds(variable, archive+"/sandboxes") || holds(variable, archive+"/snapshots") {
		t.Errorf("the secret is in %v, and the variable in %v", found[token], found[variable])
	}
	if !holds(written, archive) || !holds(written, "/memory/") || !holds(written, "/disks/") {
		t.Errorf("the search is blind: it found what the guest wrote only in %v", found[written])
	}

	first.Stop(t)
	keyFile := filepath.Join(first.Data, "secrets.key")
	key, err := os.ReadFile(keyFile)
	if err != nil || os.Remove(keyFile) != nil {
		t.Fatal(err)
	}
	if err := first.TryStart(); err == nil || !strings.Contains(err.Error(), "--secrets-key-lost") {
		t.Fatalf("a start without the key gave %v", err)
	}

	second := harness.StartWith(t, options)
	second.WantOutput(t, id, `cat file /dev/shm/file; echo "[$MINE]"; `+ask("https://www.one.test/ -o /dev/null -w '%{http_code}'"), written+"\n"+written+"\n[]\n502")
	if told := second.WaitEvent(t, id, "update").String("error"); !strings.Contains(told, "MINE") || !second.List(t, "secret", "ls")[0].Bool("locked") {
		t.Errorf("the user was told %q", told)
	}
	second.Stop(t)
	made, _ := os.ReadFile(filepath.Join(second.Data, "secrets.key"))
	second.Options.Env = []string{"TORPOR_SECRETS_KEY=" + string(key) + string(made)}
	second.Start(t)
	second.WantOutput(t, id, "echo $MINE; "+ask("https://www.one.test/"), variable+"\nBearer REAL")
}

func TestThroughE2BsClients(t *testing.T) {
	t.Parallel()
	s := newTeam(t, harness.Shared(t), "e2b", "member")
	listener, err := internet.Listen(other + ":1080")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	relay := mocknet.StartRelay(listener)
	const create = `{"templateID": "mcp-gateway", "mcp": {"fetch": {}}}`
	if refusal := s.HTTP(t, http.MethodPost, "/sandboxes", create); !strings.Contains(refusal.Body, "torpor template build mcp-gateway") {
		t.Errorf("without the template: %d %s", refusal.Status, refusal.Body)
	}
	dir := t.TempDir()
	const dockerfile = "FROM slim\nUSER root\nRUN printf '#!/bin/sh\\necho \"$2\" >/tmp/config\\n' >/usr/local/bin/mcp-gateway && chmod +x /usr/local/bin/mcp-gateway\n"
	if err := os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o600); err != nil {
		t.Fatal(err)
	}
	s.CLI(t, "template", "build", "mcp-gateway", dir)
	python := clients.Newest.Python(t, s, "testdata/e2b_secrets.py", token, mocknet.RelayUser, mocknet.RelayPassword)
	node := clients.Newest.TypeScript(t, s, "testdata/e2b_secrets.ts", token)
	python.Env, node.Env = append(python.Env, "E2B_API_KEY="+s.Key), append(node.Env, "E2B_API_KEY="+s.Key)
	clients.Run(t, python)
	clients.Run(t, node)
	if got, want := relay.Asked(), []string{"www.one.test:443", impostor + ":80"}; !slices.Equal(got, want) {
		t.Errorf("the sandbox's proxy was asked for %v, want %v", got, want)
	}
}

func TestBehindACompanysProxy(t *testing.T) {
	t.Parallel()
	listener, err := internet.Listen(mocknet.Private + ":3128")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	relay := mocknet.StartRelay(listener)
	s := harness.StartWith(t, harness.Options{
		Flags: []string{"--trust-ca", authorityFile},
		Env:   []string{"SSL_CERT_FILE=/dev/null", fmt.Sprintf("TORPOR_UPSTREAM_PROXY=%s:%s@%s", mocknet.RelayUser, mocknet.RelayPassword, listener.Addr())},
	})
	setSecret(t, s, "api", token)
	s.WantOutput(t, s.Create(t, "--template", "slim"), "TOKEN=mine; "+ask("https://guest.two.test/"), "Bearer mine")
	s.WantOutput(t, s.Create(t, "--template", "slim", "--secret", "TOKEN=api@www.one.test"), ask("https://www.one.test/"), "Bearer REAL")
	dir := t.TempDir()
	const dockerfile = "FROM slim\nADD https://add.two.test/file /file\nRUN curl -sS https://run.two.test/\n"
	if err := os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o600); err != nil {
		t.Fatal(err)
	}
	s.CLI(t, "template", "build", "built", dir)
	// The mock host is no registry, but the pull must get as far as its answer.
	if result := s.Try("template", "build", "pulled", "--from", "pull.two.test/image"); result.Code == 0 || strings.Contains(result.Stderr, "certificate") {
		t.Errorf("the pull gave %v", result)
	}
	for _, host := range []string{"guest.two.test", "www.one.test", "add.two.test", "run.two.test", "pull.two.test"} {
		if !slices.Contains(relay.Asked(), host+":443") {
			t.Errorf("%s was not reached through the proxy, which was asked for %v", host, relay.Asked())
		}
	}
}
