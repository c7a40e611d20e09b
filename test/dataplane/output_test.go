package dataplane_test

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
)

var gapNotice = regexp.MustCompile(`torpor: (\d+) bytes of output were dropped`)

// missed adds up the gaps that a reader was told of.
func missed(stderr string) (total int) {
	for _, match := range gapNotice.FindAllStringSubmatch(stderr, -1) {
		count, _ := strconv.Atoi(match[1])
		total += count
	}
	return total
}

func TestReconnectGetsTheRest(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	first := b.start("seq 100; read; seq 101 1000; touch ended; exit 7")
	first.await("\n100\n")
	offset := fmt.Sprint(first.stdout.Len())
	first.hangUp()
	// A hibernation leaves the server time to see that the client has gone.
	b.torpor("hibernate")
	first.input("\n")
	b.waitFile("ended")
	b.torpor("hibernate")

	second := b.connect(first.pid)
	second.wantExit(7)
	equal(t, "the rest", second.stdout.String(), numbers(101, 1000))

	again := b.server.Try("attach", b.id, fmt.Sprint(first.pid), "--offset", offset)
	equal(t, "the rest by offset", again.Stdout, numbers(101, 1000))
	equal(t, "exit code", again.Code, 7)

	pid := b.torpor("exec", "-d", "--", "seq 500000; touch overflowed")
	b.waitFile("overflowed")
	// A client that comes late has not stalled, so it gets the exit code after word of the gap.
	number, err := strconv.ParseUint(pid, 10, 32)
	must(t, err)
	b.connect(uint32(number)).wantExit(0)
	late := b.server.Try("attach", b.id, pid)
	gap := missed(late.Stderr)
	if gap == 0 {
		t.Fatalf("stderr = %q, want word of a gap", late.Stderr)
	}
	equal(t, "what follows the gap", late.Stdout, numbers(1, 500000)[gap:])
}

func TestStalledReaderBlocksNothing(t *testing.T) {
	t.Parallel()
	const size = 48 * mib
	b := newBox(t)
	stalled := b.start(fmt.Sprintf("head -c %d /dev/zero; touch printed; read; echo last", size))
	b.torpor("hibernate")
	b.waitFile("printed")
	var agentKiB int
	_, err := fmt.Sscanf(b.exec("grep AnonPages /proc/meminfo"), "AnonPages: %d", &agentKiB)
	must(t, err)
	if agentKiB<<10 > size*3/4 {
		t.Errorf("the sandbox uses %d KiB, as if it had kept all the output", agentKiB)
	}

	second := b.connect(stalled.pid)
	second.input("\n")
	second.wantExit(0)
	if !strings.HasSuffix(second.stdout.String(), "\x00last\n") {
		t.Errorf("the second reader got %d bytes, without the last line", second.stdout.Len())
	}

	wantCode(t, stalled.failure(), connect.CodeDataLoss, "ended with exit status 0")
	if stalled.end != nil {
		t.Errorf("the stalled reader was told %v, as if it had all the output", stalled.end)
	}
	gap := missed(stalled.stderr.String())
	if gap == 0 || stalled.stdout.Len()+gap != size+len("last\n") {
		t.Errorf("the stalled reader got %d bytes and was told of %d missed, want %d in all", stalled.stdout.Len(), gap, size+len("last\n"))
	}
}

func TestSlowReaderGetsEveryByte(t *testing.T) {
	t.Parallel()
	// More than all the buffers on the way hold, and read slowly for longer than a stall is borne.
	const lines, bytesPerSecond, slowFor = 3_000_000, 100 << 10, 12 * time.Second
	b := newBox(t, "--auto-pause", "1s")
	b.exec(fmt.Sprintf("seq %d > big", lines))

	var stdout, stderr bytes.Buffer
	cmd := b.server.Command("exec", b.id, "--", "cat", "big")
	cmd.Stderr = &stderr
	pipe, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	for start := time.Now(); time.Since(start) < slowFor && err == nil; time.Sleep(50 * time.Millisecond) {
		_, err = io.CopyN(&stdout, pipe, int64(time.Since(start).Seconds()*bytesPerSecond)-int64(stdout.Len()))
	}
	_, err = io.Copy(&stdout, pipe)
	must(t, err)
	must(t, cmd.Wait())
	equal(t, "stderr", stderr.String(), "")
	if want := numbers(1, lines); stdout.String() != want {
		t.Errorf("got %d bytes that differ from the file's %d", stdout.Len(), len(want))
	}
}
