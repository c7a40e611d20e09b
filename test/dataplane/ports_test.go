package dataplane_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/websocket"

	"torpor/internal/sandbox"
	"torpor/test/harness"
)

// serve starts testdata/server.py, and stays attached to it as E2B's background commands do.
func (b *box) serve(host string, port int) *command {
	b.t.Helper()
	b.copyIn("server.py")
	c := b.start(fmt.Sprintf("python3 server.py %s %d", host, port))
	c.await("listening")
	return c
}

// host names a port by the id alone.
func (b *box) host(port int) string { return fmt.Sprintf("%d-%s.%s", port, b.id, b.server.Domain) }

func (b *box) portRequest(port int, path string, headers ...string) *http.Request {
	request := b.request(http.MethodGet, path, nil, headers...)
	request.Host = b.urlHost(port)
	return request
}

func (b *box) visit(port int, path string, headers ...string) harness.Response {
	b.t.Helper()
	return harness.Do(b.t, b.portRequest(port, path, headers...))
}

func TestServersAnswerTheFirstRequestAfterAWake(t *testing.T) {
	t.Parallel()
	b := newBox(t, "--template", "agent")
	b.serve("0.0.0.0", 8000)
	b.start(`node -e '
const state = process.pid + " " + Math.random();
require("http").createServer((_, answer) => answer.end(state)).listen(3000, "localhost", () => console.log("listening"))'`).await("listening")

	for _, port := range []int{8000, 3000} {
		before := b.visit(port, "/state")
		wantStatus(t, before, http.StatusOK, " ")
		address := b.torpor("url", fmt.Sprint(port))
		equal(t, "url", address, "http://"+b.urlHost(port))

		b.torpor("pause")
		wantStatus(t, b.visit(port, "/state"), http.StatusOK, before.Body)
		b.torpor("hibernate")
		var visitors sync.WaitGroup
		for range 8 {
			visitors.Go(func() {
				// curl takes *.localhost for this machine by itself.
				equal(t, "curl", curl(address+"/state").Stdout, before.Body)
			})
		}
		visitors.Wait()
	}
}

func TestPorts(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	for i, host := range []string{"127.0.0.1", "::1", sandbox.GuestAddress} {
		b.serve(host, 8000+i)
		wantStatus(t, b.visit(8000+i, "/state"), http.StatusOK, " ")
	}

	seen := b.visit(8000, "/headers?a=%zz;b", "Authorization", "Bearer the-app's-own", "X-Api-Key", b.server.Key, "X-Access-Token", b.token).Object(t)
	equal(t, "path", seen.String("path"), "/headers?a=%zz;b")
	equal(t, "host", seen.String("host"), b.urlHost(8000))
	equal(t, "client", seen.String("x-forwarded-for"), "127.0.0.1")
	equal(t, "the app's credentials", seen.String("authorization"), "Bearer the-app's-own")
	equal(t, "Torpor's credentials", seen.String("x-api-key")+seen.String("x-access-token"), "")

	body := numbers(1, 500_000)
	posted := harness.Do(t, b.request(http.MethodPost, "/", strings.NewReader(body), "E2b-Sandbox-Id", b.id, "E2b-Sandbox-Port", "8000", "E2b-Traffic-Access-Token", b.trafficToken))
	equal(t, "echo, by the routing headers", posted.Body, body)

	// Under a sandbox's host name, the server's own paths are the sandbox's.
	wantStatus(t, b.visit(8000, "/torpor/v1/sandboxes", "X-Api-Key", b.server.Key), http.StatusNotFound, "File not found")
	wantStatus(t, b.visit(8000, "/", "E2b-Sandbox-Id", "another"), http.StatusBadRequest, "different sandboxes")
	wantStatus(t, b.visit(9, "/"), http.StatusBadGateway, "port is not open")
	wantStatus(t, b.visitHost(b.host(70000)), http.StatusBadRequest, "1 to 65535")
	wantStatus(t, b.visit(8000, "/endless-headers"), http.StatusBadGateway, "no proper HTTP answer")
	wantStatus(t, b.visit(8000, "/garbage"), http.StatusBadGateway, "no proper HTTP answer")
}

func TestPrivatePortsWantTheTrafficToken(t *testing.T) {
	t.Parallel()
	b := newBox(t, "--private-ports")
	b.serve("127.0.0.1", 8000)
	var port harness.Object
	b.server.JSON(t, &port, "url", b.id, "8000")
	contains(t, "torpor url --json", fmt.Sprint(port.Get("headers")), b.trafficToken)

	wantStatus(t, b.visit(8000, "/state"), http.StatusForbidden, "traffic token")
	seen := b.visit(8000, "/headers", "E2b-Traffic-Access-Token", b.trafficToken)
	wantStatus(t, seen, http.StatusOK, "host")
	if strings.Contains(seen.Body, b.trafficToken) {
		t.Errorf("the server saw the token: %s", seen.Body)
	}
}

func TestOpenConnectionsLetASandboxPause(t *testing.T) {
	t.Parallel()
	b := newBox(t, "--auto-pause", "1s")
	server := b.serve("127.0.0.1", 8000)
	dial := func() *websocket.Conn {
		address, err := url.Parse(b.server.URL)
		must(t, err)
		conn, err := net.Dial("tcp", address.Host)
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		deadline, _ := b.ctx.Deadline()
		must(t, conn.SetDeadline(deadline))
		config, err := websocket.NewConfig("ws://"+b.urlHost(8000)+"/socket", "http://"+b.urlHost(8000))
		must(t, err)
		socket, err := websocket.NewClient(config, conn)
		must(t, err)
		return socket
	}
	echo := func(socket *websocket.Conn, text string) {
		t.Helper()
		var got string
		must(t, websocket.Message.Send(socket, text))
		must(t, websocket.Message.Receive(socket, &got))
		equal(t, "echo", got, text)
	}
	socket := dial()
	echo(socket, "awake")
	events, err := client.Do(b.portRequest(8000, "/events"))
	must(t, err)
	defer events.Body.Close()

	b.waitState("paused")
	echo(socket, "this wakes it")
	server.input("news\n")
	line, err := bufio.NewReader(events.Body).ReadString('\n')
	must(t, err)
	equal(t, "event", line, "data: news\n")

	// A hibernation closes the connection, so that the client knows to make another.
	b.torpor("hibernate")
	equal(t, "read after a hibernation", websocket.Message.Receive(socket, new(string)), io.EOF)
	echo(dial(), "so does this")
}

func curl(args ...string) harness.Result {
	return harness.Run(exec.Command("curl", append([]string{"--silent", "--show-error", "--noproxy", "*"}, args...)...))
}
