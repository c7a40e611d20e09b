package dataplane_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire/filesystempb"
	"torpor/internal/guest/wire/processpb"
)

func TestSilentCommandKeepsItsSandboxAwake(t *testing.T) {
	t.Parallel()
	b := newBox(t, "--auto-pause", "1s", "--hibernate-after", "2s")
	ctx, call := connect.NewClientContext(b.ctx)
	call.RequestHeader().Set("Keepalive-Ping-Interval", "1")
	c := b.startWith(ctx, shell("read; sleep 4; echo late; read; exit 9"))
	mark := b.lastEvent()
	c.input("\n")
	c.await("late\n")
	b.wantAwakeSince(mark)
	c.input("\n")
	c.wantExit(9)
	if c.keepalives == 0 {
		t.Error("the silence had no keepalive")
	}
	b.waitState("hibernated")
}

func TestServerTerminalAndWatchLetASandboxSleep(t *testing.T) {
	t.Parallel()
	b := newBox(t, "--auto-pause", "1s", "--hibernate-after", "2s")
	server := b.serve("127.0.0.1", 8000)
	b.startWith(b.ctx, terminal("cat"))
	b.watch(".")
	b.waitState("hibernated")

	wantStatus(t, b.send(b.request(http.MethodGet, "/health", nil)), http.StatusNoContent, "")
	equal(t, "state after a health check", b.server.Inspect(t, b.id).String("state"), "hibernated")
	wantStatus(t, b.visit(8000, "/state"), http.StatusOK, "")
	server.await("GET /state")
}

type watch struct {
	t      *testing.T
	stream *connect.ServerStreamForClient[filesystempb.WatchDirResponse]
}

func (b *box) watch(path string) watch {
	b.t.Helper()
	stream, err := b.files.WatchDir(b.ctx, &filesystempb.WatchDirRequest{Path: path, Recursive: true})
	must(b.t, err)
	if !stream.Receive() || stream.Msg().GetStart() == nil {
		b.t.Fatalf("the watch did not start: %v", stream.Err())
	}
	return watch{b.t, stream}
}

func (w watch) wantCreated(name string) {
	w.t.Helper()
	for w.stream.Receive() {
		if event := w.stream.Msg().GetFilesystem(); event != nil {
			equal(w.t, "event", fmt.Sprint(event.GetType(), " ", event.GetName()), "EVENT_TYPE_CREATE "+name)
			return
		}
	}
	w.t.Fatalf("the watch ended: %v", w.stream.Err())
}

func TestStreamsGoOnThroughEverySleep(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.exec("mkdir watched")
	// These print all the while, so each sleep catches some bytes on their way.
	const counter = `until [ -e stop ]; do echo $((++n)); sleep 0.02; done; read; echo $((++n)); echo $n > `
	piped := b.start(counter + "piped")
	pty := b.startWith(b.ctx, terminal("stty -echo; "+counter+"pty"))
	changes := b.watch("watched")
	piped.await("1\n")
	pty.await("1\r\n")

	var forked *box
	for i, sleep := range []func(){
		func() { b.torpor("pause") },
		func() { b.torpor("hibernate") },
		func() { b.torpor("pause"); b.torpor("hibernate") },
		func() { forked = open(t, b.server, b.torpor("fork")) },
	} {
		sleep()
		name := fmt.Sprint("after", i)
		b.exec("mkdir watched/" + name)
		changes.wantCreated(name)
	}
	defer forked.torpor("rm")
	forked.exec("mkdir watched/in-the-fork stop")
	b.exec("mkdir watched/last stop")
	changes.wantCreated("last")

	for file, c := range map[string]*command{"piped": piped, "pty": pty} {
		c.input("\n")
		c.wantExit(0)
		equal(t, file, strings.ReplaceAll(c.stdout.String(), "\r", ""), b.exec("seq $(cat "+file+")")+"\n")

		// The fork has its own copy of the command, with the whole log.
		copied := forked.connect(c.pid)
		copied.input("\n")
		copied.wantExit(0)
		whole := forked.torpor("attach", fmt.Sprint(c.pid))
		equal(t, "the fork's "+file, strings.TrimSpace(strings.ReplaceAll(whole, "\r", "")), forked.exec("seq $(cat "+file+")"))
	}
}

func TestCallsThatRaceASleepRunOnce(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	echo := b.start("cat")
	var sleeper sync.WaitGroup
	done := make(chan struct{})
	sleeper.Go(func() {
		defer close(done)
		for _, verb := range []string{"hibernate", "pause", "hibernate", "pause"} {
			if result := b.server.Try(verb, b.id); result.Code != 0 {
				t.Errorf("%s: %v", verb, result)
			}
		}
	})
	defer sleeper.Wait()
	count := 0
	for racing := true; racing; {
		select {
		case <-done:
			racing = false
		default:
		}
		count++
		echo.input(fmt.Sprintln(count))
		// Not waited for: a pause holds a command that has begun until the next call.
		b.start(fmt.Sprintf("echo %d >> ran", count)).hangUp()
	}
	echo.closeInput()
	echo.wantExit(0)
	equal(t, "input", echo.stdout.String(), numbers(1, count))
	b.exec(fmt.Sprintf("until [ $(wc -l < ran) -ge %d ]; do sleep 0.1; done", count))
	equal(t, "commands", b.exec("sort -n ran")+"\n", numbers(1, count))
}

func TestStreamsEndWithTheirProcesses(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	c := b.start("cat")
	b.torpor("reboot")
	wantCode(t, c.failure(), connect.CodeAborted, "lost its processes")

	c = b.start("cat")
	b.torpor("hibernate")
	b.torpor("rm")
	// E2B's clients say that the sandbox was killed only if the connection drops.
	if failure, ok := errors.AsType[*connect.Error](c.failure()); !ok || connect.IsWireError(failure) {
		t.Errorf("the stream ended with %v, want a dropped connection", failure)
	}
	wantStatus(t, b.send(b.request(http.MethodGet, "/health", nil)), http.StatusBadGateway, "The sandbox was not found")
	_, err := b.process.List(b.ctx, &processpb.ListRequest{})
	wantCode(t, err, connect.CodeUnavailable, "")
}
