package thread

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"torpor/internal/base/tail"
	"torpor/internal/guest/agentclient"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	maxThreads = 256
	maxWaiting = 100
	// A history keeps every command, but only so much of each.
	maxCommandBytes = 8 << 10
	maxOutputBytes  = 32 << 10
	keptOutputs     = 200
	maxCwdBytes     = 4096
)

// Start waits for the thread's earlier commands and then starts this one, making the thread if it
// is new. The command is recorded whether or not the caller follows it; recorded closes after that.
func (s *Service) Start(ctx context.Context, ref, name string, command agentclient.Command) (started *relay.Command, recorded <-chan struct{}, err error) {
	sb, err := s.sandboxes.Get(ctx, ref)
	if err = cmp.Or(err, sandbox.ValidateName(name)); err != nil {
		return nil, nil, err
	}
	// A sleeping sandbox may have to wake on another worker. The request can be sent there only before it has
	// had an effect, so the sandbox is woken before the command joins the queue.
	if s.store.Shared() {
		pin, err := s.sandboxes.Acquire(ctx, sb.ID)
		if err != nil {
			return nil, nil, err
		}
		pin.Release()
	}
	release, err := s.turns.LockIf(ctx, key{sb.ID, name}, func(ahead int) error {
		if ahead <= maxWaiting {
			return nil
		}
		return sandbox.Errorf(sandbox.Exhausted, "%d commands already wait in thread %s: try later, or use another thread", maxWaiting, name)
	})
	if err != nil {
		return nil, nil, err
	}
	thread, entry, err := s.begin(ctx, sb, name, command)
	if err != nil {
		release()
		return nil, nil, err
	}

	// With its entry stored, the command no longer depends on the caller.
	background, cancel := context.WithCancel(sandbox.WithActor(s.life, sandbox.ActorOf(ctx)))
	command.ID, command.User = entry.CommandID, thread.User
	started, err = s.relay.Start(background, sb.ID, wrap(command, statePath(thread.ID)))
	if err != nil {
		defer cancel()
		defer release()
		// After an internal error the command may be running, so its entry stays for the next command to check.
		if kind := sandbox.KindOf(err); kind != sandbox.Internal {
			err = errors.Join(err, s.store.DropThreadEntry(background, thread.ID, entry.Seq))
		}
		return nil, nil, err
	}
	done := make(chan struct{})
	s.recorders.Go(func() {
		defer close(done)
		defer cancel()
		defer release()
		if err := s.record(background, thread, entry); err != nil && s.life.Err() == nil {
			s.log.Warn("record thread", "sandbox", sb.ID, "thread", name, "error", err)
		}
	})
	return started, done, nil
}

// begin stores the entry of the thread's next command. The caller must have the thread's turn.
func (s *Service) begin(ctx context.Context, sb sandbox.Sandbox, name string, command agentclient.Command) (store.Thread, store.ThreadEntry, error) {
	thread, err := s.findOrMake(ctx, sb, name, command.User)
	if err == nil {
		err = s.awaitUnfinished(ctx, thread)
	}
	if err != nil {
		return store.Thread{}, store.ThreadEntry{}, err
	}
	line := lineOf(command)
	if len(line) > maxCommandBytes {
		line = line[:maxCommandBytes] + "..."
	}
	entry := store.ThreadEntry{
		Seq: thread.LastSeq + 1, CommandID: agentclient.NewCommandID(), Command: store.Storable(line),
		KeyID: sandbox.ActorOf(ctx).KeyID, StartedAt: time.Now(),
	}
	if err := s.store.BeginThreadEntry(ctx, thread, entry); err != nil {
		// The likely cause is that the sandbox was deleted while this command waited.
		_, gone := s.sandboxes.Get(ctx, sb.ID)
		return thread, entry, cmp.Or(gone, err)
	}
	return thread, entry, nil
}

func (s *Service) findOrMake(ctx context.Context, sb sandbox.Sandbox, name, user string) (store.Thread, error) {
	threads, err := s.store.Threads(ctx, sb.ID, "")
	if err != nil {
		return store.Thread{}, err
	}
	index := slices.IndexFunc(threads, func(thread store.Thread) bool { return thread.Name == name })
	if index < 0 {
		if len(threads) >= maxThreads {
			return store.Thread{}, sandbox.Errorf(sandbox.Exhausted, "sandbox %s has %d threads: remove one with `torpor thread rm`", sb.ID, maxThreads)
		}
		return store.Thread{ID: sandbox.NewID("thread"), SandboxID: sb.ID, Name: name, User: user, CreatedAt: time.Now()}, nil
	}
	// A thread's state is shell code, so one user must not run what another has written.
	if runsAs := cmp.Or(threads[index].User, sb.Image.User); user != "" && user != runsAs {
		return store.Thread{}, sandbox.Errorf(sandbox.Conflict,
			"thread %s runs as %s: use sudo, or another thread", name, cmp.Or(runsAs, "the sandbox's own user"))
	}
	return threads[index], nil
}

// awaitUnfinished waits for the thread's last command if its end was never recorded, as after a restart of the server.
func (s *Service) awaitUnfinished(ctx context.Context, thread store.Thread) error {
	last, err := s.store.ThreadEntries(ctx, thread.ID, thread.LastSeq+1, 1)
	if err != nil || len(last) == 0 || !last[0].EndedAt.IsZero() {
		return err
	}
	return s.record(ctx, thread, last[0])
}

// record follows a command to its end, as a passive reader, and completes its entry.
func (s *Service) record(ctx context.Context, thread store.Thread, entry store.ThreadEntry) error {
	output := tail.New(maxOutputBytes)
	exit, missed, err := s.follow(ctx, thread.SandboxID, entry.CommandID, output)
	switch {
	case err == nil:
		entry.ExitCode = new(exit.ShellCode())
		thread.Cwd = cmp.Or(s.readCwd(ctx, thread), thread.Cwd)
	case !errors.Is(err, relay.ErrLost) && sandbox.KindOf(err) != sandbox.NotFound:
		return err
	}
	entry.EndedAt, entry.Output, entry.Truncated = time.Now(), store.Storable(output.String()), missed || output.Cut()
	return s.store.EndThreadEntry(ctx, thread, entry, keptOutputs)
}

func (s *Service) follow(ctx context.Context, sandboxID, commandID string, output *tail.Buffer) (exit *agentclient.Exit, missed bool, err error) {
	command, err := s.relay.Peek(ctx, sandboxID, agentclient.ByID(commandID), 0)
	if err != nil {
		return nil, false, err
	}
	defer command.Close()
	for {
		event, err := command.Next(ctx)
		if err != nil || event.Exit != nil {
			return event.Exit, missed, err
		}
		missed = missed || event.Missed > 0
		output.Add(event.Data)
	}
}

// readCwd returns the thread's directory, or "" if it cannot be read. The result is only displayed: the guest has
// its own copy.
func (s *Service) readCwd(ctx context.Context, thread store.Thread) string {
	var cwd []byte
	_ = s.relay.Do(ctx, thread.SandboxID, func(ctx context.Context, guest *agentclient.Client) error {
		content, err := guest.Download(ctx, agentclient.File{Path: statePath(thread.ID) + ".cwd"})
		if err != nil {
			return err
		}
		defer content.Close()
		cwd, err = io.ReadAll(io.LimitReader(content, maxCwdBytes))
		return err
	})
	return store.Storable(string(cwd))
}
