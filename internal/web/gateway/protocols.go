package gateway

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/guest/agentclient"
)

// This file chooses between HTTP/1.1 and HTTP/2 for a port. Plain TCP has no way to agree on one, and a
// question ahead of each request would upset the servers that answer only once. So a port is asked only
// after it has failed to answer in HTTP/1.1.

const (
	probeTimeout = 5 * time.Second
	// http2Memory is how long a port that spoke only HTTP/2 is asked before it gets a request.
	http2Memory = time.Minute
	// maxRewind is how much of a body may have been sent in HTTP/1.1 for the request to be sent again.
	maxRewind = 256 << 10

	http1Probe = "OPTIONS * HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
	// http2Probe is the client's preface, with empty settings. A server answers with its own settings.
	http2Probe    = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	settingsFrame = 4
)

// portTransport speaks HTTP/1.1, except for gRPC and to a port that speaks only HTTP/2.
type portTransport struct {
	http1, http2 http.RoundTripper
	// spokeHTTP2 holds the hosts that lately spoke only HTTP/2.
	spokeHTTP2 sync.Map
}

func newPortTransport() *portTransport {
	http2 := newDialingTransport()
	http2.Protocols = new(http.Protocols)
	http2.Protocols.SetUnencryptedHTTP2(true)
	return &portTransport{http1: newExactTransport(newDialingTransport()), http2: http2}
}

func (t *portTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx := r.Context()
	if _, known := t.spokeHTTP2.Load(r.URL.Host); isGRPC(r.Header) || (known && refusesHTTP1(ctx)) {
		return t.http2.RoundTrip(r)
	}
	first, second := r.WithContext(ctx), r.WithContext(ctx)
	body := &rewindable{source: r.Body}
	if r.Body != nil {
		first.Body, second.Body = io.NopCloser(readerFunc(body.read)), io.NopCloser(readerFunc(body.reread))
	}
	response, err := t.http1.RoundTrip(first)
	reached := !errors.Is(err, agentclient.ErrPortClosed) && !errors.Is(err, agentclient.ErrTooManyTunnels)
	// A server that speaks both may have acted on the request, so it must not get it again.
	if err == nil || !reached || r.Header.Get("Upgrade") != "" || !answersHTTP2(ctx) || !refusesHTTP1(ctx) {
		body.answered.Store(true)
		return response, err
	}
	if _, known := t.spokeHTTP2.LoadOrStore(r.URL.Host, true); !known {
		time.AfterFunc(http2Memory, func() { t.spokeHTTP2.Delete(r.URL.Host) })
	}
	body.rewound.Store(true)
	return t.http2.RoundTrip(second)
}

func answersHTTP2(ctx context.Context) bool {
	frameHead, _ := probePort(ctx, http2Probe)
	return len(frameHead) > 3 && frameHead[0] == 0 && frameHead[3] == settingsFrame
}

// refusesHTTP1 is false for a server that is merely slow.
func refusesHTTP1(ctx context.Context) bool {
	answer, timedOut := probePort(ctx, http1Probe)
	return !timedOut && !strings.HasPrefix(answer, "HTTP/")
}

// probePort returns the first bytes with which the port of a request's context answers a question.
func probePort(ctx context.Context, question string) (answer string, timedOut bool) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := dialPort(ctx)
	if err != nil {
		return "", ctx.Err() != nil
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, _ = io.WriteString(conn, question) // A server that has hung up may still have answered.
	head, _ := bufio.NewReader(conn).Peek(len("HTTP/"))
	return string(head), ctx.Err() != nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(data []byte) (int, error) { return f(data) }

var errNotRewindable = errors.New("too much of the body was sent to send it again")

// rewindable keeps the start of a body, so that a second attempt can read it from its beginning.
type rewindable struct {
	source            io.Reader
	answered, rewound atomic.Bool

	// mu is held during a read of source, which the first attempt may still be in when the second begins.
	mu   sync.Mutex
	kept []byte
	lost bool
}

func (b *rewindable) read(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rewound.Load() {
		return 0, io.ErrClosedPipe
	}
	n, err := b.source.Read(data)
	b.lost = b.lost || b.answered.Load() || len(b.kept)+n > maxRewind
	if b.lost {
		b.kept = nil
	} else {
		b.kept = append(b.kept, data[:n]...)
	}
	return n, err
}

func (b *rewindable) reread(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lost {
		return 0, errNotRewindable
	} else if len(b.kept) == 0 {
		return b.source.Read(data)
	}
	n := copy(data, b.kept)
	b.kept = b.kept[n:]
	return n, nil
}

// isGRPC is false for gRPC-Web, which any version of HTTP carries.
func isGRPC(header http.Header) bool {
	subtype, found := strings.CutPrefix(header.Get("Content-Type"), "application/grpc")
	return found && (subtype == "" || subtype[0] == '+' || subtype[0] == ';')
}

// headOnly are the headers that mean nothing in a trailer.
var headOnly = []string{"Content-Type", "Content-Length", "Date"}

// sendStatusLast turns an answer that has only a gRPC status into one whose trailers hold it. A client takes
// the status from the headers only if they also end the stream, which no proxy on the way promises.
func sendStatusLast(response *http.Response) {
	if response.Header.Get("Grpc-Status") == "" {
		return
	}
	response.Trailer = http.Header{}
	for name, values := range response.Header {
		if !slices.Contains(headOnly, name) {
			response.Trailer[name] = values
			delete(response.Header, name)
		}
	}
	response.Header.Del("Content-Length") // HTTP/1.1, as between workers, has trailers only after chunks.
}
