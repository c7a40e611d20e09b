package bucketfs

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/minio/minio-go/v7"
)

const (
	// attributesLifetime outlasts the old attributes that s3fs may have cached.
	attributesLifetime = 2 * statLifetime
	// maxSingleCopy is the largest object that S3 copies in one request.
	maxSingleCopy = 5 << 30
)

// attributes are the mode, owner and time that a guest has given to a node.
type attributes struct {
	mode  uint32
	owner fuse.Owner
	// modified is zero unless a time was given after the last write.
	modified time.Time
	// storedAt is zero until the bucket has them.
	storedAt time.Time
}

func (a attributes) expired() bool {
	return !a.storedAt.IsZero() && time.Since(a.storedAt) > attributesLifetime
}

func (a attributes) addTo(header http.Header) {
	for name, value := range map[string]uint32{"Mode": a.mode, "Uid": a.owner.Uid, "Gid": a.owner.Gid} {
		header.Set(metadataPrefix+name, strconv.FormatUint(uint64(value), 10))
	}
	if !a.modified.IsZero() {
		header.Set(metadataPrefix+"Mtime", fmt.Sprintf("%d.%09d", a.modified.Unix(), a.modified.Nanosecond()))
	}
}

// givenAttributes holds the attributes that were given lately, since s3fs loses them in two ways. Version 1.90 never
// stores them if the file has been open since it was made and no write follows. And a stat that crosses a change
// puts the old ones in its cache, from which the next change writes them back.
type givenAttributes struct {
	mu  sync.Mutex
	all map[*node]attributes
}

func (g *givenAttributes) of(n *node) (attributes, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	given, found := g.all[n]
	if !found || given.expired() {
		return attributes{}, false
	}
	return given, true
}

// at returns the node of that name, or nil unless it has any.
func (g *givenAttributes) at(name string) (*node, attributes) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for n, given := range g.all {
		if !given.expired() && n.name() == name {
			return n, given
		}
	}
	return nil, attributes{}
}

func (g *givenAttributes) set(n *node, given attributes) {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.all, func(_ *node, old attributes) bool { return old.expired() })
	g.all[n] = given
}

func (g *givenAttributes) forget(n *node) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.all, n)
}

func (g *givenAttributes) noteWrite(n *node) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if given, found := g.all[n]; found {
		given.modified = time.Time{}
		g.all[n] = given
	}
}

// noteStored does nothing if the node has been given others since.
func (g *givenAttributes) noteStored(n *node, stored attributes) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.all[n] == stored {
		stored.storedAt = time.Now()
		g.all[n] = stored
	}
}

// storeAttributes sends a node's attributes to the bucket unless s3fs has. It needs n.mu, and a file that is uploaded.
func (n *node) storeAttributes() error {
	given, found := n.gateway.given.of(n)
	if !found || !given.storedAt.IsZero() {
		return nil
	}
	if _, parent := n.Parent(); parent != nil && !n.IsDir() {
		if err := n.gateway.bucket.setAttributes(context.Background(), n.gateway.bucket.prefix+n.name(), given); err != nil {
			n.gateway.noteFailure(false, err)
			return err
		}
	}
	n.gateway.given.noteStored(n, given)
	return nil
}

// setAttributes copies an object onto itself, which is how S3 changes metadata. One that has been deleted stays so.
func (b *Bucket) setAttributes(ctx context.Context, key string, given attributes) error {
	object, err := b.client.StatObject(ctx, b.name, key, minio.StatObjectOptions{})
	if minio.ToErrorResponse(err).StatusCode == http.StatusNotFound {
		return nil
	} else if err != nil {
		return err
	}
	header := passedOn(object.Metadata)
	given.addTo(header)
	from := minio.CopySrcOptions{Bucket: b.name, Object: key, MatchETag: object.ETag}
	to := minio.CopyDestOptions{Bucket: b.name, Object: key, ReplaceMetadata: true, UserMetadata: map[string]string{}}
	for name := range header {
		to.UserMetadata[name] = header.Get(name)
	}
	if object.Size > maxSingleCopy {
		_, err = b.client.ComposeObject(ctx, to, from)
	} else {
		_, err = b.client.CopyObject(ctx, to, from)
	}
	return err
}
