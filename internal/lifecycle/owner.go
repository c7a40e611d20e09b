package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/base/wait"
	"torpor/internal/cluster/detour"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// owner runs one sandbox's transitions. Only the holder of its turn changes record or guest.
type owner struct {
	m  *Manager
	id string
	// holders and starting are guarded by Manager.mu.
	holders  int
	starting bool

	load    sync.Once
	loadErr error
	turn    chan struct{}
	// afterTurn, if a transition sets it, runs in the background before the turn is passed on.
	afterTurn func()
	// deferred are events that go before those of the next commit. While there are any, the
	// published record may be ahead of the stored one.
	deferred []sandbox.Event
	// stall is the last wake that made no progress.
	stall stall
	// deletes counts the deletes that wait for the turn.
	deletes atomic.Int32

	mu     sync.Mutex
	record sandbox.Sandbox
	guest  *Guest
	// changed is closed and replaced whenever record or guest changes, or a drain may have ended.
	changed chan struct{}
	leases  int
	// barred sends new requests to wait for the turn, although the record still says running.
	barred     bool
	attendants map[*attendant]bool
	// lastBusy is what idleness counts from. lastActive leaves out waiting and keep-awake, which
	// change nothing in the guest.
	lastBusy, lastActive time.Time
	// lastRequest is when a client last asked for the sandbox, or waited on it.
	lastRequest time.Time
	// requests counts the requests that wait for the turn, and yield tells its holder of one.
	requests int
	yield    context.CancelCauseFunc
	// launchGroup is the cgroup of the last start, which was under launchFence. None may begin under
	// lostFence, which another worker has passed.
	launchGroup            string
	launchFence, lostFence int64
}

var errYielded = errors.New("a request arrived")

// do waits for the turn under ctx, and then runs transition to its end whatever becomes of ctx.
func (o *owner) do(ctx context.Context, transition func(context.Context) error) error {
	select {
	case o.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer o.passTurn()
	if o.m.life.Err() != nil && ctx.Value(shutdownKey{}) == nil {
		return errShuttingDown
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), transitionLimit)
	defer cancel()
	o.mu.Lock()
	exists := o.exists()
	o.mu.Unlock()
	if !exists {
		return notFound(o.id)
	}
	if err := o.m.Cluster.CheckLease(); err != nil {
		return err
	}
	if err := o.claim(ctx); err != nil {
		return err
	}
	if err := o.noticeCrash(ctx); err != nil {
		return err
	}
	return transition(ctx)
}

func (o *owner) passTurn() {
	o.mu.Lock()
	o.barred = false
	o.mu.Unlock()
	after := o.afterTurn
	if o.afterTurn = nil; after == nil {
		<-o.turn
		return
	}
	o.m.hold(o.id)
	go func() {
		defer o.release()
		after()
		<-o.turn
	}()
}

// yielding returns a context that ends as soon as a request waits for the turn.
func (o *owner) yielding(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.yield = cancel; o.requests > 0 {
		cancel(errYielded)
	}
	return ctx, func() { cancel(nil) }
}

// exists needs mu.
func (o *owner) exists() bool { return o.record.ID != "" && o.record.State != sandbox.Deleted }

// current returns a copy of the record, with the use that has not been stored yet.
func (o *owner) current() sandbox.Sandbox {
	o.mu.Lock()
	defer o.mu.Unlock()
	sb := o.record.Clone()
	if o.lastBusy.After(sb.LastUsedAt) && sb.State != sandbox.Expired {
		sb.MarkUsed(o.lastBusy)
	}
	if !sb.Timeout.EndAt.IsZero() && sb.State.Live() {
		sb.WorkUntil = sandbox.Latest(sb.WorkUntil, sandbox.Latest(o.lastRequest, sb.StartedAt).Add(o.m.opts.TimeoutGrace))
	}
	return sb
}

func (o *owner) liveGuest() *Guest {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.guest
}

// publish shows a record to callers.
func (o *owner) publish(sb sandbox.Sandbox) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.record = sb
	o.announce()
}

// announce needs mu.
func (o *owner) announce() {
	close(o.changed)
	o.changed = make(chan struct{})
}

// commit stores the next record together with the rest of c, and then publishes it. step names the
// fault points on either side.
func (o *owner) commit(ctx context.Context, step string, next sandbox.Sandbox, c store.Commit) error {
	if err := o.persist(ctx, step, next, c); err != nil {
		return err
	}
	o.publish(next)
	return nil
}

// persist is the one place where a sandbox's stored state changes.
func (o *owner) persist(ctx context.Context, step string, next sandbox.Sandbox, c store.Commit) error {
	from := o.current().State
	if from != "" {
		c.Held = &next
	}
	if from != next.State && !from.CanBecome(next.State) {
		return fmt.Errorf("sandbox %s cannot go from %s to %s", o.id, from, next.State)
	}
	if c.Sandbox = &next; next.State == sandbox.Deleted {
		c.Sandbox, c.DeleteSandbox = nil, o.id
	}
	c.Events = slices.Concat(o.deferred, c.Events)
	if err := o.m.apply(ctx, step, c); err != nil {
		return err
	}
	o.deferred = nil
	// After any step but these, the request has had an effect that another worker would repeat.
	if step != "fetch" && step != "scratch" {
		detour.Of(ctx).Settle()
	}
	return nil
}

// storeLater stores events, and the record as it is published, in a later turn. It tries until it or
// another commit has done so, or the sandbox has left this server.
func (o *owner) storeLater(ctx context.Context, unstored ...sandbox.Event) {
	o.deferred = append(o.deferred, unstored...)
	ctx = context.WithoutCancel(ctx)
	o.m.hold(o.id)
	o.m.background.Go(func() {
		defer o.release()
		for gap := minSampleGap; ; gap = min(2*gap, minRetryGap) {
			err := o.m.doEvenAtShutdown(ctx, o.id, func(ctx context.Context, o *owner) error {
				if len(o.deferred) == 0 {
					return nil
				}
				return o.persist(ctx, "retry", o.current(), store.Commit{})
			})
			if err == nil || errors.Is(err, sandbox.ErrMoved) || sandbox.KindOf(err) == sandbox.NotFound {
				return
			}
			o.logFailure("store a change of state", err)
			if !wait.For(o.m.life, gap) {
				return
			}
		}
	})
}

func (m *Manager) apply(ctx context.Context, step string, c store.Commit) error {
	return withFaultPoints(step, func() error { return m.store.Apply(context.WithoutCancel(ctx), c) })
}

func withFaultPoints(step string, commit func() error) error {
	if err := fault.Point(step + ".commit"); err != nil {
		return err
	}
	if err := commit(); err != nil {
		return err
	}
	_ = fault.Point(step + ".committed") // nothing can fail here, but the server can die
	return nil
}

// newEvent describes a change from one record to the next that began at start.
func newEvent(ctx context.Context, kind sandbox.EventType, from, to sandbox.Sandbox, cause sandbox.Cause, start time.Time) sandbox.Event {
	now := time.Now()
	return sandbox.Event{
		Time: now, SandboxID: to.ID, Team: to.Team, Type: kind, From: from.State, To: to.State,
		Cause: cause, Duration: now.Sub(start), Key: sandbox.ActorOf(ctx).KeyID,
	}
}

func withDetail(event sandbox.Event, detail string) sandbox.Event {
	event.Detail = detail
	return event
}

func events(all ...sandbox.Event) store.Commit { return store.Commit{Events: all} }

// fail records that a transition failed and left the state as it was, and returns its error.
func (o *owner) fail(ctx context.Context, kind sandbox.EventType, cause sandbox.Cause, start time.Time, failure error) error {
	if isTransient(failure) {
		return failure
	}
	told := sandbox.Report(o.m.log.With("sandbox", o.id, "transition", kind), "transition failed", failure)
	sb := o.current()
	sb.Problem = fmt.Sprintf("%s failed: %s", kind, told.Message)
	event := newEvent(ctx, kind, sb, sb, cause, start)
	event.Error = told.Message
	if err := o.commit(ctx, "failure", sb, events(event)); err != nil {
		o.publish(sb)
	}
	return sandbox.Errorf(told.Kind, "sandbox %s: %s", o.id, sb.Problem)
}

// explain returns the words in which an event may tell of err.
func (m *Manager) explain(id string, err error) string {
	return sandbox.Explain(m.log.With("sandbox", id), "a sandbox met a fault", err).Message
}

// expect records files before they are made, so that a crash leaves none that nothing knows of.
func (m *Manager) expect(ctx context.Context, files []store.File) error {
	return m.apply(ctx, "files", store.Commit{Leftovers: files})
}

// discard removes files that the store lists as leftovers. The next start tries any that remain.
func (m *Manager) discard(ctx context.Context, files []store.File) {
	var removed []store.File
	for _, file := range files {
		var err error
		if file.Kind == store.DiskFile {
			err = m.host.Disks.Remove(file.Name)
		} else if file.Name != "" {
			err = os.RemoveAll(m.host.Data.Memory(file.Name))
		}
		if err != nil {
			m.log.Warn("cannot remove a leftover file", "kind", file.Kind, "name", file.Name, "error", err)
			continue
		}
		removed = append(removed, file)
	}
	if len(removed) == 0 {
		return
	}
	if err := m.store.ForgetLeftovers(context.WithoutCancel(ctx), removed); err != nil {
		m.log.Warn("cannot forget leftover files", "error", err)
	}
}

func (m *Manager) discardLater(ctx context.Context, files []store.File) {
	m.background.Go(func() { m.discard(ctx, files) })
}

func memoryFile(name string) []store.File { return store.Files(sandbox.Saved{Memory: name}) }

func newDiskName() string   { return sandbox.NewID("d") }
func newMemoryName() string { return sandbox.NewID("m") }
