package agent

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/filesystempb"
)

const maxWatchers = 256

// watcherTable holds the watchers, oldest first.
type watcherTable struct {
	mu   sync.Mutex
	list []*namedWatcher
}

type namedWatcher struct {
	*watcher
	id string
	// stream marks a watcher that serves a stream. If its client left while the sandbox slept,
	// nobody will remove it.
	stream bool
}

func newWatcherTable() *watcherTable { return &watcherTable{} }

func (t *watcherTable) add(w *watcher, stream bool) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.list) >= maxWatchers {
		i := slices.IndexFunc(t.list, func(old *namedWatcher) bool { return old.stream && !old.awaited() })
		if i < 0 {
			w.close()
			return "", failf(connect.CodeResourceExhausted, "the sandbox has %d watchers already: stop one", maxWatchers)
		}
		t.list[i].close()
		t.list = slices.Delete(t.list, i, i+1)
	}
	named := &namedWatcher{watcher: w, id: "w" + rand.Text(), stream: stream}
	t.list = append(t.list, named)
	return named.id, nil
}

func (t *watcherTable) find(id string) (*watcher, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.IndexFunc(t.list, func(w *namedWatcher) bool { return w.id == id }); i >= 0 {
		return t.list[i].watcher, nil
	}
	return nil, failf(connect.CodeNotFound, "watcher with id %s not found", id)
}

func (t *watcherTable) remove(matches func(*namedWatcher) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.list = slices.DeleteFunc(t.list, func(w *namedWatcher) bool {
		if matches(w) {
			w.close()
			return true
		}
		return false
	})
}

func (t *watcherTable) dropStreams() { t.remove(func(w *namedWatcher) bool { return w.stream }) }

func (a *agent) startWatcher(ctx context.Context, request *filesystempb.CreateWatcherRequest, stream bool) (*filesystempb.CreateWatcherResponse, error) {
	who, err := a.rpcCaller(ctx)
	if err != nil {
		return nil, err
	}
	dir, err := who.resolveDir(request.GetPath())
	if err != nil {
		return nil, err
	}
	w, err := newWatcher(dir, request)
	if err != nil {
		return nil, pathError(dir, err)
	}
	id, err := a.watchers.add(w, stream)
	return &filesystempb.CreateWatcherResponse{WatcherId: id}, err
}

func (a *agent) Watch(ctx context.Context, request *filesystempb.CreateWatcherRequest) (*filesystempb.CreateWatcherResponse, error) {
	return a.startWatcher(ctx, request, true)
}

func (a *agent) ReadEvents(ctx context.Context, request *agentpb.ReadEventsRequest) (*agentpb.ReadEventsResponse, error) {
	w, err := a.watchers.find(request.GetWatcherId())
	if err != nil {
		return nil, err
	}
	return w.read(ctx, request.GetOffset())
}

func (s fileService) CreateWatcher(ctx context.Context, request *filesystempb.CreateWatcherRequest) (*filesystempb.CreateWatcherResponse, error) {
	return s.agent.startWatcher(ctx, request, false)
}

func (s fileService) GetWatcherEvents(_ context.Context, request *filesystempb.GetWatcherEventsRequest) (*filesystempb.GetWatcherEventsResponse, error) {
	w, err := s.agent.watchers.find(request.GetWatcherId())
	if err != nil {
		return nil, err
	}
	events, err := w.poll()
	return &filesystempb.GetWatcherEventsResponse{Events: events}, err
}

func (s fileService) RemoveWatcher(_ context.Context, request *filesystempb.RemoveWatcherRequest) (*filesystempb.RemoveWatcherResponse, error) {
	_, err := s.agent.watchers.find(request.GetWatcherId())
	s.agent.watchers.remove(func(w *namedWatcher) bool { return w.id == request.GetWatcherId() })
	return &filesystempb.RemoveWatcherResponse{}, err
}
