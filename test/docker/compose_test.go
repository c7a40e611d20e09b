//go:build docker

package docker

import (
	"bufio"
	"bytes"
	"context"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"torpor/test/harness"
)

// startPostgres does what the entry point of Docker Hub's image does.
const startPostgres = `mkdir -p /run/postgresql; chown postgres: /run/postgresql "$PGDATA"; chmod 700 "$PGDATA"
as() { setpriv --reuid postgres --regid postgres --init-groups "$@"; }
if [ ! -e "$PGDATA/PG_VERSION" ]; then
	as sh -c 'echo "$POSTGRES_PASSWORD" >/tmp/password'; as initdb --pwfile /tmp/password --no-sync
	echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
fi
exec setpriv --reuid postgres --regid postgres --init-groups postgres -c listen_addresses='*'`

func TestTheComposeExample(t *testing.T) {
	t.Parallel()
	const trimmed = "export TAR_OPTIONS='--exclude=*llvm* --exclude=libLLVM* --exclude=libz3* --exclude=bitcode --exclude=terminfo --exclude=perl --exclude=doc'; cd "
	debian := []v1.Layer{layerOf(t, trimmed+debianTrees[0]), layerOf(t, trimmed+debianTrees[1])}
	push(t, "python:3.13-slim", v1.Config{}, debian...)
	push(t, "postgres:17", v1.Config{
		Env: []string{"PATH=/usr/lib/postgresql/17/bin:/usr/bin", "PGDATA=/var/lib/postgresql/data"}, Cmd: []string{"sh", "-ec", startPostgres},
	}, debian...)
	s := harness.Start(t)
	buildMirrored(t, s)

	ctx, cancel := context.WithTimeout(t.Context(), 8*harness.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, harness.Root("examples", "compose", "run.sh"), "mirrored")
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr = s.Env(), &stderr
	enter, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	output := bufio.NewScanner(stdout)
	read := func(count int) (lines []string) {
		for len(lines) < count {
			if !output.Scan() {
				logs := s.Try("exec", strings.Fields(s.CLI(t, "ls", "-q"))[0], "--", "cd stack && docker compose logs")
				t.Fatalf("the example printed %q and ended: %v\n%s\nthe stack's logs: %v", lines, cmd.Wait(), &stderr, logs)
			}
			lines = append(lines, output.Text())
		}
		return lines
	}

	before := read(5)[:4]
	t.Log(strings.Join(before, "\n"))
	processes := regexp.MustCompile(`backend \d+, PIDs [1-9]\d* [1-9]\d*$`).FindString(before[0])
	for i, rows := range []string{"[shared]", "[shared, fork 1]", "[shared, fork 2]", "[shared, fork 3]"} {
		id, rest, _ := strings.Cut(before[i], " ")
		if rest != rows+" "+processes {
			t.Errorf("sandbox %d shows %q, want %s and the original's processes", i, rest, rows)
		}
		s.WantState(t, id, "hibernated")
	}
	s.Restart(t)

	original, _, _ := strings.Cut(before[0], " ")
	measure(t, s, original)
	s.CLI(t, "update", original, "--auto-pause", "2s", "--hibernate-after", "5s")
	s.Exec(t, original, "curl -sf localhost:8000")
	s.WaitState(t, original, "hibernated")
	if sleeper := s.Inspect(t, original); !sleeper.Time("wakeAt").IsZero() {
		t.Errorf("the idle stack will be woken for %s", sleeper.String("wakeFor"))
	}

	must(t, enter.Close())
	if after := read(4); !slices.Equal(after, before) {
		t.Errorf("after the restart it shows\n%q\nand before it\n%q", after, before)
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
}
