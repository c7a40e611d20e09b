package webhook

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

var quick = retryPolicy{first: time.Millisecond, longest: 20 * time.Millisecond, patience: 3, maxAge: time.Hour}

// rig is a service and a receiver on loopback that verifies with the specification's own library.
type rig struct {
	*testing.T
	store    *store.Store
	service  *Service
	receiver *httptest.Server
	status   atomic.Int64
	guarded  atomic.Bool
	// mayRepeat lets a message be accepted twice running.
	mayRepeat bool

	mu       sync.Mutex
	secret   string
	requests int
	accepted []string
	ids      map[string]string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{T: t, ids: map[string]string{}}
	r.status.Store(http.StatusOK)
	var err error
	r.store, err = store.Open(t.Context(), filepath.Join(t.TempDir(), "db"))
	r.must(err)
	r.receiver = httptest.NewServer(http.HandlerFunc(r.receive))
	r.start()
	t.Cleanup(func() {
		r.service.Close()
		r.receiver.Close()
		_ = r.store.Close()
	})
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) start() {
	var err error
	r.service, err = open(r.Context(), Options{
		Store: r.store, Log: slog.New(slog.DiscardHandler),
		Reachable: func(address netip.Addr) (bool, error) { return address.IsLoopback() && !r.guarded.Load(), nil },
		Describe:  func(event sandbox.Event) any { return event.SandboxID },
	}, quick)
	r.must(err)
}

func (r *rig) receive(w http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests++
	verifier, err := standard.NewWebhook(r.secret)
	if err != nil || verifier.Verify(body, request.Header) != nil || request.URL.Path != "/" {
		r.Errorf("%s got a request that does not verify: %v %s", request.URL.Path, request.Header, body)
	}
	var message struct{ Type, Data string }
	if err := json.Unmarshal(body, &message); err != nil {
		r.Error(err)
	}
	id := request.Header.Get("Webhook-Id")
	if first, seen := r.ids[message.Data]; seen && first != id {
		r.Errorf("a retry changed the id from %s to %s", first, id)
	}
	r.ids[message.Data] = id
	status := int(r.status.Load())
	if status == http.StatusOK {
		r.accepted = append(r.accepted, message.Type+" "+message.Data)
	}
	w.Header().Set("Location", "/elsewhere")
	w.WriteHeader(status)
}

func (r *rig) as(team string) context.Context {
	return sandbox.WithActor(r.Context(), sandbox.Actor{Team: team})
}

func (r *rig) create(types ...sandbox.EventType) store.Webhook {
	hook, err := r.service.Create(r.as("red"), r.receiver.URL, types)
	r.must(err)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.secret = hook.Secret
	return hook
}

func (r *rig) emit(team string, kind sandbox.EventType, id string, age time.Duration) {
	r.must(r.store.Apply(r.Context(), store.Commit{Events: []sandbox.Event{{Time: time.Now().Add(-age), Team: team, Type: kind, SandboxID: id}}}))
}

func (r *rig) await(done func(store.Webhook) bool) store.Webhook {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		hooks, err := r.service.List(r.as("red"))
		r.must(err)
		if done(hooks[0]) {
			return hooks[0]
		}
		if time.Now().After(deadline) {
			r.Fatalf("the webhook stayed at %+v", hooks[0])
		}
	}
}

func (r *rig) wantAccepted(want ...string) {
	r.Helper()
	r.await(func(hook store.Webhook) bool { return hook.Delivered >= int64(len(want)) })
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mayRepeat {
		r.accepted = slices.Compact(r.accepted)
	}
	if !slices.Equal(r.accepted, want) {
		r.Errorf("accepted %q, want %q", r.accepted, want)
	}
}

func TestOnlyTheTeamsNewEventsOfTheChosenTypesAreSent(t *testing.T) {
	r := newRig(t)
	r.emit("red", sandbox.EventCreate, "before", 0)
	r.create(sandbox.EventCreate, sandbox.EventDelete)
	r.emit("red", sandbox.EventCreate, "a", 0)
	r.emit("blue", sandbox.EventCreate, "b", 0)
	r.emit("red", sandbox.EventPause, "c", 0)
	r.emit("red", sandbox.EventDelete, "d", 0)
	r.wantAccepted("sandbox.create a", "sandbox.delete d")
}

func TestRetriesKeepOrderAcrossARestart(t *testing.T) {
	r := newRig(t)
	r.create()
	r.emit("red", sandbox.EventCreate, "a", 0)
	r.wantAccepted("sandbox.create a")
	r.status.Store(http.StatusServiceUnavailable)
	r.emit("red", sandbox.EventPause, "b", 0)
	r.emit("red", sandbox.EventWake, "c", 0)
	if hook := r.await(func(hook store.Webhook) bool { return hook.Failures > 2*quick.patience }); !strings.Contains(hook.LastError, "503") {
		t.Errorf("last error = %q", hook.LastError)
	}
	r.service.Close()
	// A request that the stop cut off may still be on its way, and would be accepted as a repeat.
	r.mayRepeat = true
	r.emit("red", sandbox.EventDelete, "d", 0)
	r.start()
	r.status.Store(http.StatusOK)
	r.wantAccepted("sandbox.create a", "sandbox.pause b", "sandbox.wake c", "sandbox.delete d")
}

func TestAnOldEventIsGivenUpAndRedirectsAreNotFollowed(t *testing.T) {
	r := newRig(t)
	r.create()
	r.status.Store(http.StatusTemporaryRedirect)
	r.emit("red", sandbox.EventCreate, "old", 2*quick.maxAge)
	r.emit("red", sandbox.EventCreate, "new", 0)
	if hook := r.await(func(hook store.Webhook) bool { return hook.Dropped == 1 }); hook.Failures <= quick.patience {
		t.Errorf("gave up after %d attempts", hook.Failures)
	}
	r.status.Store(http.StatusOK)
	r.wantAccepted("sandbox.create new")
}

func TestTheGuardAppliesWhenDialling(t *testing.T) {
	r := newRig(t)
	r.create()
	r.guarded.Store(true)
	r.emit("red", sandbox.EventCreate, "a", 0)
	hook := r.await(func(hook store.Webhook) bool { return hook.Failures > 0 })
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.requests > 0 || !strings.Contains(hook.LastError, "--allow-private") {
		t.Errorf("%d requests got through, and the last error is %q", r.requests, hook.LastError)
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	r := newRig(t)
	if _, err := r.service.Create(r.as("red"), r.receiver.URL, []sandbox.EventType{"paused"}); err == nil || !strings.Contains(err.Error(), "choose from") {
		t.Errorf("an unknown type: %v", err)
	}
	r.guarded.Store(true)
	for url, want := range map[string]string{
		"":                               "not a URL",
		"localhost/hook":                 "not a URL",
		"file:///tmp/hook":               "not a URL",
		"http://localhost/\r\nX: y":      "not a URL",
		"http://localhost:99999/":        "port",
		"http://LOCALHOST/":              "--allow-private",
		"http://[::1]/":                  "--allow-private",
		r.receiver.URL:                   "--allow-private",
		strings.Repeat("x", maxURLLen+1): "longer than",
	} {
		if _, err := r.service.Create(r.as("red"), url, nil); sandbox.KindOf(err) != sandbox.Invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("Create(%.40q) = %v, want an error with %q", url, err, want)
		}
	}
	r.guarded.Store(false)
	for range maxPerTeam {
		r.create()
	}
	if _, err := r.service.Create(r.as("red"), r.receiver.URL, nil); sandbox.KindOf(err) != sandbox.Conflict {
		t.Errorf("one webhook too many: %v", err)
	}
}

func TestOnlyItsTeamSeesOrRemovesAWebhook(t *testing.T) {
	r := newRig(t)
	hook := r.create()
	for _, team := range []string{"blue", ""} {
		if hooks, err := r.service.List(r.as(team)); len(hooks) != 0 || err != nil {
			t.Errorf("team %q lists %v, %v", team, hooks, err)
		}
		if err := r.service.Delete(r.as(team), hook.ID); sandbox.KindOf(err) != sandbox.NotFound {
			t.Errorf("team %q deletes: %v", team, err)
		}
	}
	if listed := r.await(func(store.Webhook) bool { return true }); listed.Secret != "" {
		t.Error("the list shows the secret")
	}
	r.must(r.service.Delete(r.as("red"), hook.ID))
	r.service.senders.Wait()
	if hooks, err := r.service.List(r.as("red")); len(hooks) != 0 || err != nil {
		t.Errorf("after the delete: %v, %v", hooks, err)
	}
}
