package bench

import (
	"context"
	"fmt"
	"os"
	"strings"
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

// snapshot takes one that is kept until the end of the case.
func (r *run) snapshot(id string) {
	if r.ctx.Err() != nil {
		return
	}
	made, err := apiv1.Decode[apiv1.Snapshot](r.server.api.CreateSnapshot(r.ctx, id, apiv1.SnapshotRequest{}))
	if r.ok(err) {
		r.snapshots = append(r.snapshots, made.ID)
	}
}

// forkAndRun returns ten forks, once each has run a command.
func (r *run) forkAndRun(id string) (children []string) {
	made, err := apiv1.Decode[apiv1.ForkResult](r.server.api.ForkSandbox(context.Background(), id, apiv1.ForkRequest{Count: 10}))
	if r.ok(err) && len(made.Errors) > 0 {
		r.stop(made.Errors[0].Err())
	}
	for _, child := range made.Sandboxes {
		r.own(child.ID)
		children = append(children, child.ID)
	}
	together(len(children), func(i int) { r.command(children[i]) })
	return children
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
	sb, err := r.server.record(r.ctx, id)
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

// written returns the bytes that the server, the commands that it has run, and a live sandbox have written to disks.
func (r *run) written(id string) (total int64) {
	group, err := cgroup.Adopt(r.record(id).Host.Cgroup)
	if !r.ok(err) {
		return 0
	}
	pids, err := group.PIDs()
	r.ok(err)
	for _, pid := range append(pids, r.server.cmd.Process.Pid) {
		counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid))
		_, rest, _ := strings.Cut(string(counters), "\nwrite_bytes:")
		var bytes int64
		if r.ok(err) {
			_, err = fmt.Sscan(rest, &bytes)
		}
		r.ok(err)
		total += bytes
	}
	return total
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
		for _, id := range r.snapshots {
			r.ok(apiv1.Check(r.server.api.DeleteSnapshot(context.Background(), id)))
		}
	}
	r.made, r.snapshots = nil, nil
	r.ok(r.stock.endGuests())
	r.sleep(settling)
}
