package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"torpor/internal/base/units"
	"torpor/internal/cli/readahead"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

const (
	reconnectInterval = 200 * time.Millisecond
	stuckTimeout      = 3 * time.Second
	signalTimeout     = 10 * time.Second
)

// pipeLimits let the reader of a pipe be as slow as it likes, for all but a very long output.
var pipeLimits = readahead.Limits{Rate: 2 * units.MiB, Backlog: units.GiB}

// session joins this process's streams and signals to one command in a sandbox.
type session struct {
	*app

	sandbox     string
	interactive bool
	// watching means that signals end this process, and are not passed to the command.
	watching bool
	// hangUp ends the command if this process gives up on it.
	hangUp bool
	// whole makes a gap in the output a failure.
	whole     bool
	reconnect string

	// The stream's events set these fields.
	id       string
	boots    int
	terminal bool
	offset   int64
	missed   int64

	restoreTerminal func()
}

func (s *session) addFlags(cmd *cobra.Command) {
	s.reconnect = "30s"
	cmd.Flags().Var(durationFlag{&s.reconnect}, "reconnect", "if the server goes away, wait this long to go on where the output stopped")
}

// run shows the stream that open returns, and returns an exitCode unless the command succeeded.
func (s *session) run(ctx context.Context, open func(context.Context) (*http.Response, error)) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	s.restoreTerminal = func() {}
	// From here on, a write to a closed pipe returns an error instead of ending this process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 4)
	defer signal.Stop(signals)
	started := make(chan struct{})
	if !s.watching {
		signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
		if !signal.Ignored(syscall.SIGHUP) {
			signal.Notify(signals, syscall.SIGHUP)
		}
		go s.forwardSignals(ctx, signals, started, stop)
	}

	// A write to a full pipe cannot be cancelled, and must not keep this process from ending.
	followed := make(chan struct{})
	unwatch := context.AfterFunc(ctx, func() { exitIfStuck(ctx, followed) })
	defer unwatch()
	exit, err := s.follow(ctx, open, func() {
		close(started)
		s.attachInput(ctx, stop)
	})
	close(followed)
	s.restoreTerminal()
	switch {
	case err == nil:
		return s.status(exit)
	case errors.Is(err, syscall.EPIPE):
		if !s.watching {
			s.signal(ctx, syscall.SIGPIPE)
		}
		return signalStatus(syscall.SIGPIPE)
	case s.hangUp && s.id != "":
		s.leave(ctx)
	}
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}

func exitIfStuck(ctx context.Context, followed <-chan struct{}) {
	select {
	case <-followed:
	case <-time.After(stuckTimeout):
		code, signalled := errors.AsType[exitCode](context.Cause(ctx))
		if !signalled {
			code = exitNotRun
		}
		os.Exit(int(code))
	}
}

// follow reads events until the exit, and attaches again whenever the connection is lost.
func (s *session) follow(ctx context.Context, open func(context.Context) (*http.Response, error), onStart func()) (apiv1.CommandExit, error) {
	timeout, _ := units.ParseDuration(s.reconnect)
	var lostAt time.Time
	for {
		failure := errors.New("lost the connection to the server")
		for event, err := range apiv1.Lines[apiv1.CommandEvent](s.readAhead(open(ctx))) {
			if err == nil && event.Error != nil {
				err = event.Error.Err()
			}
			if err != nil {
				failure = err
				break
			}
			lostAt = time.Time{}
			if event.Type == apiv1.CommandEventTypeStart {
				if s.id != "" {
					continue
				}
				s.id, s.boots, s.terminal = event.ID, event.Boots, event.Terminal
				onStart()
			}
			if err := s.show(event); err != nil {
				return apiv1.CommandExit{}, err
			}
			s.offset = event.Offset
			if event.Exit != nil {
				return *event.Exit, nil
			}
		}

		refusal, refused := errors.AsType[*sandbox.Error](failure)
		if s.id == "" || ctx.Err() != nil || (refused && refusal.Kind != sandbox.Unavailable) {
			return apiv1.CommandExit{}, failure
		}
		if lostAt.IsZero() {
			lostAt = time.Now()
		}
		if timeout != units.Never && time.Since(lostAt) >= timeout {
			return apiv1.CommandExit{}, fmt.Errorf("%w\nThe command runs on. To follow it: torpor attach %s %s --offset %d",
				failure, s.sandbox, s.id, s.offset)
		}
		time.Sleep(reconnectInterval)
		open = func(ctx context.Context) (*http.Response, error) {
			return s.api.AttachCommand(ctx, s.sandbox, s.id, &apiv1.AttachCommandParams{Offset: s.offset})
		}
	}
}

// readAhead buffers a stream, so that a slow pipe loses no output. A terminal gets no buffer, which would go on
// printing after a Ctrl-C.
func (a *app) readAhead(response *http.Response, err error) (*http.Response, error) {
	if _, visible := terminalFD(a.out); err == nil && !visible {
		response.Body = readahead.New(response.Body, pipeLimits)
	}
	return response, err
}

func (s *session) show(event apiv1.CommandEvent) (err error) {
	s.missed += event.Missed
	switch {
	case s.json:
		err = s.printJSON(event, "")
	case event.Type == apiv1.CommandEventTypeStdout:
		_, err = s.out.Write(event.Data)
	case event.Type == apiv1.CommandEventTypeStderr:
		_, err = s.err.Write(event.Data)
	case event.Type == apiv1.CommandEventTypeGap:
		_, err = io.WriteString(s.err, fmt.Sprintf("torpor: %d bytes of output were dropped here because nobody read them in time\r\n", event.Missed))
	}
	return err
}

func (s *session) status(exit apiv1.CommandExit) error {
	switch {
	case exit.TimedOut:
		s.notef("torpor: the command timed out, and was killed with all its children")
		return exitCode(exitTimedOut)
	case exit.OutOfMemory:
		s.notef("torpor: the command ran out of memory: use less, or give the sandbox more with `torpor update --memory`")
	case exit.Code == 0 && s.whole && s.missed > 0:
		return fmt.Errorf("the command succeeded, but %s of its output is missing: write it to a file, and use `torpor cp`", units.FormatSize(s.missed))
	case exit.Code == 0:
		return nil
	}
	return exitCode(exit.Code)
}

// forwardSignals passes the first signal on. The second kills the command, and the third, or one
// that finds no command to go to, ends the session.
func (s *session) forwardSignals(ctx context.Context, signals <-chan os.Signal, started <-chan struct{}, stop context.CancelCauseFunc) {
	for count := 1; ; count++ {
		var received syscall.Signal
		select {
		case <-ctx.Done():
			return
		case got := <-signals:
			received, _ = got.(syscall.Signal)
		}
		// The command may be running already, with its start event still on the way.
		select {
		case <-started:
		case <-time.After(time.Second):
			stop(signalStatus(received))
			return
		}
		switch {
		case count > 2 || (s.terminal && received != syscall.SIGINT):
			stop(signalStatus(received))
		case count == 2:
			go s.signal(ctx, syscall.SIGKILL)
		default:
			go s.signal(ctx, received)
		}
	}
}

// signal sends a signal to the command. It ignores failures: either the command has ended, or the stream will
// report the trouble.
func (s *session) signal(ctx context.Context, number syscall.Signal) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), signalTimeout)
	defer cancel()
	_ = apiv1.Check(s.api.SignalCommand(ctx, s.sandbox, s.id, apiv1.SignalRequest{Signal: fmt.Sprintf("%d", number)}))
}

// leave hangs up the command without waking its sandbox. It ignores failures, as signal does.
func (s *session) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), signalTimeout)
	defer cancel()
	_ = apiv1.Check(s.api.HangUpCommand(ctx, s.sandbox, s.id, &apiv1.HangUpCommandParams{Boots: s.boots}))
}

func signalStatus(number syscall.Signal) exitCode { return exitCode(128 + int(number)) }
