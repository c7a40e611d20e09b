package meter_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync"
	"testing"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"torpor/test/harness"
)

// receiver checks signatures with the Standard Webhooks library, and drops repeats by their id.
type receiver struct {
	*httptest.Server

	mu       sync.Mutex
	secret   string
	down     bool
	refused  []string
	seen     map[string]bool
	messages []harness.Object
}

func newReceiver(t *testing.T) *receiver {
	r := &receiver{seen: map[string]bool{}}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return // the server was killed
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		var message harness.Object
		verifier, err := standard.NewWebhook(r.secret)
		if err != nil || verifier.Verify(body, request.Header) != nil || json.Unmarshal(body, &message) != nil {
			t.Errorf("a request does not verify: %v %s", request.Header, body)
		}
		if id := request.Header.Get("Webhook-Id"); r.down {
			r.refused = append(r.refused, id)
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if !r.seen[id] {
			r.seen[id], r.messages = true, append(r.messages, message)
		}
	}))
	t.Cleanup(r.Close)
	return r
}

func (r *receiver) with(work func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	work()
}

// wantEvents waits until the receiver has exactly these events, in this order.
func (r *receiver) wantEvents(t *testing.T, events []harness.Object) {
	t.Helper()
	var want []harness.Object
	for _, event := range events {
		want = append(want, harness.Object{"type": "sandbox." + event.String("type"), "timestamp": event["time"], "data": map[string]any(event)})
	}
	harness.Eventually(t, func() (err error) {
		r.with(func() {
			if !reflect.DeepEqual(r.messages, want) {
				err = fmt.Errorf("received %v\nwant %v", r.messages, want)
			}
		})
		return err
	})
}

func TestWebhooksAreSignedAndRetriedInOrderAcrossAKill(t *testing.T) {
	t.Parallel()
	all, deletions := newReceiver(t), newReceiver(t)
	s := harness.Start(t, "--allow-private", "127.0.0.1")
	all.with(func() { all.secret, all.down = s.CLI(t, "webhook", "create", all.URL), true })
	deletions.with(func() { deletions.secret = s.CLI(t, "webhook", "create", deletions.URL, "--event", "delete") })

	id := s.Create(t, "--auto-pause", "never")
	s.CLI(t, "hibernate", id)
	harness.Until(t, "the first event has been tried twice", func() bool { return s.List(t, "webhook", "ls")[0].Number("failures") >= 2 })
	if listing := s.CLI(t, "webhook", "ls"); !strings.Contains(listing, "answered 503") || strings.Contains(listing, "whsec_") {
		t.Errorf("the list must give the reason, and no secret:\n%s", listing)
	}

	s.Kill(t)
	all.with(func() {
		if all.down = false; all.refused[0] != all.refused[1] {
			t.Errorf("a retry changed the id: %q", all.refused)
		}
	})
	s.Start(t)
	s.CLI(t, "resume", id)
	s.CLI(t, "rm", id)
	events := s.Events(t, id)
	if len(events) != 4 {
		t.Fatalf("events = %v", events)
	}
	all.wantEvents(t, events)
	deletions.wantEvents(t, events[3:])

	s.CLI(t, "webhook", "rm", s.List(t, "webhook", "ls")[0].String("id"))
	next := s.Create(t, "--auto-pause", "never")
	s.CLI(t, "rm", next)
	deletions.wantEvents(t, append(events[3:], s.WaitEvent(t, next, "delete")))
	all.wantEvents(t, events)
}

func TestWebhooksNeedAnAdminAndAnAllowedAddress(t *testing.T) {
	t.Parallel()
	url := newReceiver(t).URL
	harness.Shared(t).Fails(t, "--allow-private", "webhook", "create", url)
	team(t, "members").Fails(t, "admin", "webhook", "create", url)
}
