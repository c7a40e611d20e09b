package teams

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"torpor/test/harness"
)

// agent is the official SDK's client, talking to a `torpor mcp` process.
type agent struct {
	*mcp.ClientSession
	t *testing.T
}

func connect(t *testing.T, s *harness.Server) agent {
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: s.Command("mcp")}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return agent{session, t}
}

func (a agent) try(tool string, arguments harness.Object) (text string, failed bool) {
	a.t.Helper()
	result, err := a.CallTool(a.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		a.t.Fatalf("%s: %v", tool, err)
	}
	return result.Content[0].(*mcp.TextContent).Text, result.IsError
}

// call gives the tool the sandbox named "work".
func (a agent) call(tool string, arguments harness.Object) (output harness.Object) {
	a.t.Helper()
	if !strings.Contains(tool, "sandbox") {
		arguments["sandbox"] = "work"
	}
	if text, failed := a.try(tool, arguments); failed || json.Unmarshal([]byte(text), &output) != nil {
		a.t.Fatalf("%s: %s", tool, text)
	}
	return output
}

func (a agent) fails(reason, tool string, arguments harness.Object) {
	a.t.Helper()
	if text, failed := a.try(tool, arguments); !failed || !strings.Contains(text, reason) {
		a.t.Errorf("%s: want a failure that says %q, got %s", tool, reason, text)
	}
}

func TestAnAgentWorksThroughMCP(t *testing.T) {
	t.Parallel()
	s := join(t, harness.Shared(t), "mcp", "member")
	a := connect(t, s)
	var tools []string
	for tool, err := range a.Tools(t.Context(), nil) {
		if err != nil {
			t.Fatal(err)
		}
		tools = append(tools, tool.Name)
	}
	slices.Sort(tools)
	want(t, "tools", strings.Join(tools, " "), "get_sandbox get_url list_sandboxes list_snapshots read_file rollback run snapshot wait write_file")

	made := a.call("get_sandbox", harness.Object{"name": "work", "memory": "512MiB"})
	defer s.CLI(t, "rm", "work")
	want(t, "created", made.Bool("created"), true)
	a.call("write_file", harness.Object{"path": "site/index.html", "content": "première"})
	a.call("run", harness.Object{"command": "cd site; nohup python3 -m http.server 8000 > ../log 2>&1 & until curl -s localhost:8000; do sleep 0.1; done", "thread": "t"})
	ran := a.call("run", harness.Object{"command": "pwd; echo oops >&2; exit 3", "thread": "t"})
	want(t, "run", ran.String("stdout")+ran.String("stderr"), "/home/user/site\noops\n")
	want(t, "exit code", ran.Number("exitCode"), 3)
	snapshot := a.call("snapshot", harness.Object{"name": "good"}).String("id")
	a.call("run", harness.Object{"command": "pkill python3; rm -r site"})

	a = connect(t, s)
	found := a.call("get_sandbox", harness.Object{"name": "work"})
	want(t, "the same sandbox in a later conversation", found.String("id") == made.String("id") && !found.Bool("created"), true)
	want(t, "sandboxes", len(a.call("list_sandboxes", harness.Object{}).Get("sandboxes").([]any)), 1)
	want(t, "snapshot", a.call("list_snapshots", harness.Object{}).Get("snapshots").([]any)[0].(map[string]any)["id"], any(snapshot))
	a.call("rollback", harness.Object{"snapshot": "good"})
	want(t, "file", a.call("read_file", harness.Object{"path": "site/index.html"}).String("content"), "première")

	address, err := url.Parse(a.call("get_url", harness.Object{"port": 8000}).String("url"))
	if err != nil {
		t.Fatal(err)
	}
	request, _ := http.NewRequest(http.MethodGet, s.URL, nil)
	request.Host = address.Host
	want(t, "the page of the server that the rollback brought back", harness.Do(t, request).Body, "première")
}

func TestMCPBoundsWhatItReturnsAndExplainsFailures(t *testing.T) {
	t.Parallel()
	s := join(t, harness.Shared(t), "mcp-limits", "member")
	s.Create(t, "--name", "work")
	a := connect(t, s)

	long := a.call("run", harness.Object{"command": "seq 100000"})
	if output := long.String("stdout"); !long.Bool("truncated") || len(output) != 32<<10 || !strings.HasSuffix(output, "\n100000\n") {
		t.Errorf("got %d bytes, truncated %v", len(output), long.Bool("truncated"))
	}
	want(t, "timed out", a.call("run", harness.Object{"command": "sleep 1000", "timeout": "100ms"}).Bool("timedOut"), true)

	text, read, parts := strings.Repeat("日本語", 20000), "", 0
	a.call("write_file", harness.Object{"path": "long", "content": text})
	for offset := 0.0; parts == 0 || offset > 0; parts++ {
		part := a.call("read_file", harness.Object{"path": "long", "offset": offset})
		read, offset = read+part.String("content"), part.Number("nextOffset")
	}
	want(t, "the text, read in three parts", read == text && parts == 3, true)
	binary := base64.StdEncoding.EncodeToString([]byte{0, 255, 1})
	a.call("write_file", harness.Object{"path": "binary", "content": binary, "base64": true})
	want(t, "binary", a.call("read_file", harness.Object{"path": "binary"}).String("content"), binary)

	a.fails("no sandbox", "run", harness.Object{"sandbox": "other", "command": "true"})
	a.fails("command", "run", harness.Object{"sandbox": "work"})
	a.fails("does not exist", "read_file", harness.Object{"sandbox": "work", "path": "missing"})
	a.fails("nothing at offset", "read_file", harness.Object{"sandbox": "work", "path": "binary", "offset": 9})
	a.fails("no job", "wait", harness.Object{})
	a.fails("is not a size", "get_sandbox", harness.Object{"name": "big", "memory": "lots"})

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		_, _ = a.CallTool(ctx, &mcp.CallToolParams{Name: "run", Arguments: harness.Object{"sandbox": "work", "command": "sleep 1000"}})
	}()
	harness.Until(t, "the command runs", func() bool { return len(s.List(t, "ps", "work")) == 1 })
	cancel()
	harness.Until(t, "the cancelled command has ended", func() bool { return len(s.List(t, "ps", "work")) == 0 })
}

func TestMCPReportsProgressOfALongCommand(t *testing.T) {
	t.Parallel()
	s := join(t, harness.Shared(t), "mcp-progress", "member")
	s.Create(t, "--name", "work")
	// The command ends only once the client has heard of it.
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, report *mcp.ProgressNotificationClientRequest) {
			s.Try("exec", "work", "--", fmt.Sprintf("echo %v > token; mv token heard", report.Params.ProgressToken))
		},
	})
	session, err := client.Connect(t.Context(), &mcp.CommandTransport{Command: s.Command("mcp")}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	call := &mcp.CallToolParams{Name: "run", Arguments: harness.Object{"sandbox": "work", "command": "until cat heard; do sleep 0.5; done 2>&-", "timeout": "1m"}}
	call.SetProgressToken("install")
	result, err := session.CallTool(t.Context(), call)
	if err != nil {
		t.Fatal(err)
	}
	want(t, "result", result.Content[0].(*mcp.TextContent).Text, `{"exitCode":0,"stderr":"","stdout":"install\n"}`)
}

func TestMCPAnswersRequestsThatArePipedIn(t *testing.T) {
	t.Parallel()
	cmd := harness.Shared(t).Command("mcp")
	cmd.Stdin = strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"sh","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"list_sandboxes","arguments":{}}}
`)
	if result := harness.Run(cmd); result.Code != 0 || !strings.Contains(result.Stdout, `"structuredContent":{"sandboxes":`) {
		t.Error(result)
	}
}
