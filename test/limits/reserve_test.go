package limits

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// sendWhole reads the answer only after the request's last byte, as Python's clients do.
func sendWhole(t *testing.T, request *http.Request) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", request.URL.Host)
	check(err)
	defer conn.Close()
	check(conn.SetDeadline(time.Now().Add(2 * time.Minute)))
	check(request.Write(conn))
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(err)
	return string(body)
}

// The reserve of a small host is 256 MiB, and new data must leave one and a half of it.
func TestEveryWriterKeepsTheReserve(t *testing.T) {
	t.Parallel()
	h := startSmallHost(t)
	const refusal = "disk is nearly full"
	h.CLI(t, "volume", "create", "data")
	id := h.Create(t, "--auto-pause", "never", "--volume", "data:/data")
	bystander := h.Create(t, "--auto-pause", "never")
	intact := hold(t, h.Server, id, 200)
	leave := func(t *testing.T, bytes int) {
		h.leave(t, bytes)
		t.Cleanup(func() { h.makeRoom(t) })
	}

	t.Run("a snapshot counts its memory", func(t *testing.T) {
		leave(t, 450*mib)
		h.Fails(t, refusal, "snapshot", "create", id)
		h.Fails(t, refusal, "fork", id)
		h.Fails(t, refusal, "rollback", id, h.CLI(t, "snapshot", "create", id, "--files-only"))
		intact()
	})
	t.Run("a template takes what fits, and no more", func(t *testing.T) {
		build := func(size int) []string {
			dir := t.TempDir()
			if err := os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte("FROM base\nCOPY file /\n"), 0o644); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(filepath.Join(dir, "file"), make([]byte, size), 0o644); err != nil {
				t.Fatal(err)
			}
			return []string{"template", "build", "large", "-f", filepath.Join(dir, "Dockerfile"), dir}
		}
		leave(t, 520*mib)
		h.Fails(t, refusal, build(150*mib)...)
		h.CLI(t, build(33*mib)...)
	})
	t.Run("an upload to a volume stops before anyone is paused", func(t *testing.T) {
		leave(t, 420*mib)
		volume := h.HTTP(t, "GET", "/volumes/"+h.List(t, "volume", "ls")[0].String("id"), nil).Object(t)
		url := h.URL + "/volumecontent/" + volume.String("volumeID") + "/file?path=/upload"
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, url, bytes.NewReader(make([]byte, 220*mib)))
		if err != nil {
			t.Fatal(err)
		}
		request.Header.Set("Authorization", "Bearer "+volume.String("token"))
		if response := sendWhole(t, request); !strings.Contains(response, refusal) {
			t.Errorf("the upload got %s", response)
		}
		if strings.Contains(h.Log(), "will be paused") {
			t.Error("the reserve was reached")
		}
	})
	t.Run("a sandbox that writes to a volume is paused alone", func(t *testing.T) {
		h.CLI(t, "resume", id)
		leave(t, 300*mib)
		h.Try("exec", id, "--", "nohup sh -c 'while dd if=/dev/zero bs=1M count=4 conv=fsync; do :; done' >/data/endless 2>/dev/null &")
		h.waitPausedForSpace(t, id)
		if pauses := h.EventsOfType(t, bystander, "pause"); len(pauses) > 0 || h.free(t) < 100*mib {
			t.Errorf("%d MiB are free, and the bystander has %v", h.free(t)/mib, pauses)
		}
		h.CLI(t, "rm", id)
	})
}
