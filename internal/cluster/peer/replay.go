package peer

import (
	"io"
	"net/http"
	"sync"

	"torpor/internal/cluster/detour"
)

// maxRecorded is how much of its body a request may read and still take a detour.
const maxRecorded = 4 << 20

// recording keeps the start of a request's body, so that it can be read again.
type recording struct {
	source io.ReadCloser

	mu   sync.Mutex
	kept []byte
}

// replay reads the body from its start. It adds to the recording while the detour is open.
func (r *recording) replay(route *detour.Detour) io.ReadCloser {
	if r.source == http.NoBody {
		return http.NoBody
	}
	return &replay{recording: r, route: route}
}

type replay struct {
	*recording
	route  *detour.Detour
	offset int
}

func (r *replay) Read(data []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.offset < len(r.kept) {
		n := copy(data, r.kept[r.offset:])
		r.offset += n
		return n, nil
	}
	if len(r.kept) >= maxRecorded {
		r.route.Settle()
	}
	if _, taken := r.route.Taken(); taken {
		return 0, detour.ErrTaken
	}
	recorded := r.route.Open()
	n, err := r.source.Read(data)
	if recorded {
		r.kept = append(r.kept, data[:n]...)
		r.offset += n
	}
	return n, err
}

// Close leaves the body for the next reader. The server closes it in the end.
func (*replay) Close() error { return nil }

// withheld discards the answer of a request that takes a detour. Any other answer rules one out.
type withheld struct {
	http.ResponseWriter
	route *detour.Detour
}

func (w *withheld) discards() bool {
	w.route.Settle()
	_, taken := w.route.Taken()
	return taken
}

func (w *withheld) WriteHeader(status int) {
	if !w.discards() {
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *withheld) Write(data []byte) (int, error) {
	if w.discards() {
		return len(data), nil
	}
	return w.ResponseWriter.Write(data)
}

func (w *withheld) FlushError() error {
	if w.discards() {
		return nil
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Flush is what Connect looks for.
func (w *withheld) Flush() { _ = w.FlushError() }

func (w *withheld) Unwrap() http.ResponseWriter { return w.ResponseWriter }
