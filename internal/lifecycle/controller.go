package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// transitionTimeout ends a transition that hangs. It is far above what saving any guest takes.
const transitionTimeout = 30 * time.Minute

// controller runs one sandbox's transitions. Only the holder of its turn changes record or guest.
type controller struct {
	m  *Manager
	id string

	// registry.mu guards these.
	refs     int
	starting bool

	loadOnce sync.Once
	loadErr  error
	// deletes counts the deletes that wait for the turn.
	deletes atomic.Int32
	// archiving means that the archive has the turn.
	archiving atomic.Bool
	// guardingDisk means that the disk guard is pausing or resuming the sandbox.
	guardingDisk atomic.Bool

	// turn holds a token while a transition runs. It guards the next two.
	turn chan struct{}
	// stall is the last wake that made no progress.
	stall stall
	// savesInTurn counts this turn's share of Manager.saves.
	savesInTurn int64

	// storing is held through each write of the record, so that the backlog cannot overwrite a later one.
	storing sync.Mutex

	// mu guards the rest.
	mu     sync.Mutex
	record sandbox.Sandbox
	guest  *Guest
	// backlog holds, oldest first, the changes by which record is ahead of the store.
	backlog []unstored
	// changed is closed and replaced whenever record or guest changes, or a drain may have ended.
	changed chan struct{}
	pins    int
	// barred sends new requests to wait for the turn, although the record still says running.
	barred  bool
	waiters map[*BusyFunc]bool
	// lastBusy is what idleness counts from. lastActive leaves out waiting and keep-awake, which
	// change nothing in the guest. lastRequest is when a client last asked for the sandbox, or waited on it.
	lastBusy, lastActive, lastRequest time.Time
	// requests counts the requests that wait for the turn, and yield tells its holder of one.
	requests int
	yield    context.CancelCauseFunc
	launch   launchFence
}

// turn says on what terms a transition takes the turn. The zero value suits a user's request.
type turn struct {
	// atShutdown lets the transition start after Shutdown has begun. It then claims no sandbox.
	atShutdown bool
	// unchecked leaves out the checks that bring the record up to date. It is for a sandbox that has no
	// record yet, or one that the transition itself must put right.
	unchecked bool
	claim     ClaimMode
}

// do waits for the turn under ctx, and then runs transition to its end whatever becomes of ctx.
func (c *controller) do(ctx context.Context, t turn, transition func(context.Context) error) error {
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer c.passTurn()
	if c.m.life.Err() != nil && !t.atShutdown {
		return errShuttingDown
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), transitionTimeout)
	defer cancel()
	if !t.unchecked {
		if err := c.catchUp(ctx, t); err != nil {
			return err
		}
	}
	return transition(ctx)
}

// catchUp makes sure that the sandbox exists, is this host's, and has not crashed unnoticed.
func (c *controller) catchUp(ctx context.Context, t turn) error {
	sb, exists, guest := c.published()
	if !exists {
		return notFound(c.id)
	}
	if err := c.m.fleet.CheckLease(); err != nil {
		return err
	}
	if !ownedHere(c.m.fleet, sb.Owner) {
		if t.atShutdown {
			return sandbox.ErrMoved
		}
		claimed, err := c.m.fleet.Claim(ctx, sb, t.claim)
		if err != nil {
			return err
		}
		sb = claimed
		c.publish(sb)
	}
	switch placed := sb.Host.Instance != ""; {
	case placed && guest == nil:
		return c.loseMemory(ctx, "the sandbox's kernel ended while its record could not be stored")
	case placed && guest.machine.Dying():
		return c.loseMemory(ctx, c.explain(guest.machine.Death()))
	}
	return nil
}

func (c *controller) passTurn() {
	c.unbar()
	saves := c.savesInTurn
	c.savesInTurn = 0
	<-c.turn
	c.m.saves.ended.Add(saves)
}

var errYielded = errors.New("a request arrived")

// yielding returns a context that ends as soon as a request waits for the turn.
func (c *controller) yielding(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.yield = cancel
	if c.requests > 0 {
		cancel(errYielded)
	}
	return ctx, func() { cancel(nil) }
}

// load reads the record when the controller is first used, and refreshes it at later uses. It is
// read after the controller exists, so that no earlier controller can change it in between.
func (c *controller) load(ctx context.Context) error {
	first := false
	c.loadOnce.Do(func() {
		var sb sandbox.Sandbox
		sb, _, c.loadErr = c.m.store.Sandbox(context.WithoutCancel(ctx), "", c.id)
		c.publish(sb)
		first = true
	})
	if first {
		return c.loadErr
	}
	return c.refresh(ctx)
}

// refresh learns what other hosts have done to a sandbox that has no guest here.
func (c *controller) refresh(ctx context.Context) error {
	if c.liveGuest() != nil {
		return nil
	}
	sb, found, err := c.m.store.Sandbox(ctx, "", c.id)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.record.Owner.Fence
	switch {
	case c.guest != nil:
	case !found && c.existsLocked():
		c.record.State = sandbox.Deleted
		c.announce()
	// While this host owns the sandbox, the published record is at least as new as the stored one,
	// unless the first read of it failed.
	case found && (c.record.ID == "" || sb.Owner.Fence > known || (sb.Owner.Fence == known && !ownedHere(c.m.fleet, sb.Owner))):
		c.record = sb
		c.announce()
	}
	return nil
}

func (c *controller) existsLocked() bool {
	return c.record.ID != "" && c.record.State != sandbox.Deleted
}

// published returns the record and the guest as callers see them. The record must not be changed.
func (c *controller) published() (sb sandbox.Sandbox, exists bool, guest *Guest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.record, c.existsLocked(), c.guest
}

// current returns a copy of the record, with the use that has not been stored yet.
func (c *controller) current() sandbox.Sandbox {
	c.mu.Lock()
	defer c.mu.Unlock()
	sb := c.record.Clone()
	if c.lastBusy.After(sb.LastUsedAt) && sb.State != sandbox.Expired {
		sb.MarkUsed(c.lastBusy)
	}
	if !sb.Timeout.EndAt.IsZero() && sb.State.Live() {
		sb.WorkUntil = sandbox.Latest(sb.WorkUntil, sandbox.Latest(c.lastRequest, sb.StartedAt).Add(c.m.opts.TimeoutGrace))
	}
	return sb
}

func (c *controller) liveGuest() *Guest {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.guest
}

// publish shows a record to callers.
func (c *controller) publish(sb sandbox.Sandbox) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.record = sb
	c.announce()
}

// announce needs mu.
func (c *controller) announce() {
	close(c.changed)
	c.changed = make(chan struct{})
}

// commit stores the next record together with the rest of a commit, and then publishes it. step
// names the fault points on either side.
func (c *controller) commit(ctx context.Context, step string, next sandbox.Sandbox, rest store.Commit) error {
	err := c.persist(ctx, step, next, rest)
	if err == nil {
		c.publish(next)
	}
	return err
}

// prepare is commit for a step that only readies files. The request may still be sent to another host afterwards.
func (c *controller) prepare(ctx context.Context, step string, next sandbox.Sandbox, rest store.Commit) error {
	err := c.write(ctx, step, next, rest)
	if err == nil {
		c.publish(next)
	}
	return err
}

// persist is commit for a caller that publishes the record itself.
func (c *controller) persist(ctx context.Context, step string, next sandbox.Sandbox, rest store.Commit) error {
	err := c.write(ctx, step, next, rest)
	if err == nil {
		c.m.fleet.NoteEffect(ctx)
	}
	return err
}

// write is the one place where a sandbox's stored state changes, but for its backlog.
func (c *controller) write(ctx context.Context, step string, next sandbox.Sandbox, commit store.Commit) error {
	from := c.current().State
	if from != "" {
		commit.Fenced = &next
	}
	if from != next.State && !from.CanBecome(next.State) {
		return fmt.Errorf("sandbox %s cannot go from %s to %s", c.id, from, next.State)
	}
	if next.State == sandbox.Deleted {
		commit.DeleteSandbox = c.id
	} else {
		commit.Sandbox = &next
	}
	return c.storeWithBacklog(ctx, step, &commit)
}

func apply(ctx context.Context, records *store.Store, step string, commit store.Commit) error {
	return fault.Commit(step, func() error { return records.Apply(context.WithoutCancel(ctx), commit) })
}
