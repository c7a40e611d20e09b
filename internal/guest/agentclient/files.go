package agentclient

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"time"

	"torpor/internal/guest/wire"
	"torpor/internal/sandbox"
)

// pieceBytes is how much of a transfer moves at once. System calls and packets are costly in a guest.
const pieceBytes = 512 << 10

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

// Content is a file on its way out of a guest. Close it. The guest decides how long it is.
type Content struct {
	io.ReadCloser
	// Size is -1 if it is not known beforehand.
	Size     int64
	Modified time.Time
	// Range is the Content-Range, when this is a part of the file.
	Range string
}

// WriteTo gives io.Copy a buffer that suits the file.
func (c *Content) WriteTo(w io.Writer) (int64, error) {
	size := int64(pieceBytes)
	if c.Size >= 0 {
		size = min(size, max(c.Size, 1))
	}
	return io.CopyBuffer(struct{ io.Writer }{w}, c.ReadCloser, make([]byte, size))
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
	response, err := c.transport.conns.RoundTrip(request)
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
