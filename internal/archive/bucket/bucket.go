// Package bucket stores small objects by key, in S3 or in a directory.
package bucket

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"strings"
	"time"

	"torpor/internal/sandbox"
)

// Bucket is safe for concurrent use. Keys are slash-separated paths with no element that is empty
// or begins with a dot. A read or list sees every write that has returned.
type Bucket interface {
	// Put stores or replaces an object. It appears whole or not at all, and is durable on return.
	Put(ctx context.Context, key string, data []byte) error
	// Get gives fs.ErrNotExist for a missing object, and sandbox.Damaged for one over limit bytes.
	Get(ctx context.Context, key string, limit int64) ([]byte, error)
	Has(ctx context.Context, key string) (bool, error)
	// Delete of a missing object is no error.
	Delete(ctx context.Context, key string) error
	// List visits the objects beneath a folder, in no particular order. visit may delete them.
	List(ctx context.Context, folder string, visit func(Object) error) error
}

// Object describes one stored object.
type Object struct {
	Key      string
	Modified time.Time
}

// Open checks a location, such as s3://bucket/prefix or file:///path. It sends no request.
func Open(location string) (Bucket, error) {
	parsed, err := url.Parse(location)
	switch {
	case err != nil:
		return nil, sandbox.Errorf(sandbox.Invalid, "the archive's location is not a URL: use s3://BUCKET/PREFIX or file:///PATH")
	case parsed.User != nil:
		return nil, sandbox.Errorf(sandbox.Invalid, "keep credentials out of the archive's URL: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case parsed.Scheme == "s3":
		return openS3(parsed)
	case parsed.Scheme == "file":
		return openDirectory(parsed)
	}
	return nil, sandbox.Errorf(sandbox.Invalid, "%.200q is not an archive's location: use s3://BUCKET/PREFIX or file:///PATH", location)
}

func checkKey(key string) error {
	if !fs.ValidPath(key) || strings.Contains("/"+key, "/.") {
		return fmt.Errorf("invalid key %.100q", key)
	}
	return nil
}

func readAtMost(r io.Reader, key string, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, sandbox.Errorf(sandbox.Damaged, "the archive's object %s is larger than Torpor ever writes it", key)
	}
	return data, err
}
