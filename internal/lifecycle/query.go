package lifecycle

import (
	"context"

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
	c, err := m.find(ctx, ref)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer c.unref()
	return c.current(), nil
}

// Live returns the sandboxes that have a guest on this host.
func (m *Manager) Live() (live []sandbox.Sandbox) {
	for _, c := range m.controllers.live() {
		sb, _, _ := c.published()
		live = append(live, sb)
		c.unref()
	}
	return live
}

// List returns one page of sandboxes, and the cursor of the next if there is one.
func (m *Manager) List(ctx context.Context, filter sandbox.Filter) ([]sandbox.Sandbox, string, error) {
	if err := scope(ctx, &filter.Team); err != nil {
		return nil, "", err
	}
	m.backlogs.wait(ctx)
	page, next, err := m.store.Sandboxes(ctx, filter)
	for i, sb := range page {
		page[i] = m.controllers.freshen(sb)
	}
	return page, next, err
}

// ListSnapshots returns one page, and the cursor of the next. The filter may give a sandbox's name.
func (m *Manager) ListSnapshots(ctx context.Context, filter sandbox.SnapshotFilter) ([]sandbox.Snapshot, string, error) {
	if err := scope(ctx, &filter.Team); err != nil {
		return nil, "", err
	}
	if filter.SandboxID != "" {
		if sb, err := m.Get(ctx, filter.SandboxID); err == nil {
			filter.SandboxID = sb.ID
		}
	}
	return m.store.Snapshots(ctx, filter)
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
	m.backlogs.wait(ctx)
	return m.store.Events(ctx, filter)
}

// FollowEvents passes on the filter's events and then each new one, until ctx ends or emit fails.
func (m *Manager) FollowEvents(ctx context.Context, filter sandbox.EventFilter, emit func(sandbox.Event) error) error {
	m.fleet.NoteEffect(ctx) // This keeps the request here: every host has the events, and the sandbox's own may stop first.
	if err := m.scopeEvents(ctx, &filter); err != nil {
		return err
	}
	for {
		more := m.store.NewEvents()
		page, err := m.store.AnnouncedEvents(ctx, filter)
		if err != nil {
			return err
		}
		for _, event := range page {
			if err := emit(event); err != nil {
				return err
			}
			filter.AfterSeq = event.Seq
		}
		filter.Newest, filter.Limit = false, 0
		if len(page) > 0 {
			continue
		}
		select {
		case <-more:
		case <-m.fleet.Leaving():
			return errShuttingDown
		case <-m.life.Done():
			return errShuttingDown
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
