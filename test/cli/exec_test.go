package cli

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"torpor/test/harness"
)

func TestExec(t *testing.T) {
	s, id := newSandbox(t, "--env", "A=sandbox", "--env", "B=sandbox")
	for _, test := range []struct {
		args []string
		want harness.Result
	}{
		{[]string{"--", "echo out; echo err >&2; exit 7"}, harness.Result{Stdout: "out\n", Stderr: "err\n", Code: 7}},
		{[]string{"--", "printf", "%s|", "$HOME", "a b", "", "--json", ".."}, harness.Result{Stdout: "$HOME|a b||--json|..|"}},
		{[]string{"-u", "root", "-w", "/etc", "-e", "B=x=y,z", "--", "echo $(whoami) $PWD $A $B"}, harness.Result{Stdout: "root /etc sandbox x=y,z\n"}},
		{[]string{"--", "cat"}, harness.Result{}},
		{[]string{"--", "sleep 1000 & echo left"}, harness.Result{Stdout: "left\n"}},
		{[]string{"--", "kill -TERM $$"}, harness.Result{Code: 143}},
	} {
		want(t, fmt.Sprint(test.args), s.Try(append([]string{"exec", id}, test.args...)...), test.want)
	}
	want(t, "status at the timeout", s.Try("exec", id, "--timeout", "100ms", "--", "sleep 1000").Code, 124)
	want(t, "status when nothing ran", s.Try("exec", id, "--cwd", "/missing", "--", "true").Code, 125)
	wantIn(t, s.CLI(t, "exec", id, "--json", "--", "echo hi"), `"type":"start"}`, `{"data":"aGkK","offset":3,"type":"stdout"}`, `{"exit":{"code":0}`)

	data := make([]byte, 3<<20)
	_, _ = rand.Read(data)
	cat := s.Command("exec", id, "-i", "--", "cat")
	cat.Stdin = bytes.NewReader(data)
	want(t, "binary input comes back", harness.Run(cat) == harness.Result{Stdout: string(data)}, true)
	late := s.Command("exec", id, "-i", "--timeout", "1m", "--", "sleep 2; wc -c")
	late.Stdin = bytes.NewReader(data[:64<<10])
	want(t, "input that ends as the pipe is full", harness.Run(late), harness.Result{Stdout: "65536\n"})
	head := s.Command("exec", id, "-i", "--", "head -c 1 | wc -c")
	head.Stdin = rand.Reader
	want(t, "input that is not all read", harness.Run(head), harness.Result{Stdout: "1\n"})
}

func TestDetachAttachAndKill(t *testing.T) {
	s, id := newSandbox(t)
	pid := s.CLI(t, "exec", id, "-d", "--", "echo one; until [ -e go ]; do sleep 0.1; done; echo two; exit 4")
	wantIn(t, s.CLI(t, "ps", id), pid, "echo one")
	attached := start(t, s.Command("attach", id, pid))
	attached.await("one\n")
	s.Exec(t, id, "touch go")
	want(t, "status", attached.status(), 4)
	want(t, "attached after the end", s.Try("attach", id, pid, "--offset", "4"), harness.Result{Stdout: "two\n", Code: 4})

	pid = s.CLI(t, "exec", id, "-d", "--", "sleep 1000")
	s.CLI(t, "kill", id, pid, "--signal", "term")
	want(t, "status after kill", s.Try("attach", id, pid).Code, 143)
}

func TestCtrlCReachesTheCommand(t *testing.T) {
	s, id := newSandbox(t)
	// Not a shell's trap, which can miss a signal that arrives as the shell forks.
	const line = `exec python3 -uc '
import os, signal, time
def interrupted(*_):
    os.write(1, b"interrupted\n")
    %s
signal.signal(signal.SIGINT, interrupted)
print("ready")
while True: time.sleep(0.1)'`
	polite, _ := startInTerminal(t, s.Command("exec", id, "--", fmt.Sprintf(line, "os._exit(9)")))
	polite.await("ready")
	polite.press("\x03")
	polite.await("interrupted")
	want(t, "status", polite.status(), 9)

	stubborn, _ := startInTerminal(t, s.Command("exec", id, "--", fmt.Sprintf(line, "pass")))
	stubborn.await("ready")
	stubborn.press("\x03")
	stubborn.await("interrupted")
	stubborn.press("\x03")
	want(t, "status after the second", stubborn.status(), 137)
	awaitNoCommands(t, s, id)
}

func TestShellInATerminal(t *testing.T) {
	s, id := newSandbox(t)
	shell, line := startInTerminal(t, s.Command("exec", id, "-it"))
	isRaw := func() bool {
		modes, err := unix.IoctlGetTermios(int(line.Fd()), unix.TCGETS)
		must(t, err)
		return modes.Lflag&unix.ICANON == 0
	}
	harness.Until(t, "the terminal is raw", isRaw)
	// One process, since a shell's loop can miss a signal that arrives between two of its commands.
	s.Exec(t, id, `cat > size.py <<END
import os, time
try:
    while True:
        print(*reversed(os.get_terminal_size()), flush=True)
        time.sleep(0.1)
except KeyboardInterrupt:
    print("interrupted")
END`)
	shell.press("kept=$((6*7)); python3 size.py\r")
	shell.await("31 101")
	must(t, pty.Setsize(shell.terminal, &pty.Winsize{Rows: 50, Cols: 132}))
	shell.await("50 132")
	// Ctrl-C must pass a line that nothing reads, and discard it.
	shell.press("kept=0\r\x03")
	shell.await("interrupted")
	shell.press("echo kept=$kept\r")
	shell.await("kept=42")

	s.CLI(t, "hibernate", id)
	shell.press("exit $kept\r")
	want(t, "status", shell.status(), 42)
	want(t, "the terminal is left raw", isRaw(), false)

	closed, _ := startInTerminal(t, s.Command("exec", id, "-it"))
	closed.await("$ ")
	must(t, closed.Process.Signal(syscall.SIGHUP))
	closed.status()
	awaitNoCommands(t, s, id)
}

func numbers(last int) string {
	var text strings.Builder
	for i := 1; i <= last; i++ {
		fmt.Fprintln(&text, i)
	}
	return text.String()
}

// startPiped leaves the command's output in a pipe until the test reads it.
func startPiped(t *testing.T, s *harness.Server, args ...string) (*process, *os.File) {
	reader, writer, err := os.Pipe()
	must(t, err)
	defer writer.Close()
	t.Cleanup(func() { reader.Close() })
	cmd := s.Command(args...)
	cmd.Stdout = writer
	return start(t, cmd), reader
}

// The output is larger than all the buffers on its way, and the reader takes none until the command is done.
func TestSlowReaderGetsEveryByteAndBlocksNothing(t *testing.T) {
	s, id := newSandbox(t)
	const last = 1_500_000
	for _, flags := range [][]string{{}, {"--thread", "t"}} {
		p, pipe := startPiped(t, s, slices.Concat([]string{"exec", id}, flags, []string{"--", fmt.Sprintf("seq %d; touch done", last)})...)
		s.Exec(t, id, "until [ -e done ]; do sleep 0.2; done; rm done")
		output, err := io.ReadAll(pipe)
		must(t, err)
		if status := p.status(); status != 0 || string(output) != numbers(last) {
			t.Errorf("%v: status %d, %d bytes: %s", flags, status, len(output), p.shown())
		}
	}
}

func TestLostOutputIsAFailure(t *testing.T) {
	s, id := newSandbox(t)
	p, pipe := startPiped(t, s, "exec", id, "--", "echo ready; until [ -e go ]; do sleep 0.1; done; head -c 10M /dev/zero; touch done")
	_, err := pipe.Read(make([]byte, 1))
	must(t, err)
	must(t, p.Process.Signal(syscall.SIGSTOP))
	s.Exec(t, id, "touch go; until [ -e done ]; do sleep 0.5; done")
	must(t, p.Process.Signal(syscall.SIGCONT))
	_, _ = io.Copy(io.Discard, pipe)
	want(t, "status", p.status(), 125)
	wantIn(t, p.shown(), "of its output is missing")
}

func TestClosedPipeEndsTheCommand(t *testing.T) {
	s, id := newSandbox(t)
	p, pipe := startPiped(t, s, "exec", id, "--", "yes")
	_, err := bufio.NewReader(pipe).ReadString('\n')
	must(t, err)
	pipe.Close()
	want(t, "status", p.status(), 141)
	want(t, "standard error", p.shown(), "")
	awaitNoCommands(t, s, id)
}

func TestExecGoesOnAcrossARestartOfTheServer(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t)
	const line = "for step in 1 2 3; do echo $step; until [ -e $step ]; do sleep 0.1; done; done; exit 5"
	patient, hasty := start(t, s.Command("exec", id, "--reconnect", "never", "--", line)), start(t, s.Command("exec", id, "--reconnect", "1ms", "--", line))
	patient.await("1\n")
	hasty.await("1\n")
	s.Kill(t)
	want(t, "status", hasty.status(), 125)
	s.Fails(t, "is `torpor serve` running?", "ls")
	s.Start(t)
	s.Exec(t, id, "touch 1")
	patient.await("2\n")
	s.Restart(t)
	s.Exec(t, id, "touch 2 3")
	want(t, "status", patient.status(), 5)
	want(t, "output", patient.shown(), "1\n2\n3\n")

	_, advice, _ := strings.Cut(hasty.shown(), "To follow it: torpor ")
	want(t, "torpor "+advice, s.Try(strings.Fields(advice)...), harness.Result{Stdout: "2\n3\n", Code: 5})
}
