package volumes

import (
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/minio/minio-go/v7"

	"torpor/test/clients"
	"torpor/test/harness"
)

func object(t *testing.T, bucket harness.Bucket, name string) string {
	t.Helper()
	reader, err := bucket.Client.GetObject(t.Context(), bucket.Name, bucket.Prefix+"/"+name, minio.GetObjectOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reader.Close() }()
	data, _ := io.ReadAll(reader) // it may not be there yet
	return string(data)
}

func awaitObject(t *testing.T, bucket harness.Bucket, name, want string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if got := object(t, bucket, name); got != want {
			return fmt.Errorf("object %s holds %q, want %q", name, got, want)
		}
		return nil
	})
}

func killRclone(t *testing.T, s *harness.Server) {
	t.Helper()
	for _, process := range s.Held().Processes {
		var pid int
		if _, err := fmt.Sscan(process, &pid); err == nil && strings.Contains(process, "rclone mount") {
			_ = syscall.Kill(pid, syscall.SIGKILL)
			harness.Until(t, "rclone ends", func() bool { return syscall.Kill(pid, 0) != nil })
			return
		}
	}
	t.Fatalf("no rclone among %q", s.Held().Processes)
}

func TestS3(t *testing.T) {
	t.Parallel()
	bucket := harness.S3(t)
	put := func(name, text string) {
		_, err := bucket.Client.PutObject(t.Context(), bucket.Name, bucket.Prefix+"/"+name, strings.NewReader(text), int64(len(text)), minio.PutObjectOptions{})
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
	awaitObject(t, bucket, "out/a", "one\ntwo\n")
	s.Fails(t, "Read-only", "exec", reader, "--", "sudo touch /data/new")
	s.Fails(t, "", "exec", writer, "--", "head -c 40M /dev/zero > /data/big")
	s.Exec(t, writer, "rm /data/big")

	clients.Run(t, clients.Newest.Python(t, s, "-c", `
import sys
from e2b import Volume
volume = Volume.connect(sys.argv[1])
assert volume.read_file("/out/a") == "one\ntwo\n"
assert volume.write_file("/sdk/b", "from the SDK").size == 12
assert [entry.path for entry in volume.list("/")] == ["/input", "/out", "/sdk"]`, volumeID))
	prints(t, s, reader, "cat /data/sdk/b", "from the SDK")
	awaitObject(t, bucket, "sdk/b", "from the SDK")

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
	killRclone(t, s)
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
