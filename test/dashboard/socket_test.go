package dashboard_test

import (
	"net/http"
	"strings"
	"testing"

	"torpor/internal/web/apiv1"
	"torpor/test/harness"
	"torpor/test/terminaltest"
)

func TestTheRoutesBehindIt(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t, "--auto-pause", "never")
	path := terminaltest.Start(t, s, id)
	newKey := func(flags ...string) (key struct{ ID, Secret string }) {
		s.JSON(t, &key, append([]string{"key", "create"}, flags...)...)
		return key
	}

	t.Run("strangers are refused", func(t *testing.T) {
		for name, try := range map[string]struct {
			key, origin string
			want        int
		}{
			"no key":           {"none", s.URL, http.StatusUnauthorized},
			"read-only":        {newKey("--role", "read-only").Secret, s.URL, http.StatusForbidden},
			"another team":     {newKey("--team", "other").Secret, s.URL, http.StatusNotFound},
			"a sandbox's page": {s.Key, "http://8000-" + id + "." + s.Domain, http.StatusForbidden},
		} {
			if _, status := terminaltest.Dial(t, s.As(try.key), path, try.origin); status != try.want {
				t.Errorf("%s: status %d, want %d", name, status, try.want)
			}
		}
	})

	t.Run("input that is sent again is written once, and only input wakes", func(t *testing.T) {
		terminaltest.Connect(t, s, path).Type("a", "n=$((n + 1)); echo first-$n\n", "first-1")
		s.CLI(t, "hibernate", id)
		socket := terminaltest.Connect(t, s, path)
		socket.Send(apiv1.TerminalInput{Size: &apiv1.TerminalSize{Cols: 99, Rows: 33}})
		socket.Await("alive")
		if state := s.Inspect(t, id).String("state"); state != "hibernated" {
			t.Errorf("connecting and resizing left it %s", state)
		}
		socket.Type("a", "n=$((n + 1)); echo first-$n\n", "")
		socket.Type("b", "echo second-$n $(stty size)\n", "second-1 33 99")
	})

	t.Run("bad input is named", func(t *testing.T) {
		for want, input := range map[string]apiv1.TerminalInput{
			"needs an id":   {ID: "a\nb", Data: []byte("x")},
			"cols and rows": {Size: &apiv1.TerminalSize{}},
		} {
			socket := terminaltest.Connect(t, s, path)
			socket.Send(input)
			if told := socket.Await("error").Error.Message; !strings.Contains(told, want) {
				t.Errorf("got %q, want %q", told, want)
			}
		}
		for query, want := range map[string]string{
			"sort=colour": "cannot sort by", "sort=name&cursor=x": "paging token", "search=a+b+c+d+e+f+g+h+i": "at most 8 words", "search=%00": "NUL",
		} {
			if got := s.HTTP(t, http.MethodGet, apiv1.Prefix+"/sandboxes?"+query, nil); got.Status != http.StatusBadRequest || !strings.Contains(got.Body, want) {
				t.Errorf("%s: %d %s", query, got.Status, got.Body)
			}
		}
	})

	t.Run("revoking the key ends the socket", func(t *testing.T) {
		key := newKey()
		socket := terminaltest.Connect(t, s.As(key.Secret), path)
		socket.Await("start")
		s.CLI(t, "key", "revoke", key.ID)
		if code := socket.Await("error").Error.Code; code != "unauthenticated" {
			t.Errorf("the error's code is %s", code)
		}
	})
}
