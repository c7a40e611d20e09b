package lifecycle

import (
	"context"
	"maps"
	"slices"

	"torpor/internal/cluster/detour"
	"torpor/internal/sandbox"
)

// scope limits a filter to the actor's team.
func scope(ctx context.Context, team *string) error {
	switch actor := sandbox.ActorOf(ctx); {
	case actor.System:
	case actor.Team == "":
		return sandbox.Errorf(sandbox.Unauthenticated, "this request needs an API key")
	default:
		*team = actor.Team
	}
	return nil
}

// Get returns a sandbox's record. Like every query, it wakes nothing and waits for no transition.
func (m *Manager) Get(ctx context.Context, ref string) (sandbox.Sandbox, error) {
	o, err := m.own(ctx, ref)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer o.release()
	return o.current(), nil
}

// List returns one page of sandboxes, and the cursor of the next if there is one.
func (m *Manager) List(ctx context.Context, filter sandbox.Filter) ([]sandbox.Sandbox, string, error) {
	if err := scope(ctx, &filter.Team); err != nil {
		return nil, "", err
	}
	m.awaitWakes(ctx)
	page, next, err := m.store.Sandboxes(ctx, filter)
	for i, sb := range page {
		page[i] = m.freshen(sb)
	}
	return page, next, err
}

// freshen adds to a stored record the use that only its owner knows of.
func (m *Manager) freshen(stored sandbox.Sandbox) sandbox.Sandbox {
	m.mu.Lock()
	o := m.owners[stored.ID]
	m.mu.Unlock()
	if o != nil {
		if sb := o.current(); m.mine(stored.Owner) && sb.Owner == stored.Owner && sb.State == stored.State && sb.Hold == stored.Hold {
			return sb
		}
	}
	return stored
}

// expectWake makes queries of the store wait until stored is called.
func (m *Manager) expectWake() (stored func()) {
	done := make(chan struct{})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unstored[done] = true
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.unstored, done)
		close(done)
	}
}

// awaitWakes lets a caller read its own writes: the wake that its last command caused.
func (m *Manager) awaitWakes(ctx context.Context) {
	m.mu.Lock()
	pending := slices.Collect(maps.Keys(m.unstored))
	m.mu.Unlock()
	for _, done := range pending {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// scopeEvents resolves a filter's sandbox, which may be a name, or the id of one that is deleted.
func (m *Manager) scopeEvents(ctx context.Context, filter *sandbox.EventFilter) error {
	if err := scope(ctx, &filter.Team); err != nil || filter.SandboxID == "" {
		return err
	}
	sb, err := m.Get(ctx, filter.SandboxID)
	if sandbox.KindOf(err) == sandbox.NotFound {
		if past, _ := m.store.Events(ctx, sandbox.EventFilter{Team: filter.Team, SandboxID: filter.SandboxID, Limit: 1}); len(past) > 0 {
			return nil
		}
	}
	filter.SandboxID = sb.ID
	return err
}

// Events returns stored events, oldest first.
func (m *Manager) Events(ctx context.Context, filter sandbox.EventFilter) ([]sandbox.Event, error) {
	if err := m.scopeEvents(ctx, &filter); err != nil {
		return nil, err
	}
	m.awaitWakes(ctx)
	return m.store.Events(ctx, filter)
}

// FollowEvents passes on the filter's events and then each new one, until ctx ends or emit fails.
func (m *Manager) FollowEvents(ctx context.Context, filter sandbox.EventFilter, emit func(sandbox.Event) error) error {
	detour.Of(ctx).Settle() // Every worker has the events, and the sandbox's own may stop first.
	if err := m.scopeEvents(ctx, &filter); err != nil {
		return err
	}
	for {
		more := m.store.NewEvents()
		page, err := m.store.Events(ctx, filter)
		if err != nil {
			return err
		}
		for _, event := range page {
			if err := emit(event); err != nil {
				return err
			}
			filter.AfterSeq = event.Seq
		}
		if filter.Newest, filter.Limit = false, 0; len(page) > 0 {
			continue
		}
		select {
		case <-more:
		case <-m.Cluster.Leaving():
			return errShuttingDown
		case <-m.life.Done():
			return errShuttingDown
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
