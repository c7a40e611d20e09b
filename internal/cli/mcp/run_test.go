package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"torpor/internal/web/apiv1"
)

const (
	installTime   = 130 * time.Second
	clientTimeout = 60 * time.Second
)

// conversation is a client, on a fake clock, of an API whose every command is a long install.
type conversation struct {
	t        *testing.T
	session  *sdk.ClientSession
	progress atomic.Int32
	hungUp   atomic.Bool
}

func (c *conversation) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasSuffix(r.URL.Path, "/hang-up") {
		c.hungUp.Store(true)
		return
	}
	_, _ = io.Copy(io.Discard, r.Body)
	fmt.Fprintln(w, `{"type": "start", "id": "c1", "pid": 7} {"type": "stdout", "data": "YmVndW4K"}`)
	_ = http.NewResponseController(w).Flush()
	select {
	case <-time.After(installTime):
		fmt.Fprintln(w, `{"type": "stdout", "data": "ZG9uZQo="} {"type": "exit", "exit": {"code": 0}}`)
	case <-r.Context().Done():
	}
}

func converse(t *testing.T) *conversation {
	c := &conversation{t: t}
	api, err := apiv1.NewClient("http://server", apiv1.WithHTTPClient(httptest.NewTestServer(t, c).Client()))
	if err != nil {
		t.Fatal(err)
	}
	serverIn, clientOut := io.Pipe()
	clientIn, serverOut := io.Pipe()
	go func() { _ = Serve(t.Context(), api, serverIn, serverOut) }()
	client := sdk.NewClient(&sdk.Implementation{Name: "test"}, &sdk.ClientOptions{
		ProgressNotificationHandler: func(context.Context, *sdk.ProgressNotificationClientRequest) { c.progress.Add(1) },
	})
	c.session, err = client.Connect(t.Context(), &sdk.IOTransport{Reader: clientIn, Writer: clientOut}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.session.Close() })
	return c
}

// want makes a call that is cancelled after a time, and looks for a part of its result or error.
func (c *conversation) want(tool string, progress bool, timeout time.Duration, part string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), timeout)
	defer cancel()
	params := &sdk.CallToolParams{Name: tool}
	if tool == "run" {
		params.Arguments = json.RawMessage(`{"sandbox": "work", "command": "install"}`)
	}
	if progress {
		params.SetProgressToken("token")
	}
	result, err := c.session.CallTool(ctx, params)
	got := fmt.Sprint(err)
	if err == nil {
		got = result.Content[0].(*sdk.TextContent).Text
	}
	if !strings.Contains(got, part) {
		c.t.Errorf("%s gave %s, want %s", tool, got, part)
	}
	synctest.Wait()
}

func TestClientWithoutProgressIsAnsweredInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := converse(t)
		c.want("run", false, clientTimeout, `{"job":1,"pid":7,"running":true,"stderr":"","stdout":"begun\n"}`)
		c.want("wait", false, clientTimeout, `{"job":1,"pid":7,"running":true,"stderr":"","stdout":""}`)
		c.want("wait", false, clientTimeout, `{"exitCode":0,"stderr":"","stdout":"done\n"}`)
		c.want("wait", false, clientTimeout, "no job")
	})
}

func TestClientWithProgressGetsTheResultInOneCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := converse(t)
		c.want("run", true, time.Hour, `{"exitCode":0,"stderr":"","stdout":"begun\ndone\n"}`)
		if got := c.progress.Load(); got < int32(installTime/progressInterval)-1 {
			t.Errorf("got %d reports of progress in %s", got, installTime)
		}
	})
}

func TestOnlyAnEarlyCancelHangsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := converse(t)
		c.want("run", true, clientTimeout, "deadline exceeded")
		c.want("wait", true, clientTimeout, "deadline exceeded")
		c.want("wait", true, clientTimeout, `{"exitCode":0,"stderr":"","stdout":"begun\ndone\n"}`)
		if c.hungUp.Load() {
			t.Error("the client's timeout hung up the command")
		}
		c.want("run", true, time.Second, "deadline exceeded")
		if !c.hungUp.Load() {
			t.Error("an early cancel did not hang up the command")
		}
	})
}
