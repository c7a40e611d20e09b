package dataplane_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"torpor/test/harness"
)

// stallTimeout stands for the default of 10 minutes, which internal/web/stall tests on a fake clock.
const stallTimeout = 4 * time.Second

func TestStalls(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, "--stall-timeout", stallTimeout.String())
	for name, test := range map[string]func(*testing.T, *harness.Server){
		"transfers end": stalledTransfersEnd, "half a body is closed": halfABodyIsClosed, "quiet streams go on": quietStreamsGoOn,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server)
		})
	}
}

func dialServer(t *testing.T, server *harness.Server) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(server.URL, "http://"))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	return conn
}

// wantClosed reads each connection until the server closes or resets it.
func wantClosed(t *testing.T, conns map[string]net.Conn) {
	var readers sync.WaitGroup
	for name, conn := range conns {
		readers.Go(func() {
			if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s: the connection is still open", name)
			}
		})
	}
	readers.Wait()
}

func stalledTransfersEnd(t *testing.T, server *harness.Server) {
	b := createOn(t, server)
	b.serve("127.0.0.1", 8000)
	b.start(`python3 -uc 'import signal, socket; s = socket.create_server(("", 8001)); print("listening"); signal.pause()'`).await("listening")
	b.exec("mkdir folder; truncate -s 1G folder/big; echo old > kept")

	own := "/torpor/v1/sandboxes/" + b.id
	withKey := "Host: api\r\nX-API-Key: " + server.Key
	withToken := fmt.Sprintf("Host: api\r\nE2b-Sandbox-Id: %s\r\nE2b-Sandbox-Port: 49983\r\nX-Access-Token: %s", b.id, b.token)
	// The first line of the answer, which for an upload is "100 Continue", shows that the request is being served.
	const upload = "\r\nExpect: 100-continue\r\nContent-Length: 1000000000"
	conns := map[string]net.Conn{}
	for _, test := range []struct {
		name, request, headers string
		body                   io.Reader
	}{
		{"upload", "PUT " + own + "/files?path=kept", withKey + upload, noise(mib)},
		{"download", "GET " + own + "/files?path=folder/big", withKey, nil},
		{"folder upload", "PUT " + own + "/files/tar?path=unpacked", withKey + upload, noise(100)},
		{"folder download", "GET " + own + "/files/tar?path=folder", withKey, nil},
		{"E2B's upload", "POST /files?path=kept", withToken + upload, noise(mib)},
		{"E2B's download", "GET /files?path=folder/big", withToken, nil},
		{"upload to a port", "POST /", "Host: " + b.urlHost(8000) + upload, noise(100)},
		{"download from a port", "GET /folder/big", "Host: " + b.urlHost(8000), nil},
		{"upload to a port that does not read", "POST /", "Host: " + b.urlHost(8001) + upload, zeros{}},
	} {
		conn := dialServer(t, server)
		conns[test.name] = conn
		_, err := fmt.Fprintf(conn, "%s HTTP/1.1\r\n%s\r\n\r\n", test.request, test.headers)
		must(t, err)
		status, err := bufio.NewReader(conn).ReadString('\n')
		must(t, err)
		if test.body == nil {
			contains(t, test.name, status, " 200 ")
			continue
		}
		contains(t, test.name, status, " 100 ")
		go func() { _, _ = io.Copy(conn, test.body) }()
	}

	b.torpor("update", "--auto-pause", "1s")
	b.waitState("paused")
	b.torpor("hibernate")
	wantClosed(t, conns)
	equal(t, "the state once the requests have ended", server.Inspect(t, b.id).String("state"), "hibernated")
	equal(t, "the file that the uploads were to replace", b.exec("cat kept"), "old")
	b.exec("while pgrep -x tar; do sleep 0.1; done")
}

func halfABodyIsClosed(t *testing.T, server *harness.Server) {
	conns := map[string]net.Conn{}
	for _, request := range []string{
		"POST /torpor/v1/sandboxes", "POST /sandboxes", "GET /health", "GET /dashboard/", "POST /files", "PUT /no/such/route", "OPTIONS *",
	} {
		for _, rest := range []string{"Content-Length: 100\r\n\r\n{", "Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n"} {
			conn := dialServer(t, server)
			conns[fmt.Sprintf("%s with %q", request, rest)] = conn
			_, err := fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: api\r\n%s", request, rest)
			must(t, err)
		}
	}
	wantClosed(t, conns)
}

func quietStreamsGoOn(t *testing.T, server *harness.Server) {
	b := createOn(t, server)
	web := b.serve("127.0.0.1", 8000)
	config, err := websocket.NewConfig("ws://"+b.urlHost(8000)+"/socket", "http://"+b.urlHost(8000))
	must(t, err)
	socket, err := websocket.NewClient(config, dialServer(t, server))
	must(t, err)
	events, err := client.Do(b.portRequest(8000, "/events"))
	must(t, err)
	defer events.Body.Close()
	command := b.start("read; echo $REPLY")

	// The server's answer for a FIFO begins only once something has written to that.
	b.exec("mkfifo slow")
	var waits sync.WaitGroup
	waits.Go(func() {
		response, err := client.Do(b.portRequest(8000, "/slow"))
		if err != nil || response.StatusCode != http.StatusOK {
			t.Errorf("the slow answer: %v, %v", response, err)
			return
		}
		response.Body.Close()
	})
	silence := fmt.Sprintf("sleep %d; echo over", int(stallTimeout.Seconds())+2)
	waits.Go(func() { equal(t, "a silent stream", server.Try("exec", b.id, "--", silence).Stdout, "over\n") })
	wantStatus(t, server.HTTP(t, http.MethodPost, "/torpor/v1/sandboxes/"+b.id+"/exec", harness.Object{"line": silence}), http.StatusOK, "over")
	b.exec(": > slow")
	waits.Wait()

	command.input("still here\n")
	command.await("still here")
	var echo string
	must(t, websocket.Message.Send(socket, "hello"))
	must(t, websocket.Message.Receive(socket, &echo))
	equal(t, "echo", echo, "hello")
	web.input("news\n")
	line, err := bufio.NewReader(events.Body).ReadString('\n')
	must(t, err)
	equal(t, "event", line, "data: news\n")
}
