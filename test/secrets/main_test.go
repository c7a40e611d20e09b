// Package secrets tests secrets, the egress proxy and the record of connections on real sandboxes, against mock hosts.
package secrets

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"torpor/test/harness"
	"torpor/test/isolate"
	"torpor/test/mocknet"
)

// token begins every secret's value. The mock hosts say REAL in its place, so that it never reaches a guest.
var token = "tok" + rand.Text()

var (
	internet *mocknet.Internet
	// authorityFile holds what signs the mock hosts. Servers trust it as a public authority, and guests do not.
	authorityFile string
	authority     *mocknet.Authority
	// strays are the requests that took the token to another host than the trusted one, or in clear.
	strays sync.Map
)

const (
	// trusted has one.test, github.com and anthropic.com. The other has two.test, and the impostor three.test.
	trusted, other, impostor = mocknet.Public, mocknet.Public2, mocknet.Public3
)

func TestMain(m *testing.M) {
	isolate.EnterTests()
	mocknet.Names["github.com"], mocknet.Names["anthropic.com"] = trusted, trusted
	if err := startHosts(); err != nil {
		log.Fatal(err)
	}
	harness.Main(m)
}

func startHosts() (err error) {
	if internet, err = mocknet.Start(); err != nil {
		return err
	}
	if authority, err = mocknet.NewAuthority(); err != nil {
		return err
	}
	unknown, err := mocknet.NewAuthority()
	if err != nil {
		return err
	}
	plain, err := internet.Listen(trusted + ":8080")
	if err != nil {
		return err
	}
	stranger := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); strings.Contains(fmt.Sprint(r.Header, r.URL, password), token) {
			strays.Store(r.Host+r.URL.Path, true)
		}
		showHeader(w, r)
	})
	go func() { _ = (&http.Server{Handler: stranger, ReadHeaderTimeout: time.Minute}).Serve(plain) }()
	authorityFile = filepath.Join(os.TempDir(), "public.pem")
	// The server's own environment is used, so that guests are not given this authority.
	return errors.Join(os.WriteFile(authorityFile, []byte(authority.PEM), 0o600), os.Setenv("SSL_CERT_FILE", authorityFile),
		internet.ServeHTTPS(trusted+":443", authority, trustedHost(stranger)), internet.ServeHTTPS(trusted+":8443", authority, stranger),
		internet.ServeHTTPS(other+":443", authority, stranger), internet.ServeHTTPS(impostor+":443", unknown, stranger),
		internet.ServeHTTPS(mocknet.Private+":443", authority, stranger))
}

// showHeader answers with the header that the query names, or else Authorization, and the password in that.
func showHeader(w http.ResponseWriter, r *http.Request) {
	shown := strings.Join(r.Header.Values(r.FormValue("header")), "|")
	if user, password, isBasic := r.BasicAuth(); isBasic {
		shown = user + ":" + password
	} else if r.FormValue("header") == "" {
		shown = r.Header.Get("Authorization")
	}
	_, _ = fmt.Fprintln(w, strings.ReplaceAll(shown, token, "REAL"))
}

var gates sync.Map

// gate is closed by a request to /open/NAME.
func gate(name string) chan struct{} {
	made, _ := gates.LoadOrStore(name, make(chan struct{}))
	return made.(chan struct{})
}

func await(r *http.Request, name string) {
	select {
	case <-gate(name):
	case <-r.Context().Done():
	}
}

func trustedHost(stranger http.Handler) http.Handler {
	signedIn := func(handle http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if _, password, _ := r.BasicAuth(); !strings.Contains(password+r.Header.Get("Authorization")+r.Header.Get("X-Api-Key"), token) {
				w.Header().Set("WWW-Authenticate", `Basic realm="mock"`)
				http.Error(w, `{"message": "Bad credentials"}`, http.StatusUnauthorized)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			handle(w, r)
		}
	}
	say := func(text string) http.HandlerFunc {
		return signedIn(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) })
	}
	git, _ := exec.LookPath("git")
	mux := http.NewServeMux()
	mux.Handle("stranger.one.test/", stranger)
	mux.HandleFunc("/", showHeader)
	mux.HandleFunc("/protocol", signedIn(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Proto) }))
	mux.HandleFunc("/redirect", func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.FormValue("to"), http.StatusFound) })
	mux.HandleFunc("/reflect", func(w http.ResponseWriter, r *http.Request) {
		w.Header()["X-Seen"] = r.Header["Authorization"]
		w.WriteHeader(http.StatusEarlyHints)
		_ = http.NewResponseController(w).Flush()
		w.Header()[http.TrailerPrefix+"X-Late"] = r.Header["Authorization"]
	})
	mux.HandleFunc("/broken", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "the first half")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	})
	mux.HandleFunc("/open/{gate}", func(_ http.ResponseWriter, r *http.Request) { close(gate(r.PathValue("gate"))) })
	mux.HandleFunc("/await/{gate}", signedIn(func(w http.ResponseWriter, r *http.Request) {
		await(r, r.PathValue("gate"))
		_, _ = io.WriteString(w, "opened")
	}))
	mux.HandleFunc("/bytes", func(w http.ResponseWriter, r *http.Request) {
		block := make([]byte, 1<<16)
		for left, _ := strconv.Atoi(r.FormValue("n")); left > 0; left -= len(block) {
			_, _ = w.Write(block[:min(left, len(block))])
		}
	})
	mux.HandleFunc("/socket", signedIn(websocket.Server{Handler: func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }}.ServeHTTP))
	mux.HandleFunc("api.github.com/user", say(`{"login": "octocat"}`))
	mux.HandleFunc("github.com/", signedIn(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Del("Content-Type")
		(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + os.TempDir(), "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=x"}}).ServeHTTP(w, r)
	}))
	mux.HandleFunc("api.anthropic.com/v1/messages", signedIn(streamMessage))
	mux.HandleFunc("/npm/tiny", say(`{"name": "tiny", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": {"name": "tiny", "version": "1.2.3"}}}`))
	mux.HandleFunc("/pypi/tiny/", signedIn(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		_, _ = io.WriteString(w, `<a href="/pypi/tiny-1.2.3-py3-none-any.whl" data-core-metadata="true">tiny-1.2.3-py3-none-any.whl</a>`)
	}))
	mux.HandleFunc("/pypi/tiny-1.2.3-py3-none-any.whl.metadata", say("Metadata-Version: 2.1\nName: tiny\nVersion: 1.2.3\n"))
	return mux
}

// streamMessage holds back the second half of its answer until the client has shown that it has the first.
func streamMessage(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(kind, rest string) {
		_, _ = fmt.Fprintf(w, "event: %s\ndata: {\"type\": %[1]q%s}\n\n", kind, rest)
		_ = http.NewResponseController(w).Flush()
	}
	delta := func(text string) {
		send("content_block_delta", fmt.Sprintf(`, "index": 0, "delta": {"type": "text_delta", "text": %q}`, text))
	}
	name := rand.Text()
	send("message_start", `, "message": {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": {"input_tokens": 1, "output_tokens": 1}}`)
	send("content_block_start", `, "index": 0, "content_block": {"type": "text", "text": ""}`)
	delta(name)
	await(r, name)
	delta("streamed")
	send("content_block_stop", `, "index": 0`)
	send("message_stop", "")
}

func setSecret(t testing.TB, s *harness.Server, name, value string) {
	t.Helper()
	cmd := s.Command("secret", "set", name)
	cmd.Stdin = strings.NewReader(value)
	if result := harness.Run(cmd); result.Code != 0 {
		t.Fatal(result)
	}
}

// put writes a file in a sandbox.
func put(t testing.TB, s *harness.Server, id, path, text string) {
	t.Helper()
	cmd := s.Command("exec", id, "-i", "--", "cat >"+path)
	cmd.Stdin = strings.NewReader(text)
	if result := harness.Run(cmd); result.Code != 0 {
		t.Fatal(result)
	}
}

func newTeam(t *testing.T, s *harness.Server, name, role string) *harness.Server {
	t.Helper()
	var key harness.Object
	s.JSON(t, &key, "key", "create", "--team", name, "--role", role)
	return s.As(key.String("secret"))
}

// ask is a shell line that prints the Authorization header as a host got it.
func ask(url string) string { return `curl -sS -m 100 -H "Authorization: Bearer $TOKEN" ` + url }

const placeholder = "torpor.secret.api.placeholder"
