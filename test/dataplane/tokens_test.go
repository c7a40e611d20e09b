package dataplane_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"torpor/test/harness"
)

// holder is a client with all that one key was shown of a sandbox, and a command's stream and a
// port's stream that it opened with those.
type holder struct {
	*box
	urlHost, signed string
	command         *command
	events          io.Reader
}

// hold needs testdata/server.py on port 8000.
func hold(t *testing.T, keyHolder *harness.Server, id string) holder {
	t.Helper()
	b := open(t, keyHolder, id)
	shown := keyHolder.HTTP(t, http.MethodPost, "/v2/sandboxes/"+id+"/connect", "{}").Object(t)
	equal(t, "the tokens in E2B's API", shown.String("envdAccessToken")+shown.String("trafficAccessToken"), b.token+b.trafficToken)
	h := holder{box: b, urlHost: b.urlHost(8000), signed: b.signedURL("server.py", "read", time.Now().Add(time.Hour))}

	h.command = b.start("cat")
	request := b.request(http.MethodGet, "/silence", nil)
	request.Host = h.urlHost
	response, err := client.Do(request)
	must(t, err)
	t.Cleanup(func() { response.Body.Close() })
	h.events = response.Body
	return h
}

// uses returns the status of each way to use the tokens.
func (h holder) uses() map[string]int {
	plain := func(path string, headers ...string) int {
		return harness.Do(h.t, h.request(http.MethodGet, path, nil, headers...)).Status
	}
	return map[string]int{
		"the access token":       h.send(h.request(http.MethodGet, "/envs", nil)).Status,
		"the access token alone": plain(filesPath("server.py"), "X-Access-Token", h.token),
		"a signed URL":           plain(h.signed),
		"the traffic token":      h.visitHost(h.host(8000), "E2b-Traffic-Access-Token", h.trafficToken).Status,
		"the port's URL":         h.visitHost(h.urlHost).Status,
	}
}

func (h holder) wantAccess() {
	h.t.Helper()
	for use, status := range h.uses() {
		equal(h.t, use, status, http.StatusOK)
	}
}

func (h holder) wantNoAccess() {
	h.t.Helper()
	for use, status := range h.uses() {
		if status == http.StatusOK {
			h.t.Errorf("%s still works", use)
		}
	}
	for _, token := range []string{"X-Access-Token", "E2b-Traffic-Access-Token"} {
		h.wantGuarded(h.host(49999), token, h.token)
		h.wantGuarded(h.host(49999), token, h.trafficToken)
	}
	if h.t.Failed() {
		h.t.FailNow()
	}
	wantCode(h.t, h.command.failure(), connect.CodeUnauthenticated, "")
	_, _ = io.Copy(io.Discard, h.events)
	must(h.t, context.Cause(h.ctx)) // Otherwise it was the test's own deadline that ended the port's stream.
}

func revoke(t *testing.T, keyHolder *harness.Server) {
	t.Helper()
	harness.Shared(t).CLI(t, "key", "revoke", keyHolder.HTTP(t, http.MethodGet, "/torpor/v1/server", nil).Object(t).String("keyId"))
}

func TestRevokingAKeyAndRotatingEndASandboxsTokens(t *testing.T) {
	t.Parallel()
	shared := harness.Shared(t)
	leaverKey, stayerKey := member(t, shared, "rotators", "member"), member(t, shared, "rotators", "member")
	id := leaverKey.CLI(t, "create", "--auto-pause", "never")
	defer stayerKey.CLI(t, "rm", id)
	open(t, stayerKey, id).serve("127.0.0.1", 8000)
	leaver, stayer := hold(t, leaverKey, id), hold(t, stayerKey, id)
	leaver.wantAccess()
	stayer.wantAccess()

	revoke(t, leaverKey)
	leaver.wantNoAccess()
	stayer.wantAccess()
	stayer.command.input("still here\n")
	stayer.command.await("still here")

	before := hold(t, stayerKey, id)
	stayerKey.CLI(t, "token", "rotate", id)
	before.wantNoAccess()
	hold(t, stayerKey, id).wantAccess()
	equal(t, "the event", stayerKey.WaitEvent(t, id, "update").String("detail"), "tokens")

	stayer.torpor("hibernate")
	stayerKey.CLI(t, "token", "rotate", id)
	stayerKey.WantState(t, id, "hibernated")
}

func TestRevokingAKeyEndsItsVolumeTokens(t *testing.T) {
	t.Parallel()
	shared := harness.Shared(t)
	leaver, stayer := member(t, shared, "volume-leavers", "member"), member(t, shared, "volume-leavers", "member")
	made := leaver.HTTP(t, http.MethodPost, "/volumes", `{"name": "data"}`).Object(t)
	defer stayer.CLI(t, "volume", "rm", "data")
	id := made.String("volumeID")
	leavers, stayers := made.String("token"), stayer.HTTP(t, http.MethodGet, "/volumes/"+id, nil).Object(t).String("token")
	call := func(method, token, route string, body io.Reader) *http.Request {
		request, err := http.NewRequestWithContext(t.Context(), method, shared.URL+"/volumecontent/"+id+route, body)
		must(t, err)
		request.Header.Set("Authorization", "Bearer "+token)
		return request
	}
	const size = 32 * mib // This is more than the sockets hold.
	wantStatus(t, harness.Do(t, call(http.MethodPut, leavers, "/file?path=big", strings.NewReader(strings.Repeat("a", size)))), http.StatusCreated, "")
	download, err := client.Do(call(http.MethodGet, leavers, "/file?path=big", nil))
	must(t, err)
	defer download.Body.Close()
	content, send := io.Pipe()
	uploaded := make(chan struct{})
	go func() {
		defer close(uploaded)
		if response, err := client.Do(call(http.MethodPut, leavers, "/file?path=late", content)); err == nil {
			response.Body.Close()
		}
	}()
	_, err = send.Write(make([]byte, size))
	must(t, err)

	revoke(t, leaver)
	wantStatus(t, harness.Do(t, call(http.MethodGet, leavers, "/dir?path=/", nil)), http.StatusUnauthorized, "revoked")
	if got, _ := io.Copy(io.Discard, download.Body); got == size {
		t.Error("a download outlasted its key")
	}
	send.Close()
	<-uploaded
	wantStatus(t, harness.Do(t, call(http.MethodGet, stayers, "/path?path=late", nil)), http.StatusNotFound, "")
	wantStatus(t, harness.Do(t, call(http.MethodGet, stayers, "/path?path=big", nil)), http.StatusOK, "big")
}
