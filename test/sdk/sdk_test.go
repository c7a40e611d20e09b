// Package sdk tests the Python and TypeScript libraries, and the README's program, on real sandboxes.
package sdk

import (
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"torpor/test/clients"
	"torpor/test/harness"
	"torpor/test/isolate"
	"torpor/test/mocknet"
)

var internet *mocknet.Internet

func TestMain(m *testing.M) {
	isolate.EnterTests()
	mocknet.Names["anthropic.com"] = mocknet.Public
	var err error
	if internet, err = mocknet.Start(); err != nil {
		log.Fatal(err)
	}
	harness.Main(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// environment is what a program is run with. A later entry overrides an earlier one.
type environment []string

func (e environment) Env() []string { return e }

// newTeam returns the variables of a team of its own. E2B's lead to a stand-in for its cloud, which nothing may call.
func newTeam(t *testing.T, more ...string) environment {
	t.Helper()
	cloud := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("the library sent %s %s to E2B", r.Method, r.URL)
		w.WriteHeader(http.StatusTeapot)
	}))
	t.Cleanup(cloud.Close)
	s := harness.Shared(t)
	team := strings.ToLower(strings.ReplaceAll(t.Name(), "/", "-"))
	s.CLI(t, "key", "create", "--team", team+"-slow")
	s.CLI(t, "quota", "set", team+"-slow", "--rate", "1")
	return slices.Concat(s.Env(), []string{
		"TORPOR_API_KEY=" + s.CLI(t, "key", "create", "--team", team), "RATE_LIMITED_KEY=" + s.CLI(t, "key", "create", "--team", team+"-slow"),
		"E2B_API_URL=" + cloud.URL, "E2B_SANDBOX_URL=" + cloud.URL, "E2B_VOLUME_API_URL=" + cloud.URL,
		"E2B_API_KEY=e2b_0123456789abcdef0123456789abcdef01234567", "E2B_DOMAIN=cloud.test", "E2B_DEBUG=true",
	}, more)
}

func pythonSource() string { return "PYTHONPATH=" + harness.Root("sdk", "python", "src") }

func TestPython(t *testing.T) {
	t.Parallel()
	clients.Newest.Pytest(t, newTeam(t, pythonSource()), "python")
}

// besideTheLibrary returns a folder with the TypeScript tests, in which "torpor" means the library's source.
func besideTheLibrary(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("typescript")))
	must(t, os.CopyFS(filepath.Join(dir, "library"), os.DirFS(harness.Root("sdk", "typescript", "src"))))
	// A package can import itself by name.
	must(t, os.WriteFile(filepath.Join(dir, "package.json"), []byte(`{"name": "torpor", "type": "module", "exports": "./library/index.ts"}`), 0o600))
	return dir
}

func TestTypeScript(t *testing.T) {
	t.Parallel()
	clients.Newest.NodeTest(t, newTeam(t), filepath.Join(besideTheLibrary(t), "library.ts"))
}

// blocks returns a page's blocks of code in one language.
func blocks(t *testing.T, language string, page ...string) (found []string) {
	t.Helper()
	text, err := os.ReadFile(harness.Root(page...))
	must(t, err)
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		found = append(found, match[1])
	}
	return found
}

// wantAsCommented checks that a program printed what the comments after its calls of print say.
func wantAsCommented(t *testing.T, program, output string) {
	t.Helper()
	var want []string
	for _, match := range regexp.MustCompile(`(?m)^ *(?:print|console\.log)\(.* (?:#|//) (.*)`).FindAllStringSubmatch(program, -1) {
		want = append(want, strings.Fields(match[1])...)
	}
	if len(want) == 0 || !slices.Equal(strings.Fields(output), want) {
		t.Errorf("the program printed %q, and its comments say %q", output, want)
	}
}

func TestTheREADMEsProgram(t *testing.T) {
	t.Parallel()
	program := blocks(t, "python", "README.md")[0]
	wantAsCommented(t, program, clients.Run(t, clients.Newest.Python(t, newTeam(t, pythonSource()), "-c", program)))
}

func TestTheServerServesItsOpenAPIFile(t *testing.T) {
	t.Parallel()
	want, err := os.ReadFile(harness.Root("api", "openapi.yaml"))
	must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, harness.Shared(t).URL+"/torpor/v1/openapi.yaml", nil)
	must(t, err)
	if got := harness.Do(t, request); got.Status != http.StatusOK || got.Body != string(want) {
		t.Errorf("without a key, the answer is %d %.200s", got.Status, got.Body)
	}
}

func TestTheDocumentedPrograms(t *testing.T) {
	t.Parallel()
	team := newTeam(t, pythonSource())
	program := strings.Join(blocks(t, "python", "docs", "sdk.md"), "")
	wantAsCommented(t, program, clients.Run(t, clients.Newest.Python(t, team, "-c", program)))
	program = strings.Join(blocks(t, "ts", "docs", "sdk.md"), "")
	file := filepath.Join(besideTheLibrary(t), "documented.ts")
	must(t, os.WriteFile(file, []byte(program), 0o600))
	wantAsCommented(t, program, clients.Run(t, clients.Newest.TypeScript(t, team, file)))
}
