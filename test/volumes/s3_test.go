package volumes

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/minio/minio-go/v7"

	"torpor/test/clients"
	"torpor/test/harness"
)

func object(t *testing.T, bucket harness.Bucket, name string) string {
	t.Helper()
	reader, err := bucket.Client.GetObject(t.Context(), bucket.Name, bucket.Prefix+name, minio.GetObjectOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reader.Close() }()
	data, _ := io.ReadAll(reader) // A missing object reads as empty.
	return string(data)
}

func wantObject(t *testing.T, bucket harness.Bucket, name, want string) {
	t.Helper()
	if got := object(t, bucket, name); got != want {
		t.Errorf("object %s holds %q, want %q", name, got, want)
	}
}

func killMount(t *testing.T, s *harness.Server) {
	t.Helper()
	for _, process := range s.Held().Processes {
		var pid int
		if _, err := fmt.Sscan(process, &pid); err == nil && strings.Contains(process, "volume-mount") {
			_ = syscall.Kill(pid, syscall.SIGKILL)
			harness.Until(t, "the mount ends", func() bool { return syscall.Kill(pid, 0) != nil })
			return
		}
	}
	t.Fatalf("no volume's mount among %q", s.Held().Processes)
}

func TestS3(t *testing.T) {
	t.Parallel()
	bucket := harness.S3(t)
	put := func(name, text string) {
		_, err := bucket.Client.PutObject(t.Context(), bucket.Name, bucket.Prefix+name, strings.NewReader(text), int64(len(text)), minio.PutObjectOptions{})
		if err != nil {
			t.Fatal(err)
		}
	}
	put("input/old.txt", "was there")
	s := harness.StartWith(t, harness.Options{Env: bucket.Env})
	s.Fails(t, "cannot list", "volume", "create", "lost", "--s3", "s3://no-such-bucket?endpoint=http://"+bucket.Address)
	volumeID := s.CLI(t, "volume", "create", "bucket", "--s3", bucket.URL, "--size", "32MiB")
	writer, reader := s.Create(t, "--volume", "bucket:/data"), s.Create(t, "--volume", "bucket:/data:ro")

	prints(t, s, reader, "cat /data/input/old.txt", "was there")
	s.Exec(t, writer, "mkdir /data/out && echo one > /data/out/a && echo two >> /data/out/a")
	prints(t, s, reader, "cat /data/out/a", "one\ntwo")
	wantObject(t, bucket, "out/a", "one\ntwo\n")
	s.Exec(t, writer, "(echo synced; sleep infinity) >/data/out/open 2>&1 & until [ -s /data/out/open ]; do sleep 0.1; done; sync /data/out/open")
	wantObject(t, bucket, "out/open", "synced\n")
	s.Fails(t, "Read-only", "exec", reader, "--", "sudo touch /data/new")
	s.Fails(t, "No space left", "exec", writer, "--", "head -c 40M /dev/zero > /data/big")
	s.Exec(t, writer, "rm /data/big && mkdir -p /data/a/b && ln -s ../out/a /data/a/link && mv /data/a /data/z && cat /data/z/link && rm -r /data/z")

	clients.Run(t, clients.Newest.Python(t, s, "-c", `
import sys
from e2b import Volume
volume = Volume.connect(sys.argv[1])
assert volume.read_file("/out/a") == "one\ntwo\n"
assert volume.write_file("/sdk/b", "from the SDK").size == 12
assert [entry.path for entry in volume.list("/")] == ["/input", "/out", "/sdk"]`, volumeID))
	prints(t, s, reader, "cat /data/sdk/b", "from the SDK")
	wantObject(t, bucket, "sdk/b", "from the SDK")

	put("input/new.txt", "came later")
	s.Exec(t, reader, "until test -e /data/input/new.txt; do sleep 0.5; done")

	s.Exec(t, reader, "nohup sleep 1000 < /data/out/a > /dev/null 2>&1 &")
	s.Kill(t)
	s.Start(t)
	s.Exec(t, writer, "echo adopted > /data/c")
	s.Stop(t)
	if got := object(t, bucket, "c"); got != "adopted\n" {
		t.Errorf("after a shutdown, the bucket has %q", got)
	}

	s.Start(t)
	prints(t, s, reader, "cat /data/c /proc/$(pgrep -x sleep)/fd/0", "adopted\none\ntwo")
	s.Exec(t, writer, "echo last > /data/d")
	killMount(t, s)
	s.Fails(t, "", "exec", reader, "--", "cat /data/d")
	s.CLI(t, "hibernate", reader)
	prints(t, s, reader, "cat /data/d /proc/$(pgrep -x sleep)/fd/0", "last\none\ntwo")
	s.CLI(t, "rm", writer, reader)
	s.CLI(t, "volume", "rm", "bucket")
	if got := object(t, bucket, "d"); got != "last\n" {
		t.Errorf("after the volume was deleted, the bucket has %q", got)
	}
	s.WaitNoGuests(t)
}

func TestAStuckUploadIsShown(t *testing.T) {
	t.Parallel()
	bucket := harness.S3(t)
	var refusing atomic.Bool
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: bucket.Address})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refusing.Load() && r.Method == http.MethodPut {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	address := strings.Replace(bucket.URL, "http://"+bucket.Address, front.URL, 1)
	s := harness.StartWith(t, harness.Options{Env: bucket.Env})
	s.CLI(t, "volume", "create", "bucket", "--s3", address)
	id := s.Create(t, "--volume", "bucket:/data")
	s.Exec(t, id, "mkfifo go; (echo kept; cat go) >/data/f 2>&1 & until [ -s /data/f ]; do sleep 0.1; done")

	refusing.Store(true)
	s.Fails(t, "cannot write", "volume", "create", "other", "--s3", address)
	s.Fails(t, "Input/output error", "exec", id, "--", "sync /data/f")
	for _, command := range [][]string{{"volume", "ls"}, {"events", id}} {
		harness.Until(t, command[0]+" names the file", func() bool {
			return strings.Contains(s.CLI(t, command...), `"/f" has not reached the bucket`)
		})
	}
	s.Fails(t, "hibernate failed", "hibernate", id)
	refusing.Store(false)
	harness.Until(t, "the problem is gone", func() bool { return !strings.Contains(s.CLI(t, "volume", "ls"), "has not reached") })
	wantObject(t, bucket, "f", "kept\n")
	s.CLI(t, "hibernate", id)
	s.Exec(t, id, "pgrep -x cat")
	s.CLI(t, "rm", id)
	s.WaitNoGuests(t)
}
