//go:build upgrade

package upgrade

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"testing"

	"torpor/test/harness"
)

// wantWhole checks all that an archive keeps, and so holds on any machine.
func (k *stock) wantWhole(t *testing.T, s *harness.Server) {
	t.Run("records", func(t *testing.T) { k.wantRecords(t, s) })
	t.Run("ports", func(t *testing.T) { k.wantPorts(t, s) })
	for _, name := range slices.Sorted(maps.Keys(k.sandboxes)) {
		t.Run(name, func(t *testing.T) {
			w := k.sandboxes[name]
			if s.Inspect(t, w.id).String("state") == "expired" {
				s.CLI(t, "recover", w.id)
			}
			w.wantWhole(t, s)
			// This build must also be able to save a guest of the earlier engine.
			s.CLI(t, "hibernate", w.id)
			w.wantWhole(t, s)
			s.WantOutput(t, w.id, "echo $KEPT", "yes")
		})
	}
	t.Run("files only", func(t *testing.T) {
		s.WantOutput(t, k.filesOnly.id, readFiles+"; "+harness.CountLine, k.filesOnly.files+"\n0")
	})
	t.Run("snapshots", func(t *testing.T) {
		for snapshot, w := range k.snapshots {
			copied := w.as(s.Create(t, "--snapshot", snapshot))
			copied.wantWhole(t, s)
			copied.as(s.CLI(t, "fork", copied.id)).wantWhole(t, s)
			s.CLI(t, "rollback", copied.id, snapshot)
			w.as(copied.id).wantWhole(t, s)
		}
	})
	t.Run("a template", func(t *testing.T) {
		s.WantOutput(t, s.Create(t, "--template", "warm"), "cat /tmp/built /dev/shm/started", "built\nstarted")
	})
	t.Run("keys", func(t *testing.T) { k.wantKeys(t, s) })
	t.Run("the files of a sandbox that has a volume", func(t *testing.T) { s.WantOutput(t, k.mounting.id, readFiles, k.mounting.files) })
}

// wantWholeInPlace adds what only the data directory kept.
func (k *stock) wantWholeInPlace(t *testing.T, s *harness.Server) {
	s.WantState(t, k.sandboxes["expired"].id, "expired")
	s.WantState(t, k.sandboxes["hibernated"].id, "hibernated")
	want(t, "evicted", s.Inspect(t, k.sandboxes["evicted"].id).Bool("evicted"), true)
	t.Run("events", func(t *testing.T) {
		for id, before := range k.events {
			events := s.Events(t, id)
			for i, event := range before {
				if i >= len(events) || !events[i].Time("time").Equal(event.Time("time")) || events[i].String("type") != event.String("type") {
					t.Fatalf("sandbox %s had the events %v, and has %v", id, before, events)
				}
			}
		}
	})
	t.Run("a thread", func(t *testing.T) {
		want(t, "its state", s.CLI(t, "exec", k.sandboxes["running"].id, "--thread", "build", "--", "echo $PWD $MODE"), "/usr release")
	})
	t.Run("a volume", func(t *testing.T) {
		k.wantVolume(t, s)
		s.WantOutput(t, k.mounting.id, "cat /scratch/notes", "kept")
	})
	k.wantWhole(t, s)
}

// wantVolume does not hold for the earlier archive, which had no local volumes.
func (k *stock) wantVolume(t *testing.T, s *harness.Server) {
	k.mounting.wantWhole(t, s)
	s.WantOutput(t, k.mounting.id, "cat /data/notes", "shared")
	read := get(t, s, s.URL+"/volumecontent/"+k.volume.String("volumeID")+"/file?path=/notes", "Authorization", "Bearer "+k.volume.String("token"))
	want(t, "a read with the volume's token", read.Body, "shared\n")
}

func (k *stock) wantRecords(t *testing.T, s *harness.Server) {
	for id, before := range k.records {
		now := s.Inspect(t, id)
		for _, field := range []string{"name", "team", "labels", "template", "resources", "policy.hibernateAfter", "engine", "agent", "boots", "createdAt"} {
			want(t, id+"'s "+field, fmt.Sprint(now.Get(field)), fmt.Sprint(before.Get(field)))
		}
	}
}

// wantPorts uses only the URLs and tokens that the earlier server gave out.
func (k *stock) wantPorts(t *testing.T, s *harness.Server) {
	want(t, "a public port", get(t, s, k.publicPort.String("url")+"/page").Body, "served\n")
	private := k.privatePort.String("url") + "/page"
	want(t, "a private port with no token", get(t, s, private).Status, http.StatusForbidden)
	headers, _ := k.privatePort.Get("headers").(map[string]any)
	want(t, "the headers of a private port", len(headers), 1)
	for name, token := range headers {
		want(t, "a private port", get(t, s, private, name, fmt.Sprint(token)).Body, "served\n")
	}

	file := "http://49983-" + k.e2bSandbox.String("sandboxID") + ".localhost/files?path=page"
	want(t, "a file with no token", get(t, s, file).Status, http.StatusUnauthorized)
	want(t, "a file with E2B's token", get(t, s, file, "X-Access-Token", k.e2bSandbox.String("envdAccessToken")).Body, "served\n")
}

func (k *stock) wantKeys(t *testing.T, s *harness.Server) {
	s.As(k.operatorKey).CLI(t, "archive", "status")
	want(t, "a revoked key", s.As(k.revokedKey).HTTP(t, http.MethodGet, "/torpor/v1/server", nil).Status, http.StatusUnauthorized)
	member := s.As(k.memberKey)
	member.WantOutput(t, k.membersSandbox, "echo mine", "mine")
	member.Fails(t, "no sandbox", "inspect", k.sandboxes["running"].id)
	member.Fails(t, "quota", "create", "--cpus", "2")
}

// get sends a request for an address to s, whatever port the server that gave out the address had.
// header is a name and a value.
func get(t *testing.T, s *harness.Server, address string, header ...string) harness.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	if err != nil {
		t.Fatal(err)
	}
	server, err := url.Parse(s.URL)
	if err != nil {
		t.Fatal(err)
	}
	request.Host, request.URL.Host = request.URL.Hostname()+":"+server.Port(), server.Host
	if len(header) > 0 {
		request.Header.Set(header[0], header[1])
	}
	return harness.Do(t, request)
}
