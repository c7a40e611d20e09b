package bucketfs

import (
	"cmp"
	"context"
	"crypto/subtle"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7/pkg/s3utils"

	"torpor/internal/base/wait"
)

const (
	signatureLifetime = 15 * time.Minute
	metadataPrefix    = "X-Amz-Meta-"
	copySourceHeader  = "X-Amz-Copy-Source"
	directiveHeader   = "X-Amz-Metadata-Directive"
)

// gateway is the S3 server that s3fs talks to, on loopback. It signs each request with the server's
// credentials, of which s3fs knows too few kinds, and keeps late changes from replacing newer objects.
// It shows the volume's prefix as a whole bucket, since s3fs 1.97 cannot mount a prefix.
type gateway struct {
	bucket *Bucket
	// accessKey is a secret that only this mount's s3fs has.
	accessKey string
	changes   *changes
	given     givenAttributes
	// folderObject is that constant, or empty.
	folderObject string

	mu sync.Mutex
	// readFailedAt is when the bucket last failed to say what it holds.
	readFailedAt time.Time
	// refusal is why the last upload failed.
	refusal string
}

// request is a call to the bucket.
type request struct {
	method, key string
	// source is the name in the volume that a copy reads.
	source string
	query  url.Values
	header http.Header
	body   io.Reader
	length int64
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	accessKey, _, _ := strings.Cut(credential, "/")
	if subtle.ConstantTimeCompare([]byte(accessKey), []byte(g.accessKey)) != 1 {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	_, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	call := request{method: r.Method, key: g.bucket.prefix + key, query: r.URL.Query(), header: passedOn(r.Header), body: r.Body, length: r.ContentLength}
	_, escapedSource, _ := strings.Cut(strings.TrimPrefix(r.Header.Get(copySourceHeader), "/"), "/")
	call.source, _ = url.PathUnescape(escapedSource) // s3fs has escaped it.
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	response, err := g.route(r.Context(), call)
	if err != nil {
		g.noteFailure(reads, err)
		w.WriteHeader(http.StatusBadGateway) // s3fs does not try again after this status.
		return
	}
	defer response.Body.Close()
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	_, _ = io.Copy(w, response.Body) // s3fs sees that the body is short.
}

func (g *gateway) route(ctx context.Context, call request) (*http.Response, error) {
	isFolder := strings.HasSuffix(call.key, "/")
	switch {
	case call.method == http.MethodGet && call.query.Has("prefix"):
		return g.list(ctx, call)
	case call.method == http.MethodGet && call.key == g.bucket.prefix:
		// s3fs checks the bucket as it starts. A volume must mount in an outage too, or its sandboxes could not wake.
		return answer(http.StatusOK), nil
	case call.method == http.MethodHead && call.key == g.bucket.prefix:
		return bareFolder(), nil
	case call.method == http.MethodGet:
		return g.bucket.send(ctx, call)
	case call.method == http.MethodHead && isFolder:
		return g.describeFolder(ctx, call)
	case call.method == http.MethodHead:
		return g.describeFile(ctx, call)
	case isFolder:
		return g.withGiven(ctx, call, g.changeFolder)
	}
	return g.withGiven(ctx, call, g.changeFile)
}

// withGiven makes a change that stores metadata carry the attributes that its node was given.
func (g *gateway) withGiven(ctx context.Context, call request, change func(context.Context, request) (*http.Response, error)) (*http.Response, error) {
	name := cmp.Or(call.source, strings.TrimPrefix(call.key, g.bucket.prefix))
	n, given := g.given.at(strings.TrimSuffix(name, "/"))
	if n == nil || call.header.Get(metadataPrefix+"Mode") == "" {
		return change(ctx, call)
	}
	given.addTo(call.header)
	response, err := change(ctx, call)
	if err == nil && given.storedAt.IsZero() {
		g.given.noteStored(n, given)
	}
	return response, err
}

// passedOn leaves out s3fs's signature, and its ACL and storage class, which many buckets and policies refuse.
func passedOn(header http.Header) http.Header {
	kept := http.Header{}
	for name, values := range header {
		if name == "Content-Type" || name == "Content-Md5" || name == "Range" || name == directiveHeader ||
			strings.HasPrefix(name, metadataPrefix) || strings.HasPrefix(name, copySourceHeader) {
			kept[name] = values
		}
	}
	return kept
}

func answer(status int) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody}
}

func (g *gateway) changeFile(ctx context.Context, call request) (*http.Response, error) {
	if proceed, err := g.changes.spareNewer(ctx, &call); err != nil || !proceed {
		return answer(http.StatusNoContent), err
	}
	if call.source != "" {
		call.header.Set(copySourceHeader, "/"+g.bucket.name+"/"+s3utils.EncodePath(g.bucket.prefix+call.source))
	}
	return g.bucket.send(ctx, call)
}

func (g *gateway) noteFailure(reads bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if reads {
		g.readFailedAt = time.Now()
	}
	g.refusal = err.Error()
}

// lastFailure gives the time of the last failed read, and the cause of the last failure of any kind.
func (g *gateway) lastFailure() (readFailedAt time.Time, cause string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.readFailedAt, g.refusal
}

// send returns an error for every answer but a success or "not found". It repeats a request that has no body.
func (b *Bucket) send(ctx context.Context, call request) (response *http.Response, err error) {
	for attempt := 1; ; attempt++ {
		if response, err = b.sendOnce(ctx, call); err == nil {
			missing := response.StatusCode == http.StatusNotFound && call.method != http.MethodPut && call.method != http.MethodPost
			if response.StatusCode < http.StatusMultipleChoices || missing {
				return response, nil
			}
			if err = refusalIn(response); response.StatusCode < http.StatusInternalServerError {
				return nil, err
			}
		}
		if call.length != 0 || attempt == maxAttempts || !wait.For(ctx, time.Duration(attempt)*100*time.Millisecond) {
			return nil, err
		}
	}
}

func (b *Bucket) sendOnce(ctx context.Context, call request) (*http.Response, error) {
	signed, err := b.client.PresignHeader(ctx, call.method, b.name, call.key, signatureLifetime, call.query, call.header)
	if err != nil {
		return nil, err
	}
	if call.length == 0 {
		call.body = nil
	}
	out, err := http.NewRequestWithContext(ctx, call.method, signed.String(), call.body)
	if err != nil {
		return nil, errors.New("the object's name is not valid") // The error would show the signature.
	}
	out.ContentLength = call.length
	maps.Copy(out.Header, call.header)
	return b.transport.RoundTrip(out)
}

func refusalIn(response *http.Response) error {
	defer response.Body.Close()
	var refusal struct{ Message string }
	_ = xml.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&refusal) // The status will do.
	return fmt.Errorf("the bucket answered %.200s", cmp.Or(refusal.Message, response.Status))
}
