//go:build guide

package sdk

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"torpor/test/clients"
	"torpor/test/harness"
	"torpor/test/mocknet"
)

const page = "<h1>hello</h1>"

// serveModel stands in for Anthropic's API. It has the agent write the page, and then ends the turn.
func serveModel(key string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Api-Key") != key {
			http.Error(w, `{"type": "error", "error": {"type": "authentication_error", "message": "invalid x-api-key"}}`, http.StatusUnauthorized)
			return
		}
		request, _ := io.ReadAll(r.Body)
		block, delta, reason := `{"type": "text", "text": ""}`, `{"type": "text_delta", "text": "The page is written."}`, "end_turn"
		if strings.Contains(string(request), `"name":"Write"`) && !strings.Contains(string(request), `"tool_use_id"`) {
			input := fmt.Sprintf(`{"file_path": "/home/user/site/index.html", "content": %q}`, page)
			block, reason = `{"type": "tool_use", "id": "toolu_1", "name": "Write", "input": {}}`, "tool_use"
			delta = fmt.Sprintf(`{"type": "input_json_delta", "partial_json": %q}`, input)
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range [][2]string{
			{"message_start", `, "message": {"id": "` + rand.Text() + `", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": {"input_tokens": 1, "output_tokens": 1}}`},
			{"content_block_start", `, "index": 0, "content_block": ` + block},
			{"content_block_delta", `, "index": 0, "delta": ` + delta},
			{"content_block_stop", `, "index": 0`},
			{"message_delta", `, "delta": {"stop_reason": "` + reason + `"}, "usage": {"output_tokens": 1}`},
			{"message_stop", ""},
		} {
			_, _ = fmt.Fprintf(w, "event: %s\ndata: {\"type\": %[1]q%s}\n\n", event[0], event[1])
		}
	}
}

// startRegistry serves the agent's published packages, which `make test-guide` fetched, and returns its URL.
func startRegistry(t *testing.T) string {
	const address = mocknet.Public + ":4873"
	archives, _ := filepath.Glob(harness.Cache("guide", "*.tgz"))
	if len(archives) == 0 {
		t.Fatal("the agent's packages are missing: run `make test-guide`")
	}
	mux := http.NewServeMux()
	mux.Handle("/files/", http.StripPrefix("/files", http.FileServer(http.Dir(harness.Cache("guide")))))
	packages := map[string]any{}
	for _, archive := range archives {
		var manifest harness.Object
		must(t, json.Unmarshal([]byte(clients.Run(t, exec.Command("tar", "--occurrence", "-xOf", archive, "package/package.json"))), &manifest))
		manifest["dist"] = harness.Object{"tarball": "http://" + address + "/files/" + filepath.Base(archive)}
		name, version := manifest.String("name"), manifest.String("version")
		packages["/"+name] = harness.Object{"name": name, "dist-tags": harness.Object{"latest": version}, "versions": harness.Object{version: manifest}}
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if packages[r.URL.Path] == nil {
			w.WriteHeader(http.StatusNotFound)
		}
		_ = json.NewEncoder(w).Encode(packages[r.URL.Path])
	})
	listener, err := internet.Listen(address)
	must(t, err)
	go func() { _ = (&http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}).Serve(listener) }()
	return "http://" + address
}

func TestTheGuide(t *testing.T) {
	key, home := "sk-ant-"+rand.Text(), t.TempDir()
	authority, err := mocknet.NewAuthority()
	must(t, err)
	must(t, internet.ServeHTTPS(mocknet.Public+":443", authority, serveModel(key)))
	must(t, os.WriteFile(filepath.Join(home, "public.pem"), []byte(authority.PEM), 0o600))
	t.Setenv("SSL_CERT_FILE", filepath.Join(home, "public.pem"))
	registry, s := startRegistry(t), harness.Start(t)

	steps := blocks(t, "sh", "docs", "guide.md")
	// The test is root already, and OpenSSH ignores HOME.
	const prelude = `sudo() { "$@"; }; ssh() { command ssh -F ~/.ssh/config "$@"; }` + "\n"
	wants := []string{
		`^$`,
		`torpor.secret.anthropic.placeholder`,
		`(?s)The page is written.*A +/home/user/site/index.html.*api.anthropic.com.* anthropic\n`,
		`(?s)http://8000-.*` + page,
		`^index.html\n$`,
		page,
		``,
	}
	if len(steps) != len(wants) {
		t.Fatalf("the guide has %d blocks, want %d", len(steps), len(wants))
	}
	for i, step := range steps {
		ctx, cancel := context.WithTimeout(t.Context(), 5*harness.Patience)
		cmd := exec.CommandContext(ctx, "bash", "-eo", "pipefail", "-c", prelude+steps[0]+step)
		cmd.Env = []string{"HOME=" + home, "PATH=" + harness.Root("bin") + ":" + os.Getenv("PATH"), "TORPOR_DATA=" + s.Data, "ANTHROPIC_API_KEY=" + key}
		output := clients.Run(t, cmd)
		cancel()
		t.Log(step + output)
		if !regexp.MustCompile(wants[i]).MatchString(output) {
			t.Fatalf("that does not match %s", wants[i])
		}
		if strings.Contains(step, "torpor create") {
			s.CLI(t, "update", "dev", "--env", "npm_config_registry="+registry, "--env", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1")
		}
		if strings.Contains(step, "claude -p") {
			if result := s.Try("exec", "dev", "--", "env | grep "+key+" || grep -rl "+key+" ~/.claude* /tmp /etc"); result.Stdout != "" {
				t.Errorf("the sandbox holds the key: %v", result)
			}
		}
	}
	if left := s.List(t, "ls"); len(left) > 0 {
		t.Errorf("the guide left %v", left)
	}
}
