// Package dataplane_test drives commands, files and ports on real sandboxes.
package dataplane_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire/filesystempb"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/sandbox"
	"torpor/test/grpctest"
	"torpor/test/harness"
)

const mib = 1 << 20

func TestMain(m *testing.M) {
	if os.Args[0] == sandbox.AgentPath {
		runLiar()
	}
	grpctest.ServeIfAsked()
	harness.Main(m)
}

// box is a sandbox, with a client that speaks to it as E2B's do.
type box struct {
	t      *testing.T
	ctx    context.Context
	server *harness.Server

	id, token, trafficToken string

	process processpb.ProcessClient
	files   filesystempb.FilesystemClient
}

// newBox makes a sandbox on the shared server. Unless flags say otherwise, it sleeps only when told to.
func newBox(t *testing.T, flags ...string) *box {
	t.Helper()
	return createOn(t, harness.Shared(t), flags...)
}

func createOn(t *testing.T, server *harness.Server, flags ...string) *box {
	t.Helper()
	return open(t, server, server.Create(t, append([]string{"--auto-pause", "never"}, flags...)...))
}

func open(t *testing.T, server *harness.Server, id string) *box {
	t.Helper()
	secrets := server.HTTP(t, http.MethodGet, "/torpor/v1/sandboxes/"+id+"/secrets", nil).Object(t)
	ctx, cancel := context.WithTimeout(t.Context(), 4*harness.Patience)
	t.Cleanup(cancel)
	b := &box{t: t, ctx: ctx, server: server, id: id, token: secrets.String("accessToken"), trafficToken: secrets.String("trafficToken")}
	b.process = processpb.NewProcessClient(b, server.URL, connect.WithProtoJSON())
	b.files = filesystempb.NewFilesystemClient(b, server.URL, connect.WithProtoJSON())
	return b
}

var client = &http.Client{Transport: &http.Transport{DisableCompression: true, ForceAttemptHTTP2: true}}

// Do sends a request to the sandbox's data plane.
func (b *box) Do(request *http.Request) (*http.Response, error) {
	request.Header.Set("E2b-Sandbox-Id", b.id)
	request.Header.Set("E2b-Sandbox-Port", strconv.Itoa(sandbox.AgentPort))
	request.Header.Set("X-Access-Token", b.token)
	return client.Do(request)
}

// request takes headers as names and values in turn.
func (b *box) request(method, path string, body io.Reader, headers ...string) *http.Request {
	request, err := http.NewRequestWithContext(b.ctx, method, b.server.URL+path, body)
	must(b.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return request
}

func (b *box) send(request *http.Request) harness.Response {
	b.t.Helper()
	response, err := b.Do(request)
	must(b.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(b.t, err)
	return harness.Response{Status: response.StatusCode, Header: response.Header, Body: string(body)}
}

func filesPath(path string) string { return "/files?path=" + url.QueryEscape(path) }

func (b *box) write(path string, content io.Reader) {
	b.t.Helper()
	wantStatus(b.t, b.send(b.request(http.MethodPost, filesPath(path), content)), http.StatusOK, "")
}

func (b *box) copyIn(name string) {
	b.t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", name))
	must(b.t, err)
	b.write(name, bytes.NewReader(content))
}

func (b *box) exec(line string) string {
	b.t.Helper()
	return b.server.Exec(b.t, b.id, line)
}

// torpor runs a command of the CLI on the sandbox.
func (b *box) torpor(verb string, args ...string) string {
	b.t.Helper()
	return b.server.CLI(b.t, append([]string{verb, b.id}, args...)...)
}

func (b *box) waitState(state string) {
	b.t.Helper()
	b.server.WaitState(b.t, b.id, state)
}

func (b *box) waitFile(path string) {
	b.t.Helper()
	b.exec(fmt.Sprintf("until [ -e %s ]; do sleep 0.1; done", path))
}

// lastEvent is a mark for wantAwakeSince.
func (b *box) lastEvent() int { return len(b.server.Events(b.t, b.id)) }

func (b *box) wantAwakeSince(mark int) {
	b.t.Helper()
	for _, event := range b.server.Events(b.t, b.id)[mark:] {
		if kind := event.String("type"); kind == "pause" || kind == "hibernate" {
			b.t.Errorf("the sandbox slept while it was busy: %v", event)
		}
	}
}

// command is one of E2B's command streams.
type command struct {
	*box
	pid uint32
	// stdout holds a terminal's output too.
	stdout, stderr bytes.Buffer
	end            *processpb.ProcessEvent_EndEvent
	keepalives     int

	receive func() (*processpb.ProcessEvent, error)
	hangUp  context.CancelFunc
}

func shell(line string) *processpb.StartRequest {
	return &processpb.StartRequest{Process: &processpb.ProcessConfig{Cmd: "/bin/bash", Args: []string{"-l", "-c", line}}}
}

func (b *box) start(line string) *command {
	b.t.Helper()
	return b.startWith(b.ctx, shell(line))
}

func (b *box) startWith(ctx context.Context, request *processpb.StartRequest) *command {
	b.t.Helper()
	ctx, cancel := context.WithCancel(ctx)
	stream, err := b.process.Start(ctx, request)
	return follow(b, stream, err, cancel, (*processpb.StartResponse).GetEvent)
}

func (b *box) connect(pid uint32) *command {
	b.t.Helper()
	ctx, cancel := context.WithCancel(b.ctx)
	stream, err := b.process.Connect(ctx, &processpb.ConnectRequest{Process: byPID(pid)})
	return follow(b, stream, err, cancel, (*processpb.ConnectResponse).GetEvent)
}

func byPID(pid uint32) *processpb.ProcessSelector {
	return &processpb.ProcessSelector{Selector: &processpb.ProcessSelector_Pid{Pid: pid}}
}

func follow[Message any](b *box, stream *connect.ServerStreamForClient[Message], err error, cancel context.CancelFunc, event func(*Message) *processpb.ProcessEvent) *command {
	b.t.Helper()
	must(b.t, err)
	c := &command{box: b, hangUp: cancel, receive: func() (*processpb.ProcessEvent, error) {
		if !stream.Receive() {
			return nil, errors.Join(io.EOF, stream.Err())
		}
		return event(stream.Msg()), nil
	}}
	first, err := c.receive()
	must(b.t, err)
	if c.pid = first.GetStart().GetPid(); c.pid == 0 {
		b.t.Fatalf("the first event is %v, want a start", first)
	}
	return c
}

func (c *command) step() error {
	event, err := c.receive()
	c.stdout.Write(event.GetData().GetStdout())
	c.stdout.Write(event.GetData().GetPty())
	c.stderr.Write(event.GetData().GetStderr())
	if event.GetKeepalive() != nil {
		c.keepalives++
	}
	if event.GetEnd() != nil {
		c.end = event.GetEnd()
	}
	return err
}

func (c *command) readUntil(done func() bool) {
	c.t.Helper()
	for !done() {
		if err := c.step(); err != nil {
			c.t.Fatalf("%v\nend: %v\nstdout: %.2000q\nstderr: %.2000q", err, c.end, &c.stdout, &c.stderr)
		}
	}
}

func (c *command) await(text string) {
	c.t.Helper()
	c.readUntil(func() bool { return bytes.Contains(c.stdout.Bytes(), []byte(text)) })
}

func (c *command) wantExit(code int32) {
	c.t.Helper()
	c.readUntil(func() bool { return c.end != nil })
	if c.end.GetExitCode() != code {
		c.t.Fatalf("end = %v, want exit code %d\nstderr: %.2000s", c.end, code, &c.stderr)
	}
}

// failure reads on until the stream breaks.
func (c *command) failure() error {
	for {
		if err := c.step(); err != nil {
			return err
		}
	}
}

func (c *command) input(text string) {
	c.t.Helper()
	_, err := c.process.SendInput(c.ctx, &processpb.SendInputRequest{
		Process: byPID(c.pid), Input: &processpb.ProcessInput{Input: &processpb.ProcessInput_Stdin{Stdin: []byte(text)}},
	})
	must(c.t, err)
}

func (c *command) closeInput() {
	c.t.Helper()
	_, err := c.process.CloseStdin(c.ctx, &processpb.CloseStdinRequest{Process: byPID(c.pid)})
	must(c.t, err)
}

func (c *command) signal(signal processpb.Signal) {
	c.t.Helper()
	_, err := c.process.SendSignal(c.ctx, &processpb.SendSignalRequest{Process: byPID(c.pid), Signal: signal})
	must(c.t, err)
}

// watchMemory returns a check that the server's own memory has at no time since grown by limit.
func watchMemory(t *testing.T, server *harness.Server, limit int64) (check func()) {
	read := func() (bytes int64) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.PID()))
		_, rest, _ := strings.Cut(string(status), "RssAnon:")
		_, _ = fmt.Sscan(rest, &bytes)
		return bytes << 10
	}
	before, peak := read(), make(chan int64, 1)
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		most := before
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			most = max(most, read())
		}
		peak <- most
	}()
	return func() {
		t.Helper()
		stop()
		most := <-peak
		t.Logf("the server's memory went from %d MiB to at most %d MiB", before/mib, most/mib)
		if before == 0 || most-before > limit {
			t.Errorf("want a growth of at most %d MiB", limit/mib)
		}
	}
}

// numbers is what seq prints.
func numbers(first, last int) string {
	var text []byte
	for i := first; i <= last; i++ {
		text = append(strconv.AppendInt(text, int64(i), 10), '\n')
	}
	return string(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %.500q, want %.500q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%s = %.2000q, want it to contain %q", what, got, want)
	}
}

func wantStatus(t *testing.T, response harness.Response, status int, text string) {
	t.Helper()
	if response.Status != status || !strings.Contains(response.Body, text) {
		t.Fatalf("got %d %.500q, want %d with %q", response.Status, response.Body, status, text)
	}
}

func wantCode(t *testing.T, err error, code connect.Code, text string) {
	t.Helper()
	if err == nil || connect.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want %v with %q", err, code, text)
	}
}
