package volumes

import (
	"fmt"
	"io"
	"strings"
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

func TestS3(t *testing.T) {
	t.Parallel()
	bucket := harness.S3(t)
	_, err := bucket.Client.PutObject(t.Context(), bucket.Name, bucket.Prefix+"/input/old.txt", strings.NewReader("was there"), 9, minio.PutObjectOptions{})
	if err != nil {
		t.Fatal(err)
	}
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
	s.CLI(t, "rm", writer, reader)
	s.CLI(t, "volume", "rm", "bucket")
	if got := object(t, bucket, "d"); got != "last\n" {
		t.Errorf("after the volume was deleted, the bucket has %q", got)
	}
	s.WaitNoGuests(t)
}
