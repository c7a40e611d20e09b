package peer

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"
	"net/http/httptest"
	"testing"

	"torpor/internal/cluster/detour"
)

func TestABodyIsReadAgainWhole(t *testing.T) {
	sent := make([]byte, 2*maxRecorded)
	_, _ = rand.Read(sent)
	body := &recording{source: io.NopCloser(bytes.NewReader(sent))}
	for _, length := range []int64{1000, 10, maxRecorded / 2} {
		route := &detour.Detour{}
		if _, err := io.CopyN(io.Discard, body.replay(route), length); err != nil || !route.To("other") {
			t.Fatalf("no detour after %d bytes: %v", length, err)
		}
	}
	if got, err := io.ReadAll(body.replay(nil)); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes and %v, want the %d that were sent", len(got), err, len(sent))
	}
}

func TestNoDetourOnceABodyOrAnswerCannotBeTakenBack(t *testing.T) {
	route := &detour.Detour{}
	body := &recording{source: io.NopCloser(bytes.NewReader(make([]byte, 3*maxRecorded)))}
	if n, err := io.Copy(io.Discard, body.replay(route)); err != nil || n != 3*maxRecorded || len(body.kept) > 2*maxRecorded || route.To("other") {
		t.Errorf("read %d bytes (%v) and kept %d: want all read, no detour, and the rest not kept", n, err, len(body.kept))
	}

	route, answer := &detour.Detour{}, httptest.NewRecorder()
	_, _ = (&withheld{answer, route}).Write([]byte("mine"))
	if route.To("other") || answer.Body.String() != "mine" {
		t.Errorf("answer = %q, want it sent and no detour", answer.Body)
	}

	route, answer = &detour.Detour{}, httptest.NewRecorder()
	route.To("other")
	w := &withheld{answer, route}
	_, _ = w.Write([]byte("an error"))
	if w.Flush(); answer.Body.Len() > 0 || answer.Flushed {
		t.Errorf("answer = %q, want none after a detour", answer.Body)
	}
}

func TestOnlyWorkersOfOneClusterConnect(t *testing.T) {
	config := func(secret string) *tls.Config {
		secure, err := mutualTLS(secret)
		if err != nil {
			t.Fatal(err)
		}
		return secure
	}
	connects := func(client, server *tls.Config) bool {
		listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = conn.Write([]byte("hello"))
				_ = conn.Close()
			}
		}()
		conn, err := (&tls.Dialer{NetDialer: new(net.Dialer), Config: client}).DialContext(t.Context(), "tcp", listener.Addr().String())
		if err != nil {
			return false
		}
		defer conn.Close()
		got, _ := io.ReadAll(conn)
		return string(got) == "hello"
	}
	trusting := config("another")
	trusting.VerifyConnection = nil
	if !connects(config("ours"), config("ours")) {
		t.Error("two workers cannot connect")
	}
	if connects(trusting, config("ours")) {
		t.Error("a worker served a stranger")
	}
	if connects(config("ours"), trusting) {
		t.Error("a worker called a stranger")
	}
}
