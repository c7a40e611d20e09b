package lifecycle

import (
	"context"
	"time"

	"torpor/internal/guest/agentclient"
	"torpor/internal/sandbox"
)

// Guest is one life of a sandbox on the host, from a boot or restore until it hibernates or ends.
type Guest struct {
	Agent *agentclient.Client
	// Boots is the record's. Where it differs between two guests, they share no process.
	Boots int

	// machine is nil for a guest of another host.
	machine Machine
	began   time.Time
	done    chan struct{}
	// pauseHookRan means that --on-pause has run and --on-resume has not. The turn guards it.
	pauseHookRan bool
	// snapshotAt is when the guest began, or was last saved as a periodic snapshot. The turn guards it.
	snapshotAt time.Time
}

func newGuest(mach Machine, boots int) *Guest {
	return &Guest{Agent: mach.Agent(), Boots: boots, machine: mach, began: time.Now(), done: make(chan struct{}), snapshotAt: time.Now()}
}

// RemoteGuest stands for a guest of another host. done is closed when it can no longer be reached.
func RemoteGuest(client *agentclient.Client, boots int, done chan struct{}) *Guest {
	return &Guest{Agent: client, Boots: boots, done: done}
}

// Done is closed when this guest ends.
func (g *Guest) Done() <-chan struct{} { return g.done }

// OOMKills counts the guest's processes that the host has killed for memory.
func (g *Guest) OOMKills() int {
	if g.machine == nil {
		return 0
	}
	return g.machine.Usage().OOMKills
}

// install publishes a guest with its record, and starts watching it.
func (c *controller) install(guest *Guest, sb sandbox.Sandbox) {
	c.publishGuest(guest, sb)
	c.startWatching(guest)
}

// publishGuest shows a guest and its record to callers. The guest keeps a reference to the controller until it ends.
func (c *controller) publishGuest(guest *Guest, sb sandbox.Sandbox) {
	c.m.controllers.ref(c.id)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.guest, c.record, c.lastBusy = guest, sb, time.Now()
	if sb.State == sandbox.Paused {
		c.lastBusy = sb.LastUsedAt
	}
	c.announce()
}

func (c *controller) startWatching(guest *Guest) {
	go c.watch(guest)
	go c.watchForCrash(guest)
}

// endGuest destroys the guest, if there is one, and publishes the record that follows it.
func (c *controller) endGuest(ctx context.Context, next sandbox.Sandbox) {
	guest := c.liveGuest()
	if guest == nil {
		c.publish(next)
		return
	}
	defer c.unref()
	sample := c.sample(guest)
	// Streams learn that the guest has gone before their connections break, and then wait for next.
	c.mu.Lock()
	c.guest, c.barred = nil, true
	c.mu.Unlock()
	close(guest.done)
	c.m.opts.FinalSample(sample)
	guest.machine.Remove(ctx)
	c.publish(next)
}

func (c *controller) sample(guest *Guest) sandbox.Sample {
	usage := guest.machine.Usage()
	c.mu.Lock()
	defer c.mu.Unlock()
	return sandbox.Sample{
		ID: c.id, Team: c.record.Team, Instance: guest.machine.Placement().Instance, Since: guest.began,
		CPU: usage.CPU, MemoryBytes: usage.MemoryBytes, Paused: c.record.State == sandbox.Paused,
	}
}

// Samples reads the live guests of the wanted sandboxes, and wakes none.
func (m *Manager) Samples(wanted func(id string) bool) []sandbox.Sample {
	var samples []sandbox.Sample
	for _, c := range m.controllers.live() {
		if guest := c.liveGuest(); guest != nil && wanted(c.id) {
			samples = append(samples, c.sample(guest))
		}
		c.unref()
	}
	return samples
}
