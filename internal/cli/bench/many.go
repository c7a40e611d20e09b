package bench

import (
	"errors"
	"fmt"
	"time"

	"torpor/internal/host/disk"
	"torpor/internal/host/memimage"
	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/web/apiv1"
)

// manySleepers uses a server of its own, so that no other case runs beside its sandboxes.
func manySleepers(r *run) {
	defer r.useOwnServer("many")()
	if r.ctx.Err() != nil {
		return
	}
	id := r.withMemory(small)
	type costs struct{ list, wake, start Series }
	var found []costs
	have := 1
	for _, count := range []int{1000, 10000} {
		r.hibernate(id)
		original := r.record(id)
		if !r.ok(r.server.stop()) || !r.ok(r.copySleeper(original, count-have)) {
			return
		}
		have = count
		var starts, lists, wakes samples
		for range r.rounds(3) {
			r.ok(r.server.stop())
			starts.time(func() { r.ok(r.server.start(r.ctx)) })
		}
		r.sleep(10 * time.Second)
		for range r.rounds(200) {
			lists.time(func() { r.ok(apiv1.Check(r.server.api.ListSandboxes(r.ctx, &apiv1.ListSandboxesParams{}))) })
		}
		for range r.rounds(15) {
			r.timeWake(id, warm, &wakes)()
		}
		of := fmt.Sprint(", of ", count)
		found = append(found, costs{r.series("list a page"+of, lists), r.series("wake one"+of, wakes), r.series("start-up"+of, starts)})
	}
	r.ratio(found[1].list, found[0].list, 1.2)
	r.ratio(found[1].wake, found[0].wake, 1.2)
	r.ratio(found[1].start, found[0].start, 10)
	resident, err := r.server.residentBytes()
	r.ok(err)
	r.atMost("the server's memory", mebibytes(resident), 150, "MiB")
}

// copySleeper adds hibernated sandboxes to a stopped server's data, each with a record, an event, a
// disk and a memory image of its own. Creating and hibernating as many would take an hour.
func (r *run) copySleeper(original sandbox.Sandbox, count int) error {
	data := r.server.data
	records, err := store.Open(r.ctx, data.Database())
	if err != nil {
		return err
	}
	defer records.Close()
	disks, err := disk.Open(r.ctx, data)
	if err != nil {
		return err
	}
	r.inBatches(count, func(int) {
		sb := original.Clone()
		sb.ID, sb.CreatedAt, sb.Scratch = sandbox.NewID(sandbox.SandboxPrefix), time.Now(), ""
		sb.Saved.Disk, sb.Saved.Memory, sb.Saved.Copied = sandbox.NewID("d"), sandbox.NewID("m"), true
		created := sandbox.Event{Time: sb.CreatedAt, SandboxID: sb.ID, Team: sb.Team, Type: sandbox.EventCreate, To: sb.State, Cause: sandbox.CauseUser}
		r.ok(errors.Join(
			disks.Clone(original.Saved.Disk, sb.Saved.Disk),
			memimage.Link(data.Memory(original.Saved.Memory), data.Memory(sb.Saved.Memory)),
			records.Apply(r.ctx, store.Commit{Sandbox: &sb, Events: []sandbox.Event{created}}),
		))
	})
	return disks.Close()
}
