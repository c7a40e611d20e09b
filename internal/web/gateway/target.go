package gateway

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// This file gives a server inside a sandbox the target of a request line, byte for byte. Go would
// otherwise decode and encode again any path that holds a character such as | or {.

// targetOf returns the path and query that the client sent. It is empty for a target such as * that has none.
func targetOf(r *http.Request) string {
	target := r.RequestURI
	if !strings.HasPrefix(target, "/") { // A client that takes the server for a proxy sends a whole URL.
		_, rest, _ := strings.Cut(target, "://")
		start := strings.IndexAny(rest, "/?")
		if start < 0 {
			return ""
		}
		target = "/" + strings.TrimPrefix(rest[start:], "/")
	}
	return strings.ReplaceAll(target, " ", "%20") // HTTP/2 lets a space through, which would split the line.
}

// setTarget makes a URL stand for exactly that target.
func setTarget(u *url.URL, target string) {
	if target != "" && target != u.RequestURI() {
		u.Opaque, u.RawQuery, u.ForceQuery = target, "", false
	}
}

// exactTransport handles the one target that setTarget cannot: Go writes "http:" before an opaque target that
// begins with two slashes. Such a request gets a connection of its own, which removes that prefix.
type exactTransport struct{ usual, schemeless *http.Transport }

func newExactTransport(usual *http.Transport) exactTransport {
	schemeless := usual.Clone()
	schemeless.MaxIdleConnsPerHost = -1
	schemeless.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := usual.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &schemelessConn{Conn: conn}, nil
	}
	return exactTransport{usual, schemeless}
}

func (t exactTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.HasPrefix(r.URL.Opaque, "//") {
		return t.schemeless.RoundTrip(r)
	}
	return t.usual.RoundTrip(r)
}

// schemelessConn carries one request, whose first write holds the start of the request line.
type schemelessConn struct {
	net.Conn
	begun bool
}

func (c *schemelessConn) Write(data []byte) (int, error) {
	if c.begun {
		return c.Conn.Write(data)
	}
	c.begun = true
	if _, err := c.Conn.Write(bytes.Replace(data, []byte(" http://"), []byte(" //"), 1)); err != nil {
		return 0, err
	}
	return len(data), nil
}
