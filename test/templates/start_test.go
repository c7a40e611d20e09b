package templates

import (
	"testing"

	"torpor/test/harness"
)

func TestStartCommandAndScripts(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	dir := files{
		"Dockerfile":          "FROM base\nCOPY torpor /etc/torpor\n",
		"torpor/boot.d/10-a":  "#!/bin/sh\nprintf a >> /boots\n",
		"torpor/boot.d/20-b":  "#!/bin/sh\nprintf $(id -u) >> /boots\n",
		"torpor/boot.d/notes": "is not executable",
		"torpor/fork.d/id":    "#!/bin/sh\necho $TORPOR_SANDBOX_ID $COLOUR > /identity\n",
	}.write(t, t.TempDir())
	mentions(t, build(t, s, "web", dir, "--start", "echo started >> starts; exec python3 -m http.server 8000", "--ready", "curl -fs localhost:8000"),
		`"/etc/torpor/boot.d/notes" is not executable`)

	const ask = "curl -sS localhost:8000/starts; cat /boots"
	tokens := map[string]bool{}
	var id string
	for _, colour := range []string{"red", "blue"} {
		id = s.Create(t, "--template", "web", "--env", "COLOUR="+colour)
		prints(t, s, id, ask, "started\na0")
		prints(t, s, id, "echo $TORPOR_SANDBOX_ID $COLOUR; cat /identity", id+" "+colour+"\n"+id+" "+colour)
		tokens[s.HTTP(t, "GET", "/sandboxes/"+id, nil).Object(t).String("envdAccessToken")] = true
	}
	if len(tokens) != 2 {
		t.Error("two sandboxes share a token")
	}

	const await = "until curl -so /dev/null localhost:8000; do sleep 0.2; done; "
	// Another size keeps the saved processes if they fit in it, and otherwise boots.
	prints(t, s, s.Create(t, "--template", "web", "--memory", "512MiB", "--disk", "20GiB"), ask+"; df -BG --output=size / | tail -1 | xargs echo ''", "started\na0 20G")
	prints(t, s, s.Create(t, "--template", "web", "--processes", "100"), await+"cat /boots", "a0a0")
	s.CLI(t, "template", "rm", "web")
	s.CLI(t, "reboot", id)
	prints(t, s, id, await+ask, "started\nstarted\na0a0")
}

func TestStartThatFails(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	result := s.Try("template", "build", "dies", "--from", "base", "--start", "echo no-$((1 + 1)); exit 4", "--ready", "false")
	mentions(t, result.Stderr, "no-2", "the start command exited with code 4")
	s.Fails(t, "not ready within 1s", "template", "build", "dies", "--from", "base", "--start", "sleep 500", "--ready", "false", "--ready-timeout", "1s")
}
