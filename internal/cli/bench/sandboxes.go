package bench

import (
	"context"
	"fmt"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/host/cgroup"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

const (
	small = 64 * units.MiB
	large = units.GiB
	// settling lets what follows a request, such as a sync or a clean-up, end before the next is timed.
	settling = 300 * time.Millisecond
	// gap does the same between trivial commands. An agent's gaps are seconds long.
	gap = 50 * time.Millisecond
)

var alwaysAwake = apiv1.Policy{AutoPause: "never", HibernateAfter: "never"}

// allocateLine starts a process that holds so many random bytes, and returns once it does.
func allocateLine(bytes int64) string {
	return fmt.Sprintf(`python3 -c '
import os, signal
held = [os.urandom(1 << 20) for _ in range(%d)]
print(flush=True)
signal.pause()' 2>&1 | { read -r line && [ -z "$line" ] && touch /dev/shm/held; } &
for try in $(seq 3000); do [ -e /dev/shm/held ] && exit; sleep 0.05; done; exit 1`, bytes>>20)
}

func (r *run) create(policy apiv1.Policy) string { return r.createSized(policy, apiv1.Resources{}) }

func (r *run) createSized(policy apiv1.Policy, size apiv1.Resources) string {
	if r.ctx.Err() != nil {
		return ""
	}
	// The request is not under r.ctx, since a create that was cut short would go on, and its sandbox would never
	// be deleted.
	made, err := apiv1.Decode[apiv1.Sandbox](r.server.api.CreateSandbox(context.Background(), apiv1.SandboxRequest{Policy: policy, Resources: size}))
	r.ok(err)
	if err == nil {
		r.own(made.ID)
	}
	return made.ID
}

func (r *run) own(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.made = append(r.made, id)
}

// withMemory returns a sandbox that stays awake with so much memory in use.
func (r *run) withMemory(bytes int64) string {
	id := r.create(alwaysAwake)
	r.exec(id, allocateLine(bytes))
	return id
}

// crowd returns sandboxes that have each run a command.
func (r *run) crowd(count int) []string {
	ids := make([]string, count)
	r.inBatches(count, func(i int) {
		ids[i] = r.create(alwaysAwake)
		r.command(ids[i])
	})
	return ids
}

func (r *run) exec(id, line string) (stdout string) {
	result, err := apiv1.Decode[apiv1.ExecResult](r.server.api.Exec(r.ctx, id, apiv1.CommandRequest{Line: line}))
	if r.ok(err) && result.Exit.Code != 0 {
		r.stop(fmt.Errorf("a command exited with %d: %.300s", result.Exit.Code, result.Stderr))
	}
	return result.Stdout
}

// command runs the trivial command whose time every case measures.
func (r *run) command(id string) { r.exec(id, "true") }

func (r *run) pause(id string) { r.ok(apiv1.Check(r.server.api.PauseSandbox(r.ctx, id))) }

func (r *run) hibernate(id string) {
	r.ok(apiv1.Check(r.server.api.HibernateSandbox(r.ctx, id, apiv1.HibernateRequest{})))
}

func (r *run) setPolicy(id string, policy apiv1.Policy) {
	r.ok(apiv1.Check(r.server.api.UpdateSandbox(r.ctx, id, apiv1.SandboxChange{Policy: policy})))
}

func (r *run) remove(id string) {
	if err := apiv1.Check(r.server.api.DeleteSandbox(context.Background(), id)); sandbox.KindOf(err) != sandbox.NotFound {
		r.ok(err)
	}
}

func (r *run) record(id string) sandbox.Sandbox {
	if r.ctx.Err() != nil {
		return sandbox.Sandbox{}
	}
	sb, _, err := r.server.records.Sandbox(r.ctx, "", id)
	r.ok(err)
	return sb
}

// usage returns the CPU that the server and some live sandboxes have used, and the memory of those.
func (r *run) usage(ids []string) (cpu time.Duration, memory int64) {
	cpu, err := r.server.cpu()
	for _, id := range ids {
		var group *cgroup.Group
		var used cgroup.Usage
		if r.ok(err) {
			group, err = cgroup.Adopt(r.record(id).Host.Cgroup)
		}
		if r.ok(err) {
			used, err = group.Usage()
		}
		cpu, memory = cpu+used.CPU, memory+used.MemoryBytes
	}
	r.ok(err)
	return cpu, memory
}

func (r *run) waitState(id string, state sandbox.State) {
	r.until("a sandbox is "+string(state), 20*time.Millisecond, func() bool { return r.record(id).State == state })
}

func (r *run) events(id string) []apiv1.Event {
	list, err := apiv1.Decode[apiv1.EventList](r.server.api.ListEvents(r.ctx, &apiv1.ListEventsParams{Sandbox: id}))
	r.ok(err)
	return list.Events
}

// clear removes what a case made. A sandbox that lost its memory on the way fails the case, since
// it was then timed booting, not waking.
func (r *run) clear() {
	for _, id := range r.made {
		if sb, err := apiv1.Decode[apiv1.Sandbox](r.server.api.GetSandbox(r.ctx, id)); err == nil && !sb.MemoryLostAt.IsZero() {
			r.stop(fmt.Errorf("sandbox %s lost its memory", id))
		}
	}
	if r.server.cmd != nil {
		together(len(r.made), func(i int) { r.remove(r.made[i]) })
	}
	r.made = nil
	r.ok(r.stock.endGuests())
	r.sleep(settling)
}
