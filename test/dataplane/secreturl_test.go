package dataplane_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"torpor/test/harness"
)

// member returns a client with a new key.
func member(t *testing.T, operator *harness.Server, team, role string) *harness.Server {
	t.Helper()
	return operator.As(operator.CLI(t, "key", "create", "--team", team, "--role", role))
}

// visitHost asks for /state under a host name.
func (b *box) visitHost(host string, headers ...string) harness.Response {
	b.t.Helper()
	request := b.request(http.MethodGet, "/state", nil, headers...)
	request.Host = host
	return harness.Do(b.t, request)
}

// urlHost is the host of the URL that `torpor url` prints.
func (b *box) urlHost(port int) string {
	b.t.Helper()
	address, err := url.Parse(b.torpor("url", fmt.Sprint(port)))
	must(b.t, err)
	return address.Host
}

func createAsE2B(t *testing.T, server *harness.Server, body string) *box {
	t.Helper()
	id := server.HTTP(t, http.MethodPost, "/v2/sandboxes", body).Object(t).String("sandboxID")
	t.Cleanup(func() { server.Try("rm", id) })
	return open(t, server, id)
}

// wantOpen tells an open port from a guarded one with no server behind it.
func (b *box) wantOpen(host string) {
	b.t.Helper()
	wantStatus(b.t, b.visitHost(host), http.StatusBadGateway, "port is not open")
}

func (b *box) wantGuarded(host string, headers ...string) {
	b.t.Helper()
	wantStatus(b.t, b.visitHost(host, headers...), http.StatusForbidden, "private")
}

func TestAPortOpensOnlyToItsSecretURL(t *testing.T) {
	t.Parallel()
	shared := harness.Shared(t)
	owner, reader := member(t, shared, "secret-urls", "member"), member(t, shared, "secret-urls", "read-only")
	b := createOn(t, owner)
	b.serve("127.0.0.1", 8000)
	host := b.urlHost(8000)
	b.torpor("hibernate")

	b.wantGuarded(b.host(8000))
	b.wantGuarded("", "E2b-Sandbox-Id", b.id, "E2b-Sandbox-Port", "8000")
	b.wantGuarded(strings.Replace(host, "8000-", "8001-", 1))
	b.wantGuarded(strings.Replace(host, ".", "a.", 1))
	b.server.WantState(t, b.id, "hibernated")

	page := b.visitHost(strings.ToUpper(host))
	wantStatus(t, page, http.StatusOK, " ")
	equal(t, "Referrer-Policy", page.Header.Get("Referrer-Policy"), "same-origin")
	equal(t, "curl", curl("http://"+host+"/state").Stdout, page.Body)
	wantStatus(t, b.visitHost(b.host(8000), "E2b-Traffic-Access-Token", b.trafficToken), http.StatusOK, page.Body)
	equal(t, "the URL after a wake", b.urlHost(8000), host)
	if longest := b.urlHost(65535); !regexp.MustCompile(`^[a-z0-9-]{1,63}\.` + shared.Domain + `$`).MatchString(longest) {
		t.Errorf("%s is not one label beneath the domain", longest)
	}

	secret := strings.TrimSuffix(strings.TrimPrefix(host, "8000-"+b.id+"-"), "."+shared.Domain)
	reader.Fails(t, "read-only", "url", b.id, "8000")
	for place, text := range map[string]string{
		"the log": shared.Log(), "events": owner.CLI(t, "events", b.id, "--json"), "inspect": reader.CLI(t, "inspect", b.id, "--json"),
		"E2B's info": reader.HTTP(t, http.MethodGet, "/sandboxes/"+b.id, nil).Body,
	} {
		if strings.Contains(text, secret) {
			t.Errorf("%s has the secret", place)
		}
	}

	fork := open(t, owner, b.torpor("fork"))
	defer fork.torpor("rm")
	fork.wantGuarded(fork.host(8000))
	fork.wantGuarded(strings.Replace(host, b.id, fork.id, 1))
	wantStatus(t, fork.visitHost(fork.urlHost(8000)), http.StatusOK, page.Body)
}

func TestPublicPortsOpenToTheID(t *testing.T) {
	t.Parallel()
	b := newBox(t, "--public-ports")
	equal(t, "url", b.urlHost(8000), b.host(8000))
	b.wantOpen(b.host(8000))
	fork := open(t, b.server, b.torpor("fork"))
	defer fork.torpor("rm")
	fork.wantOpen(fork.host(8000))

	b.torpor("update", "--public-ports=false")
	b.wantGuarded(b.host(8000))
	b.wantOpen(b.urlHost(8000))
	b.torpor("update", "--public-ports")
	b.wantOpen(b.host(8000))
	b.server.Fails(t, "both public and private", "create", "--public-ports", "--private-ports")
}

func TestE2BsSandboxesKeepE2BsRuleUnlessTheServerSaysOtherwise(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	earlier := createAsE2B(t, server, `{"templateID": "base"}`)
	earlier.wantOpen(earlier.host(8000))
	fork := open(t, server, earlier.torpor("fork"))
	fork.wantGuarded(fork.host(8000))
	fork.torpor("rm")

	server.Stop(t)
	server.Flags = append(server.Flags, "--private-e2b-ports")
	server.Start(t)
	earlier = open(t, server, earlier.id)
	earlier.wantOpen(earlier.host(8000))
	b := createAsE2B(t, server, `{"templateID": "base", "network": {"allowPublicTraffic": true}}`)
	b.wantGuarded(b.host(8000))
	b.wantOpen(b.urlHost(8000))
	wantStatus(t, b.visitHost(b.host(8000), "E2b-Traffic-Access-Token", b.trafficToken), http.StatusBadGateway, "port is not open")
	forked := server.HTTP(t, http.MethodPost, "/sandboxes/"+earlier.id+"/fork", "{}").Body
	fork = open(t, server, regexp.MustCompile(`"sandboxID":"(\w+)"`).FindStringSubmatch(forked)[1])
	fork.wantGuarded(fork.host(8000))
}

func TestAPortGetsTheRequestLineAsItWasSent(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.serve("127.0.0.1", 8000)
	host := b.urlHost(8000)
	for _, target := range []string{
		"/a|b/{c}/^`\"", "/a%2Fb/c|d", "/%7e%41/é", "/a/../b/./c//d", "/a?", "/a?b=%zz;c|d#e", "//a/b", "//a|b/%2F?c", "http://" + host + "/a|b?c",
	} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(b.server.URL, "http://"))
		must(t, err)
		fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\nX-Show-Target: 1\r\n\r\n", target, host)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(t, err)
		equal(t, "target", response.Header.Get("X-Target"), strings.TrimPrefix(target, "http://"+host))
		response.Body.Close()
		conn.Close()
	}
}
