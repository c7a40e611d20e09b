package templates

import (
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"torpor/test/harness"
)

// npmRegistry serves one package, which has a program.
func npmRegistry(t *testing.T) string {
	t.Helper()
	var tarball bytes.Buffer
	compressor := gzip.NewWriter(&tarball)
	_, err := compressor.Write(pack(t,
		file("package/package.json", `{"name": "shout", "version": "1.0.0", "bin": {"shout": "cli"}}`),
		file("package/cli", "#!/bin/sh\necho HELLO\n"),
		file("package/index.js", "module.exports = (text) => text.toUpperCase();")))
	must(t, err)
	must(t, compressor.Close())
	sum := sha512.Sum512(tarball.Bytes())
	mux := http.NewServeMux()
	mux.HandleFunc("/shout.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tarball.Bytes()) })
	mux.HandleFunc("/shout", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"name": "shout", "dist-tags": {"latest": "1.0.0"},
			"versions": {"1.0.0": {"name": "shout", "version": "1.0.0", "bin": {"shout": "cli"},
			"dist": {"tarball": "http://%s/shout.tgz", "integrity": "sha512-%s"}}}}`, r.Host, base64.StdEncoding.EncodeToString(sum[:]))
	})
	return serve(t, mux)
}

func TestRealWorkInTheDefaultTemplate(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	registry := npmRegistry(t)
	project := files{
		".npmrc":       "registry=" + registry + "\naudit=false\nfund=false\nupdate-notifier=false\n",
		"package.json": `{"dependencies": {"shout": "^1"}, "scripts": {"install": "cc -o native native.c", "test": "node --test", "dev": "node server.js"}}`,
		"native.c":     "#include <stdio.h>\nint main(void) { printf(\"native\"); }\n",
		"server.js": `let count = 0;
			require("http").createServer((_, response) => response.end(require("shout")("visit ") + ++count)).listen(3000);`,
		"app.test.js": `const assert = require("assert"), test = require("node:test");
			test("server", async () => assert.equal(await (await fetch("http://localhost:3000")).text(), "VISIT 2"));
			test("native", () => assert.equal(require("child_process").execSync("./native"), "native"));`,
	}.write(t, filepath.Join(t.TempDir(), "project"))

	id := s.Create(t)
	s.CLI(t, "cp", project, id+":/home/user/project")
	mentions(t, s.Exec(t, id, "node --version; gh --version; ssh -V 2>&1"), "v24.", "gh version", "OpenSSH")
	prints(t, s, id, "export YARN_REGISTRY="+registry+"; yarn -s global add shout && command -v shout && yarn -s global remove shout", "/home/user/.local/bin/shout")
	prints(t, s, id, "npm install --silent --global --globalconfig project/.npmrc shout && shout", "HELLO")
	if got := s.CLI(t, "exec", id, "--user", "root", "--", "npm prefix --global"); got != "/usr/local" {
		t.Errorf("a Dockerfile's steps would install programs in %s", got)
	}
	s.Exec(t, id, "cd project && npm install && { nohup npm run dev > dev.log 2>&1 & }")
	prints(t, s, id, "until curl -s localhost:3000; do sleep 0.2; done", "VISIT 1")
	s.CLI(t, "hibernate", id)
	mentions(t, s.Exec(t, id, "cd project && npm test"), "pass 2")

	s.CLI(t, "hibernate", id)
	request, err := http.NewRequest(http.MethodGet, s.URL, nil)
	must(t, err)
	request.Host = strings.TrimPrefix(s.CLI(t, "url", id, "3000"), "http://")
	if got := harness.Do(t, request); got.Body != "VISIT 3" {
		t.Errorf("the dev server answered %+v", got)
	}
}

func TestTheOtherBuiltinTemplates(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--default-template", "slim")
	const tools = "command -v python3 node gcc | xargs -n1 basename | xargs"
	slim := s.Create(t)
	prints(t, s, slim, tools, "python3")
	prints(t, s, s.Create(t, "--template", "agent"), tools, "python3 node gcc")
	prints(t, s, slim, "TZ=US/Eastern date -d @0 +%Z", "EST")

	const reachIPv6 = `python3 -c 'import socket
server = socket.create_server(("::1", 8000), family=socket.AF_INET6)
print(socket.create_connection(("localhost", 8000)).getpeername()[0])'`
	prints(t, s, slim, reachIPv6, "::1")
	s.Exec(t, slim, "sudo sed -i /::1/d /etc/hosts")
	s.CLI(t, "reboot", slim)
	prints(t, s, slim, reachIPv6, "::1")

	err := harness.New(t, harness.Options{Flags: []string{"--default-template", "mine"}}).TryStart()
	mentions(t, fmt.Sprint(err), "must be one of the built-in templates", "slim")
}

// A stand-in for mmdebstrap injects the faults: it leaves half a tree, and hangs once and then fails.
func TestAnInterruptedBaseIsNeverUsed(t *testing.T) {
	t.Parallel()
	cache, tools := t.TempDir(), t.TempDir()
	files{"mmdebstrap": `#!/bin/sh
ls "$WORK/root"
mkdir "$WORK/root/half-made"
if mkdir "$0.began" 2>/dev/null; then sleep 500; fi
echo the mirror went away
exit 1
`}.write(t, tools)
	path := "PATH=" + tools + ":" + os.Getenv("PATH")
	s := harness.New(t, harness.Options{Flags: []string{"--template-cache", cache}, Env: []string{path}})

	first := s.Command("template", "cache", cache, "base")
	first.Env = append(first.Env, path)
	must(t, first.Start())
	harness.Eventually(t, func() error {
		_, err := os.Stat(filepath.Join(tools, "mmdebstrap.began"))
		return err
	})
	must(t, first.Process.Kill())
	_ = first.Wait()

	for range 2 {
		err := s.TryStart()
		if err == nil {
			t.Fatal("the server started on half a template")
		}
		mentions(t, err.Error(), "slim could not be built", "the mirror went away")
	}
	if strings.Contains(s.Log(), "half-made") {
		t.Errorf("a build began on the files of an earlier one:\n%s", s.Log())
	}
}
