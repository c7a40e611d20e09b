// Package thread runs named series of commands in a sandbox. A thread keeps its own directory,
// variables and history, and serves its callers one at a time.
package thread

import (
	"context"
	"log/slog"
	"math"
	"sync"

	"torpor/internal/base/keyed"
	"torpor/internal/lifecycle"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Service holds the threads of every sandbox. Its methods are scoped by the actor.
type Service struct {
	store     *store.Store
	sandboxes *lifecycle.Manager
	relay     *relay.Relay
	log       *slog.Logger
	// turns gives each thread to one caller at a time, in the order that they came.
	turns keyed.Locks[key]

	life      context.Context // When life ends, the recorders stop.
	stop      context.CancelFunc
	recorders sync.WaitGroup
}

type key struct{ sandboxID, name string }

// Status is a thread and the length of its queue.
type Status struct {
	store.Thread

	// Pending counts the command that runs and those that wait.
	Pending int
}

// New returns a service that Close stops.
func New(records *store.Store, sandboxes *lifecycle.Manager, commands *relay.Relay, log *slog.Logger) *Service {
	life, stop := context.WithCancel(context.Background())
	return &Service{store: records, sandboxes: sandboxes, relay: commands, log: log, life: life, stop: stop}
}

// Close stops following commands. They run on, and a thread's next command waits for them.
func (s *Service) Close() {
	s.stop()
	s.recorders.Wait()
}

// List returns a sandbox's threads without waking it.
func (s *Service) List(ctx context.Context, ref string) ([]Status, error) {
	sb, err := s.sandboxes.Get(ctx, ref)
	if err != nil {
		return nil, err
	}
	threads, err := s.store.Threads(ctx, sb.ID, "")
	statuses := make([]Status, len(threads))
	for i, thread := range threads {
		statuses[i] = Status{Thread: thread, Pending: s.turns.Count(key{sb.ID, thread.Name})}
	}
	return statuses, err
}

// Log returns the newest entries whose seq is under before, oldest first. Zero sets no bound.
func (s *Service) Log(ctx context.Context, ref, name string, before int64, limit int) ([]store.ThreadEntry, error) {
	thread, err := s.find(ctx, ref, name)
	if err != nil {
		return nil, err
	}
	if before == 0 {
		before = math.MaxInt64
	}
	return s.store.ThreadEntries(ctx, thread.ID, before, limit)
}

// Remove forgets a thread, unless a command is running in it.
func (s *Service) Remove(ctx context.Context, ref, name string) error {
	thread, err := s.find(ctx, ref, name)
	if err != nil {
		return err
	}
	release, err := s.turns.LockIf(ctx, key{thread.SandboxID, name}, func(ahead int) error {
		if ahead == 0 {
			return nil
		}
		return sandbox.Errorf(sandbox.Conflict,
			"a command is running in thread %s: wait for it, or end it with `torpor ps` and `torpor kill`", name)
	})
	if err != nil {
		return err
	}
	defer release()
	return s.store.DeleteThread(ctx, thread.ID)
}

func (s *Service) find(ctx context.Context, ref, name string) (store.Thread, error) {
	sb, err := s.sandboxes.Get(ctx, ref)
	if err != nil {
		return store.Thread{}, err
	}
	if err := sandbox.ValidateName(name); err != nil {
		return store.Thread{}, err
	}
	found, err := s.store.Threads(ctx, sb.ID, name)
	if err != nil {
		return store.Thread{}, err
	}
	if len(found) == 0 {
		return store.Thread{}, sandbox.Errorf(sandbox.NotFound, "sandbox %s has no thread %s: `torpor thread ls %[1]s` lists them", sb.ID, name)
	}
	return found[0], nil
}
