package mcp

import (
	"context"
	"errors"
	"sync"
	"time"

	"torpor/internal/base/tail"
	"torpor/internal/web/apiv1"
)

const (
	// startGrace is how long a hang-up waits for its command's start event.
	startGrace    = time.Second
	hangUpTimeout = 10 * time.Second
)

// job follows one command, and may outlast the call that started it.
type job struct {
	api     *apiv1.Client
	sandbox string
	stop    context.CancelFunc
	// started closes once start is set, and done once exit or failure is.
	started, done chan struct{}

	mu    sync.Mutex
	start apiv1.CommandEvent
	// stdout, stderr and missed cover the output that no call has returned yet.
	stdout, stderr *tail.Buffer
	missed         bool
	exit           *apiv1.CommandExit
	failure        error
}

// startJob follows the command until it ends or life does.
func startJob(life context.Context, api *apiv1.Client, sandbox string, request apiv1.CommandRequest) *job {
	ctx, stop := context.WithCancel(life)
	j := &job{
		api: api, sandbox: sandbox, stop: stop, started: make(chan struct{}), done: make(chan struct{}),
		stdout: tail.New(maxOutputBytes), stderr: tail.New(maxOutputBytes),
	}
	go func() {
		defer stop()
		defer close(j.done)
		exit, err := j.follow(ctx, request)
		j.mu.Lock()
		defer j.mu.Unlock()
		j.exit, j.failure = exit, err
	}()
	return j
}

func (j *job) follow(ctx context.Context, request apiv1.CommandRequest) (*apiv1.CommandExit, error) {
	for event, err := range apiv1.Lines[apiv1.CommandEvent](j.api.StartCommand(ctx, j.sandbox, request)) {
		switch {
		case err != nil:
			return nil, err
		case event.Error != nil:
			return nil, event.Error.Err()
		case event.Exit != nil:
			return event.Exit, nil
		}
		j.note(event)
	}
	return nil, errors.New("lost the connection to the server: the command may still be running")
}

func (j *job) note(event apiv1.CommandEvent) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch event.Type {
	case apiv1.CommandEventTypeStart:
		j.start = event
		close(j.started)
	case apiv1.CommandEventTypeStdout:
		j.stdout.Add(event.Data)
	case apiv1.CommandEventTypeStderr:
		j.stderr.Add(event.Data)
	case apiv1.CommandEventTypeGap:
		j.missed = true
	}
}

// take returns the output since the last take, with the exit if the command has ended.
func (j *job) take() (runOutput, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	output := runOutput{Stdout: j.stdout.String(), Stderr: j.stderr.String(), Truncated: j.missed || j.stdout.Cut() || j.stderr.Cut()}
	j.stdout, j.stderr, j.missed = tail.New(maxOutputBytes), tail.New(maxOutputBytes), false
	if j.exit != nil {
		output.ExitCode, output.TimedOut, output.OutOfMemory = &j.exit.Code, j.exit.TimedOut, j.exit.OutOfMemory
	} else if j.failure == nil {
		output.Running, output.PID = true, j.start.PID
	}
	return output, j.failure
}

// hangUp ends the command, or gives up its place in the queue of its thread.
func (j *job) hangUp() {
	defer j.stop()
	select {
	case <-j.started:
		ctx, cancel := context.WithTimeout(context.Background(), hangUpTimeout)
		defer cancel()
		// The client has gone, so there is nobody to tell of a failure.
		_ = apiv1.Check(j.api.HangUpCommand(ctx, j.sandbox, j.start.ID, &apiv1.HangUpCommandParams{Boots: j.start.Boots}))
	case <-j.done:
	case <-time.After(startGrace):
	}
}
