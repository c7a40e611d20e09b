package secrets

import (
	"net/http"
	"strings"
	"testing"

	"torpor/test/harness"
	"torpor/test/mocknet"
)

func TestASecretGoesToItsHostsAlone(t *testing.T) {
	t.Parallel()
	s := newTeam(t, harness.Shared(t), "guards", "member")
	setSecret(t, s, "api", token)
	id := s.Create(t, "--template", "slim", "--secret", "TOKEN=api@www.one.test,www.three.test,www.private.test")
	put(t, s, id, "public.pem", authority.PEM)
	const unfilled, status = "Bearer " + placeholder, ` -o /dev/null -w '%{http_code}'`
	for what, step := range map[string][2]string{
		"its host":              {ask("https://www.one.test/"), "Bearer REAL"},
		"any header":            {`curl -sS -H "X-Key: a=$TOKEN; b=$TOKEN" 'https://www.one.test/?header=X-Key'`, "a=REAL; b=REAL"},
		"another host":          {ask("--cacert public.pem https://www.two.test/"), unfilled},
		"a neighbour on a CDN":  {ask("--cacert public.pem https://stranger.one.test/"), unfilled},
		"another port":          {ask("--cacert public.pem https://www.one.test:8443/"), unfilled},
		"plain HTTP":            {ask("http://www.one.test:8080/"), unfilled},
		"another Host":          {ask("-H 'Host: stranger.one.test' https://www.one.test/" + status), "421"},
		"another Host, HTTP/1":  {ask("--http1.1 -H 'Host: stranger.one.test' https://www.one.test/" + status), "421"},
		"a whole URL as target": {ask("--http1.1 --request-target https://stranger.one.test/ https://www.one.test/" + status), "421"},
		"another SNI":           {ask("--cacert public.pem -H 'Host: www.one.test' https://www.two.test/"), unfilled},
		"a chosen address":      {ask("--resolve www.one.test:443:" + other + " https://www.one.test/protocol"), "HTTP/2.0"},
		"a redirect":            {ask("-k --location-trusted 'https://www.one.test/redirect?to=https://www.two.test/'"), unfilled},
		"a bad certificate":     {ask("https://www.three.test/" + status), "502"},
		"a guarded address":     {ask("--resolve www.private.test:443:" + trusted + " https://www.private.test/" + status), "403"},
		"TRACE":                 {ask("-X TRACE https://www.one.test/" + status), "405"},
		"a reflected header":    {ask("https://www.one.test/reflect -D - | grep -c " + placeholder), "3"},
		"a secret not granted":  {`curl -sS -H 'Authorization: ${e2b.secrets.api} torpor.secret.other.placeholder' https://www.one.test/`, "${e2b.secrets.api} torpor.secret.other.placeholder"},
	} {
		if got := s.Exec(t, id, step[0]); got != step[1] {
			t.Errorf("%s: got %q, want %q", what, got, step[1])
		}
	}
	// The guest's own idea of the name's address counts for nothing.
	s.WantOutput(t, id, "echo "+other+" www.one.test | sudo tee -a /etc/hosts >/dev/null; "+ask("https://www.one.test/protocol"), "HTTP/2.0")
	// A rule opens nothing, even from an address that is allowed.
	s.CLI(t, "update", id, "--no-internet", "--allow", mocknet.Public2)
	s.WantOutput(t, id, ask("https://www.one.test/"+status), "403")
	strays.Range(func(request, _ any) bool {
		t.Errorf("the secret went to %s", request)
		return true
	})
}

func TestSecretsBelongToATeam(t *testing.T) {
	t.Parallel()
	owner, outsider := newTeam(t, harness.Shared(t), "owner", "member"), newTeam(t, harness.Shared(t), "outsider", "member")
	setSecret(t, owner, "api", token)
	listed := owner.List(t, "secret", "ls")[0]
	outsider.Fails(t, "does not exist", "create", "--secret", "TOKEN=api@www.one.test")
	outsider.Fails(t, "does not start with sec_", "create", "--secret", "TOKEN="+listed.String("id")+"@www.one.test")
	outsider.Fails(t, "no such secret", "secret", "rm", listed.String("id"))
	// E2B's rules may name a secret that does not exist.
	made := outsider.HTTP(t, http.MethodPost, "/sandboxes",
		`{"templateID": "slim", "network": {"rules": {"www.one.test": [{"transform": {"headers": {"Authorization": "${e2b.secrets.api}"}}}]}}}`)
	id := made.Object(t).String("sandboxID")
	defer outsider.CLI(t, "rm", id)
	outsider.WantOutput(t, id, ask("https://www.one.test/"), "")
	owner.Fails(t, "never was", "connections", id)
}

func TestValuesAsPeopleGiveThem(t *testing.T) {
	t.Parallel()
	s := newTeam(t, harness.Shared(t), "typing", "member")
	setSecret(t, s, "api", "first")
	id := s.Create(t, "--template", "slim", "--secret", " TOKEN=API@ WWW.one.test., two.test:443 ")
	for _, value := range []string{token, token + "\n", "\uFEFF " + token + "\r\n\r\n"} {
		setSecret(t, s, "Api", value)
		s.WantOutput(t, id, ask("https://www.one.test/"), "Bearer REAL")
	}
	for value, want := range map[string]string{
		"\n": "empty", token + "\nmore": "one line", "\xff\xfe" + token: "not UTF-8", token + "\x00": "one line", strings.Repeat(token, 5000): "64KiB",
	} {
		cmd := s.Command("secret", "set", "api")
		cmd.Stdin = strings.NewReader(value)
		if result := harness.Run(cmd); result.Code == 0 || !strings.Contains(result.Stderr, want) || strings.Contains(result.Stderr, token) {
			t.Errorf("setting %.40q: want %q, got %.300v", value, want, result)
		}
	}
	for _, args := range [][]string{
		{"secret", "set", "api", token}, {"secret", "set", "api=" + token}, {"create", "--secret", "TOKEN=" + token}, {"create", "--secret", "TOKEN=" + token + "@one.test"},
	} {
		if result := s.Try(args...); result.Code == 0 || strings.Contains(strings.ToLower(result.Stderr), strings.ToLower(token)) {
			t.Errorf("a value in a name's place gave %v", result)
		}
	}
	for host, want := range map[string]string{"https://one.test": "no scheme", "*": "no scheme", trusted: "give a domain", "one.test:0": "a port"} {
		s.Fails(t, want, "create", "--secret", "TOKEN=api@"+host)
	}
	s.WantOutput(t, id, ask("https://www.one.test/"), "Bearer REAL")
}

func TestAStreamThatBreaksOffIsNotTakenForWhole(t *testing.T) {
	t.Parallel()
	s := newTeam(t, harness.Shared(t), "broken", "member")
	setSecret(t, s, "api", token)
	id := s.Create(t, "--template", "slim", "--secret", "TOKEN=api@www.one.test")
	for _, version := range []string{"--http1.1", "--http2"} {
		s.WantOutput(t, id, "curl -s -o /dev/null "+version+" https://www.one.test/broken && echo whole || echo broken", "broken")
	}
}
