package bucketfs

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"
)

const (
	// writerHeader names the mount that stored an object.
	writerHeader = metadataPrefix + "Torpor-Writer"
	// lateAfter is the age from which a change is compared with the bucket. S3 tells times in whole seconds.
	lateAfter = time.Second
)

// changes are the changes that guests have begun and the bucket does not have yet. A host that was
// frozen or cut off sends its own long after others have gone on, so each is dated.
type changes struct {
	bucket *Bucket
	// writer is this mount's value for writerHeader.
	writer string

	mu  sync.Mutex
	all map[*change]bool
}

// change covers a path and all beneath it. Its fields are guarded by changes.mu.
type change struct {
	path  func() string
	began time.Time
	// aside is the suffix of the name that takes the change, once it has met a newer object.
	aside string
}

// wallClock also counts the time for which the machine was suspended.
func wallClock() time.Time { return time.Now().Round(0) }

func (c *changes) begin(path func() string) *change {
	c.mu.Lock()
	defer c.mu.Unlock()
	begun := &change{path: path, began: wallClock()}
	c.all[begun] = true
	return begun
}

func (c *changes) end(ended *change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.all, ended)
}

// during dates an operation on a path, until the returned function is called.
func (c *changes) during(path string) (end func()) {
	begun := c.begin(func() string { return path })
	return func() { c.end(begun) }
}

// latest returns the newest change that covers a key, and a copy of it.
func (c *changes) latest(key string) (found *change, state change) {
	name := strings.TrimPrefix(key, c.bucket.prefix)
	c.mu.Lock()
	defer c.mu.Unlock()
	for one := range c.all {
		if within(name, one.path()) && one.began.After(state.began) {
			found, state = one, *one
		}
	}
	return found, state
}

func within(name, folder string) bool { return strings.HasPrefix(name+"/", folder+"/") }

// spareNewer sends a write to NAME.conflict-TIME, and drops a delete, if another has stored the object
// since the change began.
func (c *changes) spareNewer(ctx context.Context, call *request) (proceed bool, err error) {
	inParts := call.query.Has("uploadId")
	if !inParts && call.method != http.MethodDelete {
		call.header.Set(writerHeader, c.writer)
	}
	found, state := c.latest(call.key)
	if found == nil {
		return true, nil
	}
	isFile := c.bucket.prefix+state.path() == call.key
	if c.bucket.prefix+call.source == call.key {
		call.source += state.aside // A change of attributes must not copy the other's file over this host's.
	}
	// Of an upload in parts, only the first and last requests are compared.
	if state.aside == "" && (!inParts || call.method == http.MethodPost) {
		newer, err := c.storedSince(ctx, call.key, state.began)
		if err != nil || !newer {
			return true, err
		}
		if call.method == http.MethodDelete {
			return false, nil
		}
		if inParts {
			return false, errors.New("another has replaced the file during its upload")
		}
		state.aside = conflictSuffix(time.Now())
		if isFile {
			c.mu.Lock()
			found.aside = state.aside
			c.mu.Unlock()
		}
	}
	call.key += state.aside
	return true, nil
}

func conflictSuffix(at time.Time) string {
	return ".conflict-" + at.UTC().Format("20060102T150405.000Z")
}

// storedSince compares two ages, so the bucket's clock need not agree with this host's.
func (c *changes) storedSince(ctx context.Context, key string, began time.Time) (bool, error) {
	age := wallClock().Sub(began)
	if age < lateAfter {
		return false, nil
	}
	response, err := c.bucket.send(ctx, request{method: http.MethodHead, key: key})
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound || response.Header.Get(writerHeader) == c.writer {
		return false, nil
	}
	stored, storedErr := http.ParseTime(response.Header.Get("Last-Modified"))
	now, nowErr := http.ParseTime(response.Header.Get("Date"))
	return now.Sub(stored)+lateAfter <= age, errors.Join(storedErr, nowErr)
}
