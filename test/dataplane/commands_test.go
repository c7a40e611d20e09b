package dataplane_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire/processpb"
	"torpor/test/harness"
)

func terminal(line string) *processpb.StartRequest {
	request := shell(line)
	request.Pty = &processpb.PTY{Size: &processpb.PTY_Size{Cols: 100, Rows: 30}}
	return request
}

func TestCommands(t *testing.T) {
	t.Parallel()
	parent := newBox(t, "--env", "A=sandbox", "--env", "B=sandbox")
	run := func(name string, test func(*testing.T, *box)) {
		t.Run(name, func(t *testing.T) { test(t, open(t, parent.server, parent.id)) })
	}

	run("streams, environment and exit code", func(t *testing.T, b *box) {
		request := shell(`echo $USER $PWD $A $B $E2B_SANDBOX_ID $$; printf '\xff\0' >/dev/stderr; exit 3`)
		request.Process.Envs, request.Process.Cwd = map[string]string{"B": "command"}, new("/tmp")
		c := b.startWith(b.ctx, request)
		c.wantExit(3)
		equal(t, "stdout", c.stdout.String(), fmt.Sprintf("user /tmp sandbox command %s %d\n", b.id, c.pid))
		equal(t, "stderr", c.stderr.String(), "\xff\x00")
		equal(t, "error", c.end.GetError(), "exit status 3")
	})

	run("stdin larger than a pipe", func(t *testing.T, b *box) {
		c, text := b.start("cat"), numbers(1, 100_000)
		c.input(text)
		c.closeInput()
		c.wantExit(0)
		equal(t, "stdout", c.stdout.String(), text)
	})

	run("terminal", func(t *testing.T, b *box) {
		c := b.startWith(b.ctx, terminal(`stty size; read; stty size; exec cat`))
		c.await("30 100")
		_, err := b.process.Update(b.ctx, &processpb.UpdateRequest{Process: byPID(c.pid), Pty: &processpb.PTY{Size: &processpb.PTY_Size{Cols: 50, Rows: 10}}})
		must(t, err)
		c.input("\nping\n")
		c.await("10 50\r\n")
		c.readUntil(func() bool { return strings.Count(c.stdout.String(), "ping") == 2 })
		c.input("\x03")
		c.wantExit(-1)
		equal(t, "status", c.end.GetStatus(), "signal: interrupt")
	})

	run("a terminal's last output arrives", func(t *testing.T, b *box) {
		c := b.startWith(b.ctx, terminal("seq 20000"))
		c.wantExit(0)
		equal(t, "output", strings.ReplaceAll(c.stdout.String(), "\r", ""), numbers(1, 20000))
	})

	run("a signal can be caught", func(t *testing.T, b *box) {
		c := b.start(`trap 'echo caught; exit 5' TERM; echo ready; read`)
		c.await("ready")
		c.signal(processpb.Signal_SIGNAL_SIGTERM)
		c.wantExit(5)
		equal(t, "stdout", c.stdout.String(), "ready\ncaught\n")
	})

	run("orphans are reaped, and may print", func(t *testing.T, b *box) {
		pid := b.exec(`(until [ -e go ]; do sleep 0.1; done; seq 100000 && touch printed) & echo $!`)
		b.exec("touch go")
		b.waitFile("printed")
		b.exec("while [ -e /proc/" + pid + " ]; do sleep 0.1; done")
	})

	run("the agent outlives signals, and serves nobody inside", func(t *testing.T, b *box) {
		b.exec(`sudo bash -c 'for signal in {1..64}; do kill -$signal 1; done'`)
		equal(t, "status", b.exec(`curl -s -w '%{http_code}' localhost:49983/files?path=/etc/shadow || true`), "000")
	})

	run("bad requests", func(t *testing.T, b *box) {
		b.server.Fails(t, `no user "nobody-here"`, "exec", b.id, "--user", "nobody-here", "--", "true")
		b.server.Fails(t, `"/nowhere" does not exist`, "exec", b.id, "--cwd", "/nowhere", "--", "true")
		b.server.Fails(t, "no such executable", "exec", b.id, "--", "not-a-program", "x")
		_, err := b.process.SendSignal(b.ctx, &processpb.SendSignalRequest{Process: byPID(1), Signal: processpb.Signal_SIGNAL_SIGKILL})
		wantCode(t, err, connect.CodeNotFound, "pid 1")
	})
}

func TestKillAndTimeoutEndTheWholeTree(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	// The server leaves both the session and the process group, and loses its parent.
	const tree = `(setsid python3 -c '
import socket, time
server = socket.create_server(("", 8000))
print("listening", flush=True)
time.sleep(9999)' &); sleep 9999`
	wantGone := func() {
		t.Helper()
		b.exec(`python3 -c 'import socket; socket.create_server(("", 8000))'`)
		equal(t, "processes left", b.exec(`ps -eo stat=,comm= | grep -v ^Z | grep -E 'python|sleep' || true`), "")
	}

	for _, hibernate := range []bool{false, true} {
		c := b.start(tree)
		c.await("listening")
		if hibernate {
			b.torpor("hibernate")
		}
		c.signal(processpb.Signal_SIGNAL_SIGKILL)
		c.wantExit(-1)
		equal(t, "status", c.end.GetStatus(), "signal: killed")
		wantGone()
	}

	// On a slow machine a timeout can come before the server is up, which would show nothing.
	for limit := 2 * time.Second; ; limit *= 2 {
		result := b.server.Try("exec", b.id, "--timeout", fmt.Sprintf("%ds", int(limit.Seconds())), "--", tree)
		if result.Code != 124 {
			t.Fatalf("want a timeout, got %v", result)
		}
		wantGone()
		if !strings.Contains(result.Stdout, "listening") {
			continue
		}

		ctx, cancel := context.WithTimeout(b.ctx, limit+5*time.Second) // It covers the start too.
		defer cancel()
		c := b.startWith(ctx, shell(tree))
		b.torpor("hibernate")
		wantCode(t, c.failure(), connect.CodeDeadlineExceeded, "")
		harness.Until(t, "the command has timed out", func() bool { return len(b.server.List(t, "ps", b.id)) == 0 })
		equal(t, "attach's exit code", b.server.Try("attach", b.id, fmt.Sprint(c.pid)).Code, 124)
		wantGone()
		return
	}
}

func TestOnlyTheGreedyAreKilled(t *testing.T) {
	t.Parallel()
	b := newBox(t, "--memory", "256MiB")
	bystander := b.start("cat")
	for i, program := range []string{
		`data = b"x" * 2**30`,
		// The kernel's clock has stopped by then, since no process runs.
		`import time; time.sleep(2); data = b"x" * 2**30`,
		`import mmap; data = mmap.mmap(-1, 2**30); [data.write(b"x" * 2**20) for _ in range(1024)]`,
	} {
		if i == 1 {
			b.torpor("hibernate")
		}
		// On a crowded machine the host's own killer may be the quicker, and cannot name its victim.
		harness.Until(t, "the guest's kernel makes the kill", func() bool {
			c := b.start("exec python3 -c '" + program + "'")
			c.wantExit(-1)
			contains(t, "stderr", c.stderr.String(), "out of memory: ")
			equal(t, "status", c.end.GetStatus(), "signal: killed (out of memory)")
			return strings.Contains(c.stderr.String(), `out of memory: killed "python3"`)
		})
	}
	equal(t, "stdout", b.exec(`python3 -c 'print(len(b"x" * 150 * 2**20) >> 20)'`), "150")
	bystander.input("alive")
	bystander.await("alive")
}

func TestProcessLimitLeavesTheAgentInCharge(t *testing.T) {
	t.Parallel()
	b := newBox(t, "--processes", "32")
	c := b.start(`exec python3 -c '
import os, signal
count = 1
try:
    while True:
        if os.fork() == 0:
            signal.pause()
        count += 1
except BlockingIOError:
    print(count, "processes", flush=True)
signal.pause()'`)
	c.await("processes\n")
	equal(t, "stdout", c.stdout.String(), "32 processes\n")
	b.server.Fails(t, "limit on processes", "exec", b.id, "--", "true")
	c.signal(processpb.Signal_SIGNAL_SIGKILL)
	c.wantExit(-1)
	equal(t, "stdout", b.exec("echo room | cat"), "room")
}
