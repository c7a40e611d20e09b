package lifecycle

import (
	"context"
	"time"

	"torpor/internal/host/machine"
	"torpor/internal/sandbox"
)

const destroyAttempts = 10

func newGuest(mach *machine.Machine, boots int) *Guest {
	return &Guest{Agent: mach.Agent, Boots: boots, machine: mach, began: time.Now(), done: make(chan struct{}), snapshotAt: time.Now()}
}

// install publishes a guest with its record, and starts watching it.
func (o *owner) install(guest *Guest, sb sandbox.Sandbox) {
	o.publishGuest(guest, sb)
	o.startWatching(guest)
}

// publishGuest shows a guest and its record to callers. The guest holds the owner until it ends.
func (o *owner) publishGuest(guest *Guest, sb sandbox.Sandbox) {
	o.m.hold(o.id)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.guest, o.record, o.lastBusy = guest, sb, time.Now()
	if sb.State == sandbox.Paused {
		o.lastBusy = sb.LastUsedAt
	}
	o.announce()
}

func (o *owner) startWatching(guest *Guest) {
	go o.watch(guest)
	go o.watchForCrash(guest)
}

// endGuest destroys the guest, if there is one, and publishes the record that follows it.
func (o *owner) endGuest(ctx context.Context, next sandbox.Sandbox) {
	guest := o.liveGuest()
	if guest == nil {
		o.publish(next)
		return
	}
	defer o.release()
	sample := o.sample(guest)
	// Streams learn that the guest has gone before their connections break, and then wait for next.
	o.mu.Lock()
	o.guest, o.barred = nil, true
	o.mu.Unlock()
	close(guest.done)
	if o.m.OnFinalSample != nil {
		o.m.OnFinalSample(sample)
	}
	o.m.destroy(context.WithoutCancel(ctx), guest.machine)
	o.publish(next)
}

// destroy goes on trying in the background. Meanwhile the disk store refuses to mount the images again.
func (m *Manager) destroy(ctx context.Context, mach *machine.Machine) {
	attempt := func() error {
		ctx, cancel := context.WithTimeout(ctx, startLimit)
		defer cancel()
		return mach.Destroy(ctx)
	}
	err := attempt()
	if err == nil {
		return
	}
	m.log.Warn("cannot remove a guest yet", "error", err)
	m.background.Go(func() {
		for range destroyAttempts {
			time.Sleep(time.Second)
			if err = attempt(); err == nil {
				return
			}
		}
		m.log.Error("cannot remove a guest: the next start will", "error", err)
	})
}

func (o *owner) sample(guest *Guest) sandbox.Sample {
	usage := guest.machine.Usage()
	o.mu.Lock()
	defer o.mu.Unlock()
	return sandbox.Sample{ID: o.id, Team: o.record.Team, Instance: guest.machine.Placement().Instance, Since: guest.began, CPU: usage.CPU, MemoryBytes: usage.MemoryBytes}
}

// Samples reads the live guests of the wanted sandboxes, and wakes none.
func (m *Manager) Samples(wanted func(id string) bool) []sandbox.Sample {
	var samples []sandbox.Sample
	for _, o := range m.liveOwners() {
		if guest := o.liveGuest(); guest != nil && wanted(o.id) {
			samples = append(samples, o.sample(guest))
		}
		o.release()
	}
	return samples
}

// DiskUsage returns how full a live sandbox's disk is, without waking it.
func (m *Manager) DiskUsage(id string) (used, total int64, live bool) {
	o := m.hold(id)
	defer o.release()
	guest := o.liveGuest()
	if guest == nil {
		return 0, 0, false
	}
	space, err := guest.machine.Root().Space()
	return space.Total - space.Free, space.Total, err == nil
}
