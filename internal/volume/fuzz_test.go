package volume

import (
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"torpor/internal/sandbox"
)

func FuzzParseBucket(f *testing.F) {
	for _, address := range []string{"s3://bucket", "s3://bucket/a/../b/?endpoint=http://127.0.0.1:9000&region=here", "s3://bucket/%2e%2e/%00?region=%00", "s3://a:b@c", "s3://bucket?x;y"} {
		f.Add(address)
	}
	f.Fuzz(func(t *testing.T, address string) {
		b, err := parseBucket(address)
		if err != nil {
			if sandbox.KindOf(err) != sandbox.Invalid {
				t.Fatalf("the refusal is not for users: %v", err)
			}
			return
		}
		if name, _, _ := strings.Cut(b.path, "/"); !bucketPattern.MatchString(name) || !fs.ValidPath(b.path) {
			t.Errorf("the path is %q", b.path)
		}
		if strings.ContainsRune(b.remote()+strings.Join(b.environment(), ""), 0) {
			t.Errorf("rclone cannot be started with %q", b)
		}
	})
}

func FuzzLocalPath(f *testing.F) {
	for _, name := range []string{"/", "a/b", "../../etc", "//a/./../..", "a\x00b", "\xff"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if got, err := local(name); err == nil && (!filepath.IsLocal(got) || got != filepath.Clean(got)) {
			t.Errorf("local(%q) = %q", name, got)
		}
	})
}
