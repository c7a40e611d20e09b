package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

func withDetail(event sandbox.Event, detail string) sandbox.Event {
	event.Detail = detail
	return event
}

func events(all ...sandbox.Event) store.Commit { return store.Commit{Events: all} }

// fail records that a transition failed and left the state as it was, and returns its error.
func (c *controller) fail(ctx context.Context, kind sandbox.EventType, cause sandbox.Cause, start time.Time, failure error) error {
	if c.m.fleet.IsTransient(failure) {
		return failure
	}
	told := sandbox.Report(c.m.log.With("sandbox", c.id, "transition", kind), "transition failed", failure)
	sb := c.current()
	sb.Problem = fmt.Sprintf("%s failed: %s", kind, told.Message)
	event := sandbox.NewEvent(ctx, kind, sb, sb, cause, start)
	event.Error = told.Message
	if err := c.commit(ctx, "failure", sb, events(event)); err != nil {
		c.publish(sb)
	}
	return sandbox.Errorf(told.Kind, "sandbox %s: %s", c.id, sb.Problem)
}

// reportLocked returns an event if a guest has started without some of its variables.
func (c *controller) reportLocked(ctx context.Context, sb sandbox.Sandbox) []sandbox.Event {
	_, locked := c.m.opts.Keys.OpenAll(sb.Env)
	if len(locked) == 0 {
		return nil
	}
	slices.Sort(locked)
	event := withDetail(sandbox.NewEvent(ctx, sandbox.EventUpdate, sb, sb, sb.Cause, time.Now()), "variables")
	event.Error = fmt.Sprintf("new commands lack %.500s, since the server lacks the key that they were encrypted with: "+
		"set them again with `torpor update --env`, or have the operator supply that key", strings.Join(locked, ", "))
	return []sandbox.Event{event}
}

// explain returns the words in which an event may tell of err.
func (c *controller) explain(err error) string {
	return sandbox.Explain(c.m.log.With("sandbox", c.id), "a sandbox met a fault", err).Message
}

// logFailure reports the error of work that no caller waits for, unless a shutdown, a delete or a move explains it.
func (c *controller) logFailure(work string, err error) {
	m := c.m
	if err != nil && m.life.Err() == nil && sandbox.KindOf(err) != sandbox.NotFound && m.fleet.CheckLease() == nil && !m.fleet.IsTransient(err) {
		m.log.Warn("cannot "+work, "sandbox", c.id, "error", err)
	}
}
