package secrets

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"torpor/test/harness"
)

func TestRealToolsSignInBeforeAndAfterAHibernation(t *testing.T) {
	t.Parallel()
	s := newTeam(t, harness.Shared(t), "tools", "member")
	setSecret(t, s, "github", token+"-github")
	setSecret(t, s, "model", token+"-model")
	id := s.Create(t, "--secret", "GH_TOKEN=github@api.github.com,github.com", "--secret", "ANTHROPIC_API_KEY=model@api.anthropic.com",
		"--secret", "TOKEN=github@*.one.test")
	repository := filepath.Join(os.TempDir(), "team", "project.git")
	if output, err := exec.Command("git", "init", "--bare", "--initial-branch", "main", repository).CombinedOutput(); err != nil {
		t.Fatal(err, string(output))
	}
	sdks, err := os.ReadFile(harness.Cache("guest-sdks", "sdks.tar"))
	if err != nil {
		t.Fatal(err, ": run `make guest-sdks`")
	}
	put(t, s, id, "sdks.tar", string(sdks))
	s.CLI(t, "cp", "testdata/stream.py", id+":")
	s.CLI(t, "cp", "testdata/stream.mjs", id+":")
	// The two programs keep their clients, and so their connections, across the hibernation.
	s.Exec(t, id, `tar xf sdks.tar; gh auth setup-git; git config --global user.email a@one.test; git config --global user.name a
		mkfifo python.in python.out node.in node.out
		PYTHONPATH=python nohup sh -c 'python3 stream.py; echo python failed' <>python.in 1<>python.out 2>python.log &
		nohup sh -c 'node stream.mjs; echo node failed' <>node.in 1<>node.out 2>node.log &`)

	for round, when := range []string{"before", "after"} {
		for _, step := range [][2]string{
			{"echo $GH_TOKEN", "torpor.secret.github.placeholder"},
			{"gh api user --jq .login", "octocat"},
			{"git clone -q https://github.com/team/project.git " + when + " && cd " + when +
				" && git commit -q --allow-empty -m " + when + " && git push -q origin HEAD:main && git rev-list --count HEAD", fmt.Sprint(round + 1)},
			{"echo hi >python.in; head -1 python.out; cat python.log", "python streamed"},
			{"echo hi >node.in; head -1 node.out; cat node.log", "node streamed echoed"},
			{ask("https://www.one.test/protocol"), "HTTP/2.0"},
		} {
			s.WantOutput(t, id, step[0], step[1])
		}
		s.CLI(t, "hibernate", id)
	}
	if log, _ := exec.Command("git", "-C", repository, "log", "--format=%s", "main").Output(); string(log) != "after\nbefore\n" {
		t.Errorf("the host has the commits %q", log)
	}
	const index = `https://user:$TOKEN@www.one.test/pypi`
	for line, want := range map[string]string{
		`pip index versions tiny --index-url ` + index + ` | head -1`:                                                      "tiny (1.2.3)",
		`echo tiny | python/bin/uv -q pip compile - --no-header --no-annotate --index-url ` + index:                        "tiny==1.2.3",
		`npm view tiny version --registry https://www.one.test/npm/ --//www.one.test/npm/:_authToken=$TOKEN`:               "1.2.3",
		`sudo curl -sS -u "root:$TOKEN" https://www.one.test/`:                                                             "root:REAL-github",
		`sudo update-ca-certificates --fresh >/dev/null; wget -qO- --header "Authorization: $TOKEN" https://www.one.test/`: "REAL-github",
	} {
		s.WantOutput(t, id, line, want)
	}
}

// Python's requests, which pip has a copy of, keeps a connection until it sees that it has ended.
func TestAPoolOfConnectionsOutlastsAHibernation(t *testing.T) {
	t.Parallel()
	s := newTeam(t, harness.Shared(t), "pool", "member")
	setSecret(t, s, "api", token)
	id := s.Create(t, "--secret", "TOKEN=api@www.one.test")
	s.Exec(t, id, `mkfifo in out; nohup python3 -uc 'import os, sys
from pip._vendor import requests
session = requests.Session()
for _ in sys.stdin:
    try: print(session.post("https://www.one.test/", headers={"Authorization": os.environ["TOKEN"]}).text.strip())
    except OSError as error: print(error)' <>in 1<>out 2>&1 &`)
	for range 3 {
		s.WantOutput(t, id, "echo >in; head -1 out", "REAL")
		s.CLI(t, "hibernate", id)
	}
}

func TestAnImageWithoutCertificatesGainsThem(t *testing.T) {
	t.Parallel()
	s := newTeam(t, harness.Shared(t), "bare", "member")
	setSecret(t, s, "api", token)
	id := s.Create(t, "--template", "slim")
	s.WantOutput(t, id, `sudo rm -r /etc/ssl/certs /usr/local/share/ca-certificates; echo "[$SSL_CERT_FILE]"`, "[]")
	s.CLI(t, "pause", id)
	s.CLI(t, "update", id, "--secret", "TOKEN=api@www.one.test")
	s.WantState(t, id, "paused")
	s.WantOutput(t, id, ask("https://www.one.test/"), "Bearer REAL")
	put(t, s, id, "/tmp/own.pem", authority.PEM)
	s.CLI(t, "update", id, "--env", "CURL_CA_BUNDLE=/tmp/own.pem")
	s.WantOutput(t, id, ask("--cacert /tmp/own.pem --capath /nowhere https://www.one.test/"), "Bearer REAL")
	s.WantOutput(t, id, `python3 -c 'import ssl; print(len(ssl.create_default_context().get_ca_certs()) > 100)'`, "True")
}

// The processes of a warm template start before any sandbox has a secret.
func TestTheProcessesOfAWarmTemplateTrustTheProxy(t *testing.T) {
	t.Parallel()
	s := newTeam(t, harness.Shared(t), "warm", "member")
	setSecret(t, s, "api", token)
	const program = `require("http").createServer(async (_, out) => out.end(await fetch("https://www.one.test/", {headers: {authorization: "` + placeholder +
		`"}}).then((r) => r.text(), (e) => e.cause.code))).listen(8000)`
	s.CLI(t, "template", "build", "warm", "--from", "base", "--start", "node -e '"+program+"'", "--ready", "ss -ltn | grep -q :8000")
	s.WantOutput(t, s.Create(t, "--template", "warm", "--secret", "TOKEN=api@www.one.test"), "curl -sS localhost:8000", "REAL")
}

func TestCopiesShareNoSecureRandomness(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	put(t, s, id, "draw.mjs", `import * as c from "node:crypto"; import { createInterface } from "node:readline";
		for await (const _ of createInterface({ input: process.stdin })) console.log(c.randomUUID(), crypto.randomUUID(), c.randomInt(2 ** 47),
			c.randomBytes(12).toString("hex"), crypto.getRandomValues(new BigUint64Array(1))[0], c.createECDH("prime256v1").generateKeys("hex"));`)
	s.Exec(t, id, `mkfifo node.in node.out python.in python.out
		nohup node draw.mjs <>node.in 1<>node.out 2>log &
		nohup python3 -uc 'import ssl, sys
for _ in sys.stdin: print(ssl.RAND_bytes(12).hex())' <>python.in 1<>python.out 2>log &`)
	const draw = `echo >node.in; head -1 node.out; echo >python.in; head -1 python.out`
	s.Exec(t, id, draw) // This fills whatever reserves there are.
	fork := s.CLI(t, "fork", id)
	defer s.CLI(t, "rm", fork)
	ours, theirs := strings.Fields(s.Exec(t, id, draw)), strings.Fields(s.Exec(t, fork, draw))
	if len(ours) != 7 || len(theirs) != 7 {
		t.Fatalf("drew %v and %v", ours, theirs)
	}
	for i := range ours {
		if ours[i] == theirs[i] {
			t.Errorf("value %d is %s in both", i, ours[i])
		}
	}
}
