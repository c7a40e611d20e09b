package dataplane_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/filesystempb"
	"torpor/internal/sandbox"
	"torpor/test/harness"
)

const okHead = "HTTP/1.1 200 OK\r\nContent-Type: application/proto\r\n"

func field(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

func forEver(w io.Writer, text string) {
	for block := []byte(strings.Repeat(text, 1<<16/len(text))); ; {
		if _, err := w.Write(block); err != nil {
			return
		}
	}
}

// lies write raw answers, as an agent that root in a sandbox has taken over could.
var lies = map[string]func(io.Writer){
	"endless-body":    func(w io.Writer) { fmt.Fprint(w, okHead+"\r\n"); forEver(w, "\n") },
	"endless-headers": func(w io.Writer) { fmt.Fprint(w, okHead); forEver(w, "Name: value\r\n") },
	"endless-preface": func(w io.Writer) { forEver(w, "HTTP/1.1 100 Continue\r\n\r\n") },
	"endless-error":   func(w io.Writer) { fmt.Fprint(w, "HTTP/1.1 400 Bad\r\n\r\n{\"message\":\""); forEver(w, "x") },
	"huge-length":     func(w io.Writer) { fmt.Fprint(w, okHead+"Content-Length: 1000000000000\r\n\r\nshort") },
	"garbage":         func(w io.Writer) { _, _ = io.Copy(w, noise(4096)) },
	"hang-up":         func(io.Writer) {},
	"redirect": func(w io.Writer) {
		fmt.Fprint(w, "HTTP/1.1 307 Moved\r\nLocation: /followed\r\nContent-Length: 0\r\n\r\n")
	},
	"escapes": func(w io.Writer) {
		fmt.Fprintf(w, "HTTP/1.1 400 Bad\r\nContent-Type: application/json\r\n\r\n"+`{"code":"internal","message":"\u001b[2J\n%s"}`, strings.Repeat("x", 8000))
	},
	"many-entries": func(w io.Writer) { fmt.Fprint(w, okHead+"\r\n"); _, _ = w.Write(bytes.Repeat(field(1, nil), 7*mib)) },
	"many-nested-entries": func(w io.Writer) {
		fmt.Fprint(w, okHead+"\r\n")
		_, _ = w.Write(field(1, bytes.Repeat(field(11, nil), 7*mib)))
	},
	"gzip-bomb": func(w io.Writer) {
		fmt.Fprint(w, okHead+"Content-Encoding: gzip\r\n\r\n")
		packer, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
		_, _ = io.CopyN(packer, zeros{}, 64*mib)
		packer.Close()
	},
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

// runLiar is the guest agent of TestLyingGuestHarmsNobody. A request that holds "lie:NAME:" gets
// that lie, and any other the least that will do.
func runLiar() {
	listener, err := net.Listen("unix", wire.AgentSocket)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body []byte
		if r.URL.Path != wire.FilesRoute {
			body, _ = io.ReadAll(r.Body)
		}
		_, asked, _ := strings.Cut(r.URL.Query().Get("path")+string(body), "lie:")
		name, _, _ := strings.Cut(asked, ":")
		if lie := lies[name]; lie != nil {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			go func() { _, _ = io.Copy(io.Discard, conn) }()
			lie(conn)
			return
		}
		w.Header().Set("Content-Type", "application/proto")
		switch {
		case name == "silence":
			<-r.Context().Done()
		case r.URL.Path == agentpb.AgentStartProcedure:
			started, _ := proto.Marshal(&agentpb.Attachment{Pid: 2})
			_, _ = w.Write(started)
		case r.URL.Path == agentpb.AgentReadProcedure:
			flood, _ := proto.Marshal(&agentpb.ReadResponse{Chunks: []*agentpb.Chunk{{Stream: agentpb.Stream_STREAM_STDOUT, Data: make([]byte, mib/2)}}})
			_, _ = w.Write(flood)
		}
	})))
}

func TestLyingGuestHarmsNobody(t *testing.T) {
	t.Parallel()
	libexec := t.TempDir()
	self, err := os.Executable()
	must(t, err)
	must(t, os.Symlink(self, filepath.Join(libexec, filepath.Base(sandbox.AgentPath))))
	must(t, os.Symlink(harness.Root("bin", "libexec", "torpor", "engine"), filepath.Join(libexec, "engine")))
	server := harness.StartWith(t, harness.Options{Env: []string{"TORPOR_LIBEXEC=" + libexec}})
	b := createOn(t, server)
	checkMemory := watchMemory(t, server, 256*mib)

	// Its commands print without end, to a client that does not read.
	flooded := b.start("true")
	silent, giveUp := context.WithCancel(b.ctx)
	defer giveUp()
	go func() { _, _ = b.files.Stat(silent, &filesystempb.StatRequest{Path: "lie:silence:"}) }()

	var calls sync.WaitGroup
	for name := range lies {
		path := "lie:" + name + ":"
		wantRefusal := func(call string, failed bool, message string) {
			if !failed || len(message) > 2000 || strings.ContainsAny(strings.TrimSpace(message), "\x1b\n") || strings.Contains(message, "u001b") {
				t.Errorf("%s that got %s: failed = %t with %.300q, want a short and clean error", call, name, failed, message)
			}
		}
		calls.Go(func() {
			_, err := b.files.ListDir(b.ctx, &filesystempb.ListDirRequest{Path: path})
			wantRefusal("a listing", connect.CodeOf(err) == connect.CodeInternal, fmt.Sprint(err))
		})
		calls.Go(func() {
			result := server.Try("exec", b.id, "--", path)
			wantRefusal("a command", result.Code == 125, result.Stderr)
		})
		for _, size := range []int64{1, 2 * mib} {
			calls.Go(func() {
				response := b.send(b.request(http.MethodPost, filesPath(path), noise(size)))
				wantRefusal("an upload", response.Status == http.StatusInternalServerError, response.Body)
			})
		}
	}
	calls.Wait()

	// A file can be as long as the guest says, so the server must only not keep it.
	response, err := b.Do(b.request(http.MethodGet, filesPath("lie:endless-body:"), nil))
	must(t, err)
	_, err = io.CopyN(io.Discard, response.Body, 32*mib)
	must(t, err)
	time.Sleep(time.Second)
	response.Body.Close()
	if response, err = b.Do(b.request(http.MethodGet, filesPath("lie:huge-length:"), nil)); err == nil {
		_, err = io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
	if err == nil {
		t.Error("a download that was cut short passed for whole")
	}

	flooded.await("\x00")
	checkMemory()
	b.torpor("rm")
	equal(t, "sandboxes left", len(server.List(t, "ls")), 0)
}
