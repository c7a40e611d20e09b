package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	s3Address   = "127.0.0.1:8333"
	s3Bucket    = "torpor"
	s3AccessKey = "torpor-test"
	s3SecretKey = "torpor-test-secret"
)

// Bucket is an empty prefix on a real S3 server.
type Bucket struct {
	// URL is the value for `serve --archive`, and Env holds the credentials.
	URL string
	Env []string
	// Address is the S3 server's host and port.
	Address string

	Client       *minio.Client
	Name, Prefix string
}

var s3Prefixes atomic.Int32

// S3 returns a new prefix. SeaweedFS is started on first use, and ends with the package.
func S3(t testing.TB) Bucket {
	t.Helper()
	client, err := startS3()
	if err != nil {
		t.Fatal(err)
	}
	prefix := fmt.Sprintf("test%d/", s3Prefixes.Add(1))
	return Bucket{
		URL:     fmt.Sprintf("s3://%s/%s?endpoint=http://%s", s3Bucket, prefix, s3Address),
		Env:     []string{"AWS_ACCESS_KEY_ID=" + s3AccessKey, "AWS_SECRET_ACCESS_KEY=" + s3SecretKey},
		Address: s3Address, Client: client, Name: s3Bucket, Prefix: prefix,
	}
}

var startS3 = sync.OnceValues(func() (*minio.Client, error) {
	if err := requireIsolation(); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "s3-")
	if err != nil {
		return nil, err
	}
	config := filepath.Join(dir, "s3.json")
	identities := fmt.Sprintf(`{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
		"credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, s3AccessKey, s3SecretKey)
	if err := os.WriteFile(config, []byte(identities), 0o600); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	// Left to themselves, the sockets of every package's server would share one path in /tmp.
	cmd := exec.Command("unshare", "--mount", "sh", "-c", `exec 3<"$0"; mount -t tmpfs tmpfs /tmp && exec /proc/self/fd/3 "$@"`,
		Cache("tools", "weed"), "server", "-dir="+dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=0", "-volume.minFreeSpace=100MiB",
		"-s3", "-s3.port.iceberg=0", "-s3.config="+config)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, cleanEnv(), log, log
	if _, err := os.Stat(Cache("tools", "weed")); err != nil {
		return nil, fmt.Errorf("%w: run `make test-deps` first", err)
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	client, err := minio.New(s3Address, &minio.Options{Creds: credentials.NewStaticV4(s3AccessKey, s3SecretKey, ""), MaxRetries: 1})
	if err != nil {
		return nil, err
	}
	err = poll(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_ = client.MakeBucket(ctx, s3Bucket, minio.MakeBucketOptions{}) // the write below is the test
		_, err := client.PutObject(ctx, s3Bucket, "ready", strings.NewReader("yes"), 3, minio.PutObjectOptions{})
		return err
	})
	if err != nil {
		text, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("SeaweedFS did not start: %w\n%s", err, tail(string(text)))
	}
	return client, nil
})
