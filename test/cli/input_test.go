package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"torpor/test/harness"
)

func TestBadCommandsNameTheCauseAndChangeNothing(t *testing.T) {
	s := asTeam(t, "bad-commands")
	s.Create(t, "--name", "demo", "--auto-pause", "never")
	before := s.CLI(t, "events", "--json")
	for line, message := range map[string]string{
		"hibernat demo":                        "did you mean hibernate?",
		"run ls":                               "did you mean exec?",
		"create demo":                          "goes after --name",
		"key revoke e2b_0123456789":            "beside ...6789",
		"inspect":                              "SANDBOX is missing",
		"inspect missing":                      "no sandbox \"missing\": `torpor ls`",
		"events missing":                       "no sandbox",
		"rm ..":                                `SANDBOX cannot be ".."`,
		"pause demo extra":                     `unexpected argument "extra"`,
		"create --auto-pause 5":                `--auto-pause: "5" is not a duration: write it like 30s`,
		"create --auto-pause -1s":              "is not a duration",
		"create --auto-delete 0s":              "cannot be zero",
		"create --auto-delete 1M":              "minutes or months",
		"create -e NEVER_SET":                  `"NEVER_SET" is not set here`,
		"create -e A=caf\xe9":                  `variable "A" is not valid`,
		"create --label a=caf\xe9":             "--label: \"a=caf\\xe9\" is not UTF-8",
		"create --on-start caf\xe9":            "--on-start: \"caf\\xe9\" is not UTF-8",
		"exec demo -- rm caf\xe9":              "CMD: \"caf\\xe9\" is not UTF-8",
		"create --memory 512":                  `--memory: "512" is not a size: write it like 512MiB`,
		"create --memory 1M":                   "at least 128MiB",
		"create --memory 900T":                 "more than this host has",
		"create --cpus 4096":                   "more than this host has",
		"create --cpus 1.5":                    "not a whole number",
		"create --name a/b":                    "not a valid name",
		"create --snapshot=":                   "--snapshot: it is empty",
		"create --label oops":                  "KEY=VALUE",
		"create --template missing":            "`torpor template ls`",
		"create --template base --snapshot s":  "not both",
		"create --volume data":                 "write it like data:/mnt/data",
		"create --hook-timeout 1d":             "at most 10m",
		"ls --label=":                          "--label: it is empty",
		"ls --state asleep":                    "is not a state: use running",
		"exec demo":                            "the command is missing",
		"exec -- ls":                           "SANDBOX is missing",
		"exec demo ls -l":                      "put -- before the command",
		"exec demo --user missing -- id":       "no user",
		"kill demo 1 --signal LOUD":            "is not a signal",
		"extend demo":                          "--by is missing",
		"extend demo --by 1h":                  "has no max runtime",
		"recover demo":                         "not expired",
		"update demo":                          "what to change",
		"update demo --label a=b --deny wrong": "wrong",
		"url demo 70000":                       "is not a port",
		"fork demo -n 101":                     "1 to 100",
		"rollback demo missing":                "`torpor snapshot ls`",
	} {
		result := s.Try(strings.Fields(line)...)
		if result.Code <= 0 || result.Stdout != "" || !strings.Contains(result.Stderr, message) {
			t.Errorf("torpor %s: want a failure that says %q, got %v", line, message, result)
		}
	}
	want(t, "events", s.CLI(t, "events", "--json"), before)
}

func TestTypedValuesMeanWhatWasMeant(t *testing.T) {
	s := asTeam(t, "typed-values")
	s.Fails(t, `variable "A "`, "create", "-e", "A = b")
	s.Fails(t, "no spaces around the key", "create", "--label", "a = b")
	if response := s.HTTP(t, "POST", "/sandboxes", `{"envVars": {"A": "caf\udce9"}}`); response.Status != 400 || !strings.Contains(response.Body, "/envVars/A") {
		t.Errorf("E2B's create with a value that is not text: %d %s", response.Status, response.Body)
	}
	id := s.Create(t, "-e", "PATH", "--auto-delete", "1w", "--auto-pause", "5min", "--hibernate-after", "2days", "--max-runtime", "1h 30m")
	sb := s.Inspect(t, id)
	for clock, length := range map[string]string{"autoDelete": "7d", "autoPause": "5m", "hibernateAfter": "2d", "maxRuntime": "1h30m"} {
		want(t, clock, sb.String("policy."+clock), length)
	}
	want(t, "the caller's variable", s.CLI(t, "exec", id, "--", "/usr/bin/printenv", "PATH"), os.Getenv("PATH"))
}

func TestBadRequestsNameTheCauseAndChangeNothing(t *testing.T) {
	s := asTeam(t, "bad-requests")
	s.Create(t, "--name", "demo", "--auto-pause", "never")
	before := s.CLI(t, "events", "--json")
	for _, test := range []struct {
		request, body string
		status        int
		message       string
	}{
		{"POST /sandboxes", `{"name": "` + strings.Repeat("x", 1<<20) + `"}`, 413, "larger than 1MiB"},
		{"POST /sandboxes", `{"labels": ` + strings.Repeat("[", 100_000), 400, "not valid"},
		{"POST /sandboxes", `{"name": "a"`, 400, "not valid"},
		{"POST /sandboxes", `{} {}`, 400, "goes on after"},
		{"POST /sandboxes", `[]`, 400, "must be a JSON object"},
		{"POST /sandboxes", `{"autoPause": "1m"}`, 400, `unknown field "autoPause"`},
		{"POST /sandboxes", `{"resources": {"cpus": "2"}}`, 400, "resources.cpus"},
		{"POST /sandboxes", `{"resources": {"memoryBytes": -1}}`, 400, "at least 128MiB"},
		{"POST /sandboxes", `{"policy": {"autoPause": "soon"}}`, 400, "not a duration"},
		{"POST /sandboxes", `{"env": {"A": "\u0000"}}`, 400, "NUL"},
		{"POST /sandboxes", `{"env": {"A ": "b"}}`, 400, `variable "A "`},
		{"POST /sandboxes", `{"policy": {"autoDelete": "1M"}}`, 400, "minutes or months"},
		{"POST /sandboxes", `{"env": {"A": "caf\udce9"}}`, 400, `not UTF-8 text at "/env/A"`},
		{"POST /sandboxes/demo/exec", "{\"args\": [\"rm\", \"caf\xe9\"]}", 400, `not UTF-8 text at "/args/1"`},
		{"GET /sandboxes?limit=many", "", 400, "limit"},
		{"GET /sandboxes?limit=1001", "", 400, "1 to 1000"},
		{"GET /sandboxes?cursor=wrong", "", 400, "page"},
		{"GET /events?since=yesterday", "", 400, "since"},
		{"PUT /sandboxes/demo", "", 405, "GET, PATCH, DELETE"},
		{"GET /sandbox", "", 404, "no route"},
		{"GET /sandboxes/%00%ff", "", 404, "no sandbox"},
		{"POST /sandboxes/demo/exec", `{}`, 400, "the command is empty"},
		{"POST /sandboxes/demo/exec", `{"line": "true", "args": ["true"]}`, 400, "not both"},
		{"POST /sandboxes/demo/exec", `{"line": "` + strings.Repeat(":", 200<<10) + `"}`, 413, "at most 120KiB"},
		{"POST /sandboxes/demo/exec", `{"args": ["echo", "` + strings.Repeat("x", 200<<10) + `"]}`, 413, "at most 120KiB"},
		{"POST /sandboxes/demo/exec", `{"thread": "t", "line": "` + strings.Repeat("'", 100<<10) + `"}`, 400, "too long: put the text in a file"},
		{"POST /sandboxes/demo/commands", `{"terminal": {"cols": 0, "rows": 0}}`, 400, "cols and rows"},
		{"GET /sandboxes/demo/commands/99999/output", "", 404, "99999"},
		{"GET /sandboxes/demo/files", "", 400, "path"},
		{"GET /sandboxes/demo/files?path=/etc", "", 400, "/etc"},
		{"PUT /sandboxes/demo/files?path=f&mode=rw", "", 400, "not a mode"},
		{"PUT /sandboxes/demo/files/tar?path=.", "this is no archive", 400, "tar"},
	} {
		method, path, _ := strings.Cut(test.request, " ")
		response := s.HTTP(t, method, "/torpor/v1"+path, test.body)
		if failure := response.Object(t); response.Status != test.status || failure.String("code") == "" || !strings.Contains(failure.String("message"), test.message) {
			t.Errorf("%s %.60s: want %d and %q, got %d %.300s", test.request, test.body, test.status, test.message, response.Status, response.Body)
		}
	}
	want(t, "events", s.CLI(t, "events", "--json"), before)
	want(t, "threads", s.CLI(t, "thread", "ls", "demo", "--json"), "[]")
}

func TestServeRefusesWhatItCannotUse(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	fresh, newer := filepath.Join(t.TempDir(), "data"), t.TempDir()
	must(t, os.WriteFile(filepath.Join(newer, "FORMAT"), []byte("99\n"), 0o600))
	taken := strings.TrimPrefix(s.URL, "http://")
	s.Fails(t, "is in use by another torpor serve", "serve", "--data", s.Data, "--listen", taken)
	s.Fails(t, "written by a newer Torpor", "serve", "--data", newer, "--listen", taken)
	s.Fails(t, "pass another --listen", "serve", "--data", fresh, "--listen", taken)
	s.Fails(t, "write it like 127.0.0.1:7700", "serve", "--data", fresh, "--listen", "7700")

	// Through a descriptor, since the checkout may lie where only root can go.
	binary, err := os.Open(harness.Binary())
	must(t, err)
	defer binary.Close()
	asNobody := func(args ...string) string {
		cmd := exec.Command("/proc/self/fd/3", args...)
		cmd.ExtraFiles, cmd.Env = []*os.File{binary}, []string{}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		return harness.Run(cmd).Stderr
	}
	wantIn(t, asNobody("serve", "--data", fresh, "--listen", taken), "must run as root", "sudo")
	wantIn(t, asNobody("ls", "--data", s.Data), "sudo torpor env")

	left, _ := filepath.Glob(filepath.Join(newer, "*"))
	made, _ := filepath.Glob(fresh)
	want(t, "files", fmt.Sprint(left, made), fmt.Sprint([]string{filepath.Join(newer, "FORMAT")}, []string{}))
	s.CLI(t, "ls")
}
