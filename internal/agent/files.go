package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/wire"
	"torpor/internal/wire/filesystempb"
)

// File names a file in a guest.
type File struct {
	// A relative Path is taken from the home of User, who also comes to own an upload.
	Path, User string
	// Mode is for uploads. If it is zero, a file keeps its mode and a new one gets 0644.
	Mode fs.FileMode
	// Metadata is for uploads, and replaces what the file had.
	Metadata map[string]string
}

func (f File) request(ctx context.Context, method string, body io.Reader) (*http.Request, error) {
	query := url.Values{"path": {f.Path}}
	if f.Mode != 0 {
		query.Set("mode", strconv.FormatUint(uint64(f.Mode.Perm()), 8))
	}
	if len(f.Metadata) > 0 {
		metadata := url.Values{}
		for key, value := range f.Metadata {
			metadata.Set(key, value)
		}
		query.Set("metadata", metadata.Encode())
	}
	request, err := http.NewRequestWithContext(ctx, method, baseURL+wire.FilesRoute+"?"+query.Encode(), body)
	if err != nil {
		return nil, fmt.Errorf("make file request: %w", err)
	}
	if f.User != "" {
		request.Header.Set(wire.UserHeader, url.QueryEscape(f.User))
	}
	return request, nil
}

// Upload writes a file, and makes its parents. The file changes all at once when content ends; if
// content fails, the old file stays and the error wraps that of content.
func (c *Client) Upload(ctx context.Context, file File, content io.Reader) (*filesystempb.EntryInfo, error) {
	source := &watchedReader{reader: content}
	defer source.stop()
	request, err := file.request(ctx, http.MethodPut, source)
	if err != nil {
		return nil, err
	}
	request.ContentLength = -1
	response, err := c.transport.pool.RoundTrip(request)
	if err != nil {
		if failure := source.failure.Load(); failure != nil {
			return nil, fmt.Errorf("read upload: %w", *failure)
		}
		return nil, explain(ctx, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, readFailure(response)
	}
	entry := &filesystempb.EntryInfo{}
	data, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxMessageBytes))
	if err == nil {
		err = boundedCodec{}.Unmarshal(data, entry)
	}
	if err != nil {
		return nil, explain(ctx, err)
	}
	return entry, nil
}

// watchedReader tells a failure of the source from one of the guest.
type watchedReader struct {
	failure atomic.Pointer[error]

	mu     sync.Mutex
	reader io.Reader
}

// stop gives the source back to its owner. After an early answer, net/http would go on reading it.
func (r *watchedReader) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reader = nil
}

func (r *watchedReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reader == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := r.reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.failure.Store(&err)
	}
	return n, err
}

// Content is a file on its way out of a guest. Close it. The guest decides how long it is.
type Content struct {
	io.ReadCloser
	// Size is -1 if it is not known beforehand.
	Size     int64
	Modified time.Time
	// Range is the Content-Range, when this is a part of the file.
	Range string
}

// ErrBadRange matches a range that lies outside the file.
var ErrBadRange = sandbox.Errorf(sandbox.Invalid, "the range is malformed or lies outside the file")

var contentRange = regexp.MustCompile(`^bytes \d{1,19}-\d{1,19}/\d{1,19}$`)

// Download opens a file.
func (c *Client) Download(ctx context.Context, file File) (*Content, error) {
	return c.DownloadRange(ctx, file, "")
}

// DownloadRange opens the part of a file that an HTTP Range header names. A header that names
// several parts gives the whole file.
func (c *Client) DownloadRange(ctx context.Context, file File, byteRange string) (*Content, error) {
	request, err := file.request(ctx, http.MethodGet, nil)
	if err != nil {
		return nil, err
	}
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	response, err := c.transport.pool.RoundTrip(request)
	if err != nil {
		return nil, explain(ctx, err)
	}
	content := &Content{ReadCloser: response.Body, Size: response.ContentLength}
	content.Modified, _ = http.ParseTime(response.Header.Get("Last-Modified"))
	if response.StatusCode == http.StatusOK {
		return content, nil
	}
	content.Range = response.Header.Get("Content-Range")
	if response.StatusCode == http.StatusPartialContent && contentRange.MatchString(content.Range) {
		return content, nil
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return nil, ErrBadRange
	}
	return nil, readFailure(response)
}
