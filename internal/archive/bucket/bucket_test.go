package bucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/sandbox"
	"torpor/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func s3URL(t *testing.T) string {
	server := harness.S3(t)
	for _, pair := range server.Env {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	return server.URL
}

func open(t *testing.T, location string) Bucket {
	t.Helper()
	b, err := Open(location)
	must(t, err)
	return b
}

func eachKind(t *testing.T, test func(*testing.T, Bucket)) {
	t.Run("file", func(t *testing.T) { test(t, open(t, "file://"+filepath.Join(t.TempDir(), "new", "archive"))) })
	t.Run("s3", func(t *testing.T) { test(t, open(t, s3URL(t))) })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestObjectsAreStoredReplacedAndDeleted(t *testing.T) {
	eachKind(t, func(t *testing.T, b Bucket) {
		ctx := t.Context()
		for _, want := range [][]byte{[]byte("one"), {}, bytes.Repeat([]byte("large"), 1<<20)} {
			must(t, b.Put(ctx, "a/b", want))
			if got, err := b.Get(ctx, "a/b", int64(len(want))); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("Get = %d bytes, %v; want %d", len(got), err, len(want))
			}
		}
		if _, err := b.Get(ctx, "a/b", 10); sandbox.KindOf(err) != sandbox.Damaged {
			t.Errorf("Get beyond the limit: %v", err)
		}
		if found, err := b.Has(ctx, "a/b"); !found || err != nil {
			t.Errorf("Has = %v, %v", found, err)
		}
		must(t, b.Delete(ctx, "a/b"))
		must(t, b.Delete(ctx, "a/b"))
		if found, err := b.Has(ctx, "a/b"); found || err != nil {
			t.Errorf("Has after Delete = %v, %v", found, err)
		}
		if _, err := b.Get(ctx, "a/b", 10); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("Get after Delete: %v", err)
		}
	})
}

func TestListShowsOneFolderWhole(t *testing.T) {
	eachKind(t, func(t *testing.T, b Bucket) {
		ctx := t.Context()
		var want, got []string
		var group errgroup.Group
		group.SetLimit(8)
		for i := range 1010 { // more than one page of S3's
			key := fmt.Sprintf("a/%d/%04d", i%3, i)
			want = append(want, key)
			group.Go(func() error { return b.Put(ctx, key, []byte("x")) })
		}
		must(t, errors.Join(group.Wait(), b.Put(ctx, "ab/other", nil)))
		note := func(object Object) error {
			if time.Since(object.Modified).Abs() > time.Hour {
				t.Errorf("%s was modified at %v", object.Key, object.Modified)
			}
			got = append(got, object.Key)
			return nil
		}
		must(t, errors.Join(b.List(ctx, "a", note), b.List(ctx, "absent", note)))
		slices.Sort(want)
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("listed %d keys, want %d", len(got), len(want))
		}

		cancelled, cancel := context.WithCancel(ctx)
		defer cancel()
		if err := b.List(cancelled, "a", func(Object) error { cancel(); return nil }); err == nil {
			t.Error("a cancelled listing passed for a whole one")
		}
	})
}

func TestKeysStayInside(t *testing.T) {
	eachKind(t, func(t *testing.T, b Bucket) {
		for _, key := range []string{"", ".", "../x", "/x", "a/../../x", "a//b", "a/.hidden"} {
			if err := b.Put(t.Context(), key, nil); err == nil {
				t.Errorf("Put(%q) succeeded", key)
			}
		}
	})
}

// Were these taken for a missing object, a mistyped flag would look like an empty archive.
func TestS3FailuresAreNotAbsence(t *testing.T) {
	location := s3URL(t)
	check := func(what string, b Bucket) {
		if _, err := b.Get(t.Context(), "key", 10); err == nil || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("Get with %s: %v", what, err)
		}
	}
	check("a missing bucket", open(t, strings.Replace(location, "s3://torpor", "s3://absent", 1)))
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
	check("a wrong secret", open(t, location))
}

func TestBadLocationsAreExplained(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_ACCESS_KEY", "")
	for location, want := range map[string]string{
		"/var/archive":                                  "file:///PATH",
		"gs://bucket":                                   "s3://BUCKET",
		"file://relative/path":                          "three slashes",
		"s3://":                                         "bucket's name",
		"s3://key:hunter2@bucket":                       "keep credentials out",
		"s3://bucket/a/../b":                            "prefix",
		"s3://bucket?endpiont=x":                        "no option",
		"s3://bucket?endpoint=localhost:9000":           "http://HOST:PORT",
		"s3://bucket?endpoint=http://127.0.0.1:1":       "AWS_ACCESS_KEY_ID",
		"s3://bucket?endpoint=http://a&credentials=foo": "role",
	} {
		_, err := Open(location)
		if sandbox.KindOf(err) != sandbox.Invalid || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Open(%q) = %v, want it to mention %q", location, err, want)
		}
	}
}

func FuzzOpen(f *testing.F) {
	f.Add("s3://bucket/a/b?endpoint=http://127.0.0.1:1&region=x")
	f.Add("file:///mnt/archive")
	f.Setenv("AWS_ACCESS_KEY_ID", "key")
	f.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	f.Fuzz(func(t *testing.T, location string) {
		opened, err := Open(location)
		switch b := opened.(type) {
		case directory:
			if !filepath.IsAbs(string(b)) {
				t.Errorf("%q is the directory %q", location, b)
			}
		case *s3:
			if checkKey(b.prefix+"key") != nil {
				t.Errorf("%q has the prefix %q", location, b.prefix)
			}
		default:
			if sandbox.KindOf(err) != sandbox.Invalid {
				t.Errorf("Open(%q): %v", location, err)
			}
		}
	})
}
