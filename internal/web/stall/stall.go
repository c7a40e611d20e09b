// Package stall gives every read and write on a client's connection a deadline.
//
// The timeout is on the time for which no byte moves while one is awaited, and not on the request. So
// a slow transfer goes on for as long as it moves, and a stream with nothing to say may stay silent
// for ever, but a request that stops halfway is ended.
package stall

import (
	"context"
	"net/http"
	"time"
)

const (
	// DefaultTimeout is how long a request may stall.
	DefaultTimeout = 10 * time.Minute
	// maxDrainTimeout is how long a client has to finish a body that no handler wants.
	maxDrainTimeout = 30 * time.Second
)

// Apply sets the deadlines of a server, and wraps its handler. When a request stalls, its reads and
// writes fail, and its context ends with a cause that is fit for the client.
func Apply(server *http.Server, timeout time.Duration) {
	// These cover the requests that net/http answers by itself, and HTTP/2's own frames.
	server.ReadTimeout, server.WriteTimeout = min(timeout, maxDrainTimeout), timeout
	server.HTTP2 = &http.HTTP2Config{WriteByteTimeout: timeout}

	next := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		x := newExchange(w, r, timeout, cancel)
		defer x.finish()
		r = r.WithContext(ctx)
		if r.ContentLength != 0 {
			r.Body = body{exchange: x, source: r.Body}
		}
		next.ServeHTTP(x, r)
	})
}

// Watch marks the rest of a request as a transfer, which should never be silent. From now on, the time that its
// handler waits for a sandbox also counts as a stall.
func Watch(w http.ResponseWriter) {
	for {
		switch layer := w.(type) {
		case *exchange:
			layer.watch()
			return
		case interface{ Unwrap() http.ResponseWriter }:
			w = layer.Unwrap()
		default:
			return
		}
	}
}
