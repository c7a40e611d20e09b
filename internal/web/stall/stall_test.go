package stall

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// pipeListener accepts connections that have no buffer, so that a write waits for its reader.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error { close(l); return nil }
func (pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func (l pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	l <- server
	return client, nil
}

// sender makes one request of a server that has the default timeout.
type sender func(io.Reader, http.HandlerFunc) (*http.Response, error)

// onBothProtocols runs a test on a fake clock.
func onBothProtocols(t *testing.T, test func(*testing.T, sender)) {
	for name, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		var protocols http.Protocols
		protocols.SetHTTP1(!http2)
		protocols.SetUnencryptedHTTP2(http2)
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, func(body io.Reader, handler http.HandlerFunc) (*http.Response, error) {
					server, listener := &http.Server{Handler: handler, Protocols: &protocols}, make(pipeListener)
					Apply(server, DefaultTimeout)
					go func() { _ = server.Serve(listener) }()
					client := &http.Client{Transport: &http.Transport{DialContext: listener.dial, Protocols: &protocols}}
					response, err := client.Post("http://server", "", body)
					t.Cleanup(func() {
						server.Close()
						if err == nil {
							response.Body.Close()
						}
						time.Sleep(time.Minute) // net/http lingers before it closes some connections.
					})
					return response, err
				})
			})
		})
	}
}

// trickle returns a body that gives a byte after each of so many gaps. Then it ends, or stalls for a day.
func trickle(t *testing.T, count int, gap time.Duration, ends bool) io.Reader {
	reader, writer := io.Pipe()
	go func() {
		defer writer.Close()
		for range count {
			time.Sleep(gap)
			_, _ = writer.Write([]byte("x"))
		}
		if !ends {
			select {
			case <-t.Context().Done():
			case <-time.After(24 * time.Hour):
			}
		}
	}()
	return reader
}

func wantStalled(t *testing.T, r *http.Request, began time.Time) {
	t.Helper()
	select {
	case <-r.Context().Done():
	case <-time.After(time.Hour):
	}
	cause := context.Cause(r.Context())
	if took := time.Since(began); took != DefaultTimeout || cause == nil || !strings.Contains(cause.Error(), "moved for 10m") {
		t.Errorf("the request ended after %s with %v, want a stall after %s", took, cause, DefaultTimeout)
	}
}

func TestStallsEndAtTheLimit(t *testing.T) {
	for name, wait := range map[string]http.HandlerFunc{
		"a client that stops sending":   func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) },
		"a handler that stops reading":  func(_ http.ResponseWriter, r *http.Request) { _, _ = r.Body.Read(make([]byte, 1)) },
		"a transfer that does not move": func(w http.ResponseWriter, _ *http.Request) { Watch(w) },
	} {
		t.Run(name, func(t *testing.T) {
			onBothProtocols(t, func(t *testing.T, send sender) {
				response, err := send(trickle(t, 1, 0, false), func(w http.ResponseWriter, r *http.Request) {
					began := time.Now()
					wait(w, r)
					wantStalled(t, r, began)
					w.WriteHeader(http.StatusBadRequest)
				})
				if err != nil || response.StatusCode != http.StatusBadRequest {
					t.Errorf("the client got %v, %v, want the handler's last word", response, err)
				}
			})
		})
	}
}

func TestAnswerThatIsNotTakenEndsAtTheLimit(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, send sender) {
		response, err := send(nil, func(w http.ResponseWriter, r *http.Request) {
			began := time.Now()
			piece := make([]byte, 1<<20)
			for range 64 {
				if _, err := w.Write(piece); err != nil {
					break
				}
			}
			wantStalled(t, r, began)
		})
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		if _, err := io.CopyN(io.Discard, response.Body, 1<<30); err == nil || errors.Is(err, io.EOF) {
			t.Errorf("the answer ended with %v, want it cut off", err)
		}
	})
}

func TestSlowAndSilentRequestsGoOn(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, send sender) {
		response, err := send(trickle(t, 3, DefaultTimeout-time.Second, true), func(w http.ResponseWriter, r *http.Request) {
			received, _ := io.ReadAll(r.Body)
			for range 2 {
				time.Sleep(24 * time.Hour)
				_, _ = w.Write(received)
				_ = http.NewResponseController(w).Flush()
			}
			if r.Context().Err() != nil {
				t.Error(context.Cause(r.Context()))
			}
		})
		if err != nil {
			t.Fatal(err)
		}
		if answer, err := io.ReadAll(response.Body); err != nil || string(answer) != "xxxxxx" {
			t.Errorf("got %q, %v", answer, err)
		}
	})
}

func TestUnwantedBodyIsNotAwaitedForLong(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"no answer":        func(http.ResponseWriter, *http.Request) {},
		"a flushed answer": func(w http.ResponseWriter, _ *http.Request) { _ = http.NewResponseController(w).Flush() },
		"a proxy's read": func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			go func() { _, _ = io.Copy(io.Discard, r.Body) }()
			time.Sleep(time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBothProtocols(t, func(t *testing.T, send sender) {
				began := time.Now()
				_, err := send(trickle(t, 1, 0, false), handler)
				if took := time.Since(began); err != nil || took > maxDrainTimeout {
					t.Errorf("the answer came after %s, with %v", took, err)
				}
			})
		})
	}
}
