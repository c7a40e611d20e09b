package archive

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"torpor/test/harness"
)

// link stands between a server and S3.
type link struct {
	// intercept, if set, sees each request first, and returns true to have it fail.
	intercept atomic.Pointer[func(*http.Request) bool]
}

func (l *link) failIf(match func(*http.Request) bool) { l.intercept.Store(&match) }
func (l *link) mend()                                 { l.intercept.Store(nil) }

// throughLink returns the bucket as a server on the far side of the link knows it.
func (b bucket) throughLink(t testing.TB) (bucket, *link) {
	l, proxy := &link{}, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: b.Address})
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if match := l.intercept.Load(); match != nil && (*match)(r) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	b.URL = strings.Replace(b.URL, "http://"+b.Address, server.URL, 1)
	return b, l
}

func everything(*http.Request) bool { return true }

func TestAFailedUploadSettlesIntact(t *testing.T) {
	t.Parallel()
	b, link := newBucket(t).throughLink(t)
	s := start(t, b.options(evictAll))
	// The sync would copy the memory of a paused sandbox, and leave too few chunks for the upload that must fail.
	w, doomed := newWork(t, s, "--auto-pause", "never"), newWork(t, s, "--auto-pause", "never")
	s.CLI(t, "archive", "sync")
	copiedAt, earlier := s.Inspect(t, w.id).Time("archivedAt"), b.get(t, "sandboxes/"+w.id)

	var uploads atomic.Int32
	link.failIf(func(r *http.Request) bool {
		return r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/chunks/") && uploads.Add(1) > 3
	})
	s.CLI(t, "hibernate", w.id)
	s.CLI(t, "hibernate", doomed.id)
	waitEvent(t, s, w.id, "not copied")
	waitProblem(t, s, w.id)
	s.Fails(t, "not up to date", "archive", "sync")
	if sb := s.Inspect(t, w.id); sb.Bool("evicted") || !sb.Time("archivedAt").Equal(copiedAt) || status(t, s).Number("waiting") != 2 {
		t.Errorf("a failed copy counted: %v", sb)
	}
	expect(t, "the manifest", string(b.get(t, "sandboxes/"+w.id)), string(earlier))
	s.CLI(t, "rm", doomed.id)
	w.check(t, s)
	s.CLI(t, "hibernate", w.id)

	link.mend()
	waitEvicted(t, s, w.id)
	if b.has(t, "sandboxes/"+doomed.id) {
		t.Error("a deleted sandbox is in the archive")
	}

	link.failIf(everything)
	s.Fails(t, "could not be fetched", "exec", w.id, "--", "true")

	// A client that gives up during the fetch leaves it to finish.
	reached, proceed := make(chan bool, 1), make(chan struct{})
	link.failIf(func(r *http.Request) bool {
		if strings.Contains(r.URL.Path, "/chunks/") {
			select {
			case reached <- true:
			default:
			}
			<-proceed
		}
		return false
	})
	client := s.Command("exec", w.id, "--", "true")
	must(t, client.Start())
	<-reached
	_ = client.Process.Kill()
	_ = client.Wait()
	close(proceed)
	w.check(t, s)
}

func TestAnOutageStopsNoWorkAndIsMadeUpFor(t *testing.T) {
	t.Parallel()
	b, link := newBucket(t).throughLink(t)
	first := start(t, b.options())
	w, doomed := newWork(t, first), newWork(t, first)
	archive(t, first, w, doomed)

	link.failIf(everything)
	w.check(t, first)
	first.CLI(t, "rm", doomed.id)
	first.Kill(t)
	first.Start(t)
	w.check(t, first)

	link.mend()
	harness.Until(t, "the archive is told of the wake and the delete", func() bool {
		return b.has(t, "ran/"+w.id) && !b.has(t, "sandboxes/"+doomed.id)
	})
	destroy(t, first)
	w.withoutMemory().check(t, harness.StartWith(t, b.options()))
}
