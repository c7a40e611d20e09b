package e2b_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"torpor/internal/web/e2b"
	"torpor/test/harness"
)

func call(t *testing.T, s *harness.Server, route, body string, status int) harness.Response {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	response := s.HTTP(t, method, path, body)
	if response.Status != status {
		t.Fatalf("%s %.200s: status %d, want %d\n%s", route, body, response.Status, status, response.Body)
	}
	return response
}

func create(t *testing.T, s *harness.Server, body string) (id, path string) {
	t.Helper()
	id = call(t, s, "POST /v2/sandboxes", body, http.StatusCreated).Object(t).String("sandboxID")
	t.Cleanup(func() { s.Try("rm", id) })
	return id, "/sandboxes/" + id
}

func wantRefusal(t *testing.T, s *harness.Server, route, body string, status int, names string) {
	t.Helper()
	refusal := call(t, s, route, body, status).Object(t)
	if int(refusal.Number("code")) != status || !strings.Contains(refusal.String("message"), names) {
		t.Errorf("%s %.200s: got %v, want a message that names %q", route, body, refusal, names)
	}
}

func TestRefusedCreatesNameTheCauseAndMakeNothing(t *testing.T) {
	t.Parallel()
	s := ownTeam(t, "refused")
	for option, name := range map[string]string{
		`"iam": {"tokens": {"a": {}}}`:                 "iam",
		`"network": {"rules": {"a.test": [{}, {}]}}`:   "network.rules",
		`"network": {"egressProxy": {"address": "a"}}`: "egress proxy",
		`"network": {"dnsServers": []}`:                "network.dnsServers",
		`"network": {"httpsPorts": [443]}`:             "network.httpsPorts",
		`"network": {"exposeLocalhostPorts": false}`:   "network.exposeLocalhostPorts",
		`"network": {"maskRequestHost": "a\r\nb: c"}`:  "network.maskRequestHost",
		`"network": {"denyOut": ["one.test"]}`:         "one.test",
		`"network": {"optionOfNextYear": true}`:        "optionOfNextYear",
		`"optionOfNextYear": true`:                     "optionOfNextYear",
		`"timeout": -1`:                                "timeout",
		`"timeout": 9223372036854775807`:               "timeout",
		`"timeout": "soon"`:                            "timeout",
		`"cpuCount": 0`:                                "cpuCount",
		`"memoryMB": 1`:                                "memoryMB",
		`"pausedRetentionSeconds": 5`:                  "pausedRetentionSeconds",
		`"autoPauseMemory": false`:                     "autoPause",
		`"metadata": {"a": 1}`:                         "metadata",
		`"envVars": {"A=B": "c"}`:                      "A=B",
		`"timeout": 1} {`:                              "not valid JSON",
	} {
		for _, route := range []string{"POST /sandboxes", "POST /v2/sandboxes"} {
			wantRefusal(t, s, route, `{"templateID": "base", `+option+`}`, http.StatusBadRequest, name)
		}
	}
	wantRefusal(t, s, "POST /v2/sandboxes", "", http.StatusBadRequest, "templateID")
	wantRefusal(t, s, "POST /v2/sandboxes", `{"templateID": "`+strings.Repeat("a", 1<<20)+`"}`, http.StatusRequestEntityTooLarge, "1MiB")
	wantRefusal(t, s, "POST /secrets", "{}", http.StatusBadRequest, "a secret's name")
	for _, query := range []string{"limit=0", "limit=101", "state=asleep", "order=up", "startedAfter=today", "metadata=%25zz"} {
		name, _, _ := strings.Cut(query, "=")
		wantRefusal(t, s, "GET /v2/sandboxes?"+query, "", http.StatusBadRequest, name)
	}
	call(t, s, "GET /v2/sandboxes?nextToken=nonsense", "", http.StatusBadRequest)
	if listed := call(t, s, "GET /v2/sandboxes", "", http.StatusOK).Body; listed != "[]" {
		t.Errorf("the team has sandboxes: %s", listed)
	}
}

// No client of the last year calls these, but older ones and hand-written programs do.
func TestRoutesOfTheFirstVersion(t *testing.T) {
	t.Parallel()
	s := ownTeam(t, "first-version")
	id, path := create(t, s, `{"templateID": "base", "timeout": 1000}`)
	endAt := func() int64 { return call(t, s, "GET "+path, "", http.StatusOK).Object(t).Time("endAt").Unix() }
	listed := func() bool { return strings.Contains(call(t, s, "GET /sandboxes", "", http.StatusOK).Body, id) }

	first := endAt()
	call(t, s, "POST "+path+"/refreshes", `{"duration": 10}`, http.StatusNoContent)
	if got := endAt(); got != first {
		t.Errorf("a short refresh moved the end by %d s", got-first)
	}
	call(t, s, "POST "+path+"/refreshes", `{"duration": 3000}`, http.StatusNoContent)
	if got := endAt(); got < first+2000 {
		t.Errorf("a long refresh moved the end by %d s, want 2000 or more", got-first)
	}

	call(t, s, "POST "+path+"/resume", "{}", http.StatusConflict)
	call(t, s, "POST "+path+"/pause", "", http.StatusNoContent)
	if listed() {
		t.Error("the list of running sandboxes has a paused one")
	}
	wantRefusal(t, s, "POST /v2"+path+"/connect", `{"memoryMB": 1}`, http.StatusBadRequest, "memoryMB")
	call(t, s, "POST "+path+"/resume", "{}", http.StatusCreated)
	call(t, s, "POST "+path+"/connect", `{"timeout": 300}`, http.StatusOK)
	if !listed() {
		t.Error("the list of running sandboxes lacks a resumed one")
	}

	for query, want := range map[string]string{"": "create pause wake", "direction=backward&limit=2": "wake pause", "search=pause": "pause", "level=error": ""} {
		var page struct{ Logs []struct{ Message string } }
		if err := json.Unmarshal([]byte(call(t, s, "GET /v2"+path+"/logs?"+query, "", http.StatusOK).Body), &page); err != nil {
			t.Fatal(err)
		}
		var types []string
		for _, entry := range page.Logs {
			types = append(types, strings.Split(entry.Message, ":")[0])
		}
		if got := strings.Join(types, " "); got != want {
			t.Errorf("logs?%s = %q, want %q", query, got, want)
		}
	}
}

func TestKeysGuardEverySandboxRoute(t *testing.T) {
	t.Parallel()
	shared := harness.Shared(t)
	owner, stranger := ownTeam(t, "owner"), ownTeam(t, "stranger")
	reader := shared.As(shared.CLI(t, "key", "create", "--team", "owner", "--role", "read-only"))
	id, path := create(t, owner, `{"templateID": "base", "timeout": 3600}`)

	tried := 0
	for _, route := range e2b.Routes() {
		if !strings.Contains(route.Pattern, "/sandboxes/{id}") {
			continue
		}
		tried++
		request := strings.Replace(route.Pattern, "{id}", id, 1)
		call(t, shared.As(""), request, "", http.StatusUnauthorized)
		call(t, stranger, request, "", http.StatusNotFound)
		if !strings.HasPrefix(request, "GET ") {
			call(t, reader, request, "", http.StatusForbidden)
		}
	}
	if tried == 0 {
		t.Fatal("no route names a sandbox")
	}
	token := call(t, owner, "GET "+path, "", http.StatusOK).Object(t).String("envdAccessToken")
	if seen := call(t, reader, "GET "+path, "", http.StatusOK).Body; token == "" || strings.Contains(seen, token) {
		t.Errorf("the owner's token is %q, and a read-only key sees %s", token, seen)
	}
}

func TestStatedLifecyclesAreFollowed(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	for lifecycle, want := range map[string]struct{ state, pauseMode string }{
		`"autoPause": true`:                           {"paused", "full"},
		`"autoPause": true, "autoPauseMemory": false`: {"hibernated", "filesystem"},
		`"autoPause": false`:                          {"expired", ""},
	} {
		id, path := create(t, s, `{"templateID": "base", "timeout": 3600, `+lifecycle+`}`)
		// Unlike the default timeout, a stated one does not wait for work to end.
		s.CLI(t, "keep-awake", id, "--for", "1h")
		call(t, s, "POST "+path+"/timeout", `{"timeout": 0}`, http.StatusNoContent)
		s.WaitState(t, id, want.state)
		if got := s.HTTP(t, "GET", path, nil).Object(t).String("pauseMode"); got != want.pauseMode {
			t.Errorf("%s: pauseMode = %q, want %q", lifecycle, got, want.pauseMode)
		}
	}
}

func TestAKillDeletesAnExpiredSandbox(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id, path := create(t, s, `{"templateID": "base", "timeout": 3600, "autoPause": false}`)
	call(t, s, "POST "+path+"/timeout", `{"timeout": 0}`, http.StatusNoContent)
	s.WaitState(t, id, "expired")
	call(t, s, "DELETE "+path, "", http.StatusNoContent)
	s.Fails(t, "no sandbox", "recover", id)
	call(t, s, "DELETE "+path, "", http.StatusNotFound)
}
