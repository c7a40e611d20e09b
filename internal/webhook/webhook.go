// Package webhook posts a team's events to its URLs: signed, in order, and at least once.
//
// Each webhook keeps a cursor into the stored events, so there is no queue to lose at a restart.
package webhook

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	maxPerTeam     = 16
	secretPrefix   = "whsec_"
	secretBytes    = 32
	followInterval = time.Second
)

var eventTypes = []sandbox.EventType{
	sandbox.EventCreate, sandbox.EventPause, sandbox.EventWake, sandbox.EventHibernate, sandbox.EventExpire,
	sandbox.EventRecover, sandbox.EventDelete, sandbox.EventDeleteSoon, sandbox.EventMemoryLost, sandbox.EventAdopt,
	sandbox.EventUpdate, sandbox.EventSnapshot, sandbox.EventRollback, sandbox.EventFork, sandbox.EventHook,
	sandbox.EventArchive, sandbox.EventMove, sandbox.EventVolume,
}

// Options are what a Service needs.
type Options struct {
	Store *store.Store
	Log   *slog.Logger
	// Reachable reports whether a tenant's request may go to an address.
	Reachable func(netip.Addr) (bool, error)
	// Describe returns the JSON value that stands for an event.
	Describe func(sandbox.Event) any
	// Leads reports whether this worker is the one to deliver. One machine does not need it.
	Leads func() bool
}

// Service manages webhooks and delivers to them.
type Service struct {
	opts    Options
	client  *http.Client
	retries retryPolicy
	senders sync.WaitGroup
	// unfollow ends what keeps a worker's senders in step with the store.
	unfollow context.CancelFunc

	// mu orders Create, Delete and Close, and guards stops, which is nil once closed.
	mu    sync.Mutex
	stops map[string]context.CancelFunc
}

// Open resumes delivery to every stored webhook.
func Open(ctx context.Context, opts Options) (*Service, error) {
	return open(ctx, opts, defaultRetries)
}

func open(ctx context.Context, opts Options, retries retryPolicy) (*Service, error) {
	hooks, err := opts.Store.Webhooks(ctx, "")
	if err != nil {
		return nil, fmt.Errorf("read webhooks: %w", err)
	}
	s := &Service{opts: opts, client: guardedClient(newGuard(opts.Reachable)), retries: retries, stops: map[string]context.CancelFunc{}}
	life, unfollow := context.WithCancel(context.WithoutCancel(ctx))
	s.unfollow = unfollow
	if opts.Store.Shared() {
		s.senders.Go(func() { s.follow(life) })
	} else {
		s.serveOnly(ctx, hooks)
	}
	return s, nil
}

// follow has the leading worker deliver to every webhook, wherever that was made.
func (s *Service) follow(ctx context.Context) {
	for ; ctx.Err() == nil; wait.For(ctx, followInterval) {
		var hooks []store.Webhook
		if s.opts.Leads() {
			hooks, _ = s.opts.Store.Webhooks(ctx, "") // Without the store there is nothing to deliver.
		}
		s.serveOnly(ctx, hooks)
	}
}

func (s *Service) serveOnly(ctx context.Context, hooks []store.Webhook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	unwanted := maps.Clone(s.stops)
	for _, hook := range hooks {
		delete(unwanted, hook.ID)
		if s.stops[hook.ID] == nil {
			s.start(ctx, hook)
		}
	}
	for id, stop := range unwanted {
		stop()
		delete(s.stops, id)
	}
}

// Close stops delivery. A request that it cuts short is sent again by the next server.
func (s *Service) Close() {
	s.unfollow()
	s.mu.Lock()
	for _, stop := range s.stops {
		stop()
	}
	s.stops = nil
	s.mu.Unlock()
	s.senders.Wait()
	s.client.CloseIdleConnections()
}

func (s *Service) start(ctx context.Context, hook store.Webhook) {
	if s.stops == nil {
		return
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stops[hook.ID] = stop
	s.senders.Go(func() {
		defer stop()
		s.deliver(ctx, hook)
	})
}

// Create adds a webhook for the actor's team. It is sent the events from now on that are of the
// given types or, with none, of any. Only this result holds its secret.
func (s *Service) Create(ctx context.Context, url string, types []sandbox.EventType) (store.Webhook, error) {
	team := sandbox.ActorOf(ctx).Team
	if team == "" {
		return store.Webhook{}, sandbox.Errorf(sandbox.Forbidden, "a webhook belongs to a team: use an API key")
	}
	for _, kind := range types {
		if !slices.Contains(eventTypes, kind) {
			return store.Webhook{}, sandbox.Errorf(sandbox.Invalid, "there is no event type %.40q: choose from %v", kind, eventTypes)
		}
	}
	if err := checkURL(url, newGuard(s.opts.Reachable)); err != nil {
		return store.Webhook{}, err
	}
	key := make([]byte, secretBytes)
	_, _ = rand.Read(key) // It never fails.

	s.mu.Lock()
	defer s.mu.Unlock()
	hook, err := s.opts.Store.AddWebhook(context.WithoutCancel(ctx), store.Webhook{
		ID: sandbox.NewID("hook"), Team: team, URL: url, Secret: secretPrefix + base64.StdEncoding.EncodeToString(key),
		Types: slices.Compact(slices.Sorted(slices.Values(types))), CreatedAt: time.Now(),
	}, maxPerTeam)
	if err != nil {
		return store.Webhook{}, err
	}
	if !s.opts.Store.Shared() {
		s.start(ctx, hook)
	}
	return hook, nil
}

// List returns the webhooks that the actor sees, oldest first and without their secrets.
func (s *Service) List(ctx context.Context) ([]store.Webhook, error) {
	actor := sandbox.ActorOf(ctx)
	hooks, err := s.opts.Store.Webhooks(ctx, actor.Team)
	if err != nil {
		return nil, fmt.Errorf("read webhooks: %w", err)
	}
	for i := range hooks {
		hooks[i].Secret = ""
	}
	return slices.DeleteFunc(hooks, func(hook store.Webhook) bool { return !actor.Sees(hook.Team) }), nil
}

// Delete removes a webhook, and with it whatever it was still owed.
func (s *Service) Delete(ctx context.Context, id string) error {
	hooks, err := s.List(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(hooks, func(hook store.Webhook) bool { return hook.ID == id }) {
		return sandbox.Errorf(sandbox.NotFound, "there is no webhook %.64q: `torpor webhook ls` lists them", id)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.opts.Store.DeleteWebhook(context.WithoutCancel(ctx), id); err != nil {
		return err
	}
	if stop, ok := s.stops[id]; ok {
		stop()
		delete(s.stops, id)
	}
	return nil
}
