package machine

import (
	"context"
	"errors"
	"maps"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/guest/agentclient"
	"torpor/internal/host/memimage"
	"torpor/internal/sandbox"
)

const (
	startTimeout = 5 * time.Minute
	loadDelay    = 100 * time.Millisecond
	maxLoadDelay = 5 * time.Second
)

// Launch says how to start a guest.
type Launch struct {
	Sandbox sandbox.Sandbox
	// From names the memory to restore. With none, the guest boots from its disk.
	From sandbox.Saved
	// BeforeRun is the last step before the guest can run, and may forbid that.
	BeforeRun func(sandbox.Placement) error
	// Hurried reports whether somebody waits for the start to end, so that a stall should fail it sooner.
	Hurried func() bool
	// Crowded reports whether other guests are starting, which the loading of pages should not hold up.
	Crowded func() bool
}

// DamagedMemory is a failure to start that a boot from disk gets round.
type DamagedMemory struct{ Err error }

func (d *DamagedMemory) Error() string { return d.Err.Error() }

func asDamagedMemory(err error) error {
	if sandbox.KindOf(err) == sandbox.Damaged {
		return &DamagedMemory{err}
	}
	return err
}

// Launch starts a guest, in the machine that takeBlank gives if it gives one. After an error,
// nothing of the guest remains.
func (h *Host) Launch(ctx context.Context, l Launch, takeBlank func(*memimage.Image) *Machine) (_ *Machine, err error) {
	var image *memimage.Image
	if l.From.Memory != "" {
		if image, err = memimage.Open(ctx, h.Data.Memory(l.From.Memory), &h.sound); err != nil {
			return nil, asDamagedMemory(err)
		}
		// The sandbox may have been resized since the image was saved.
		image.Launch.CPUs, image.Launch.MemoryBytes = l.Sandbox.Resources.CPUs, l.Sandbox.Resources.MemoryBytes
	}
	m, err := h.prepare(ctx, l.Sandbox, image, takeBlank(image))
	if err != nil {
		return nil, err
	}
	if image != nil {
		err = asDamagedMemory(image.CheckPages())
	}
	if err == nil {
		err = l.BeforeRun(m.Placement())
	}
	if err == nil {
		limited, cancel := context.WithTimeout(ctx, startTimeout)
		defer cancel()
		config := h.configOf(l.Sandbox)
		config.Restored, config.Forked = image != nil, image != nil && l.From.Copied
		err = m.start(limited, image, config, l.Hurried)
	}
	if err != nil {
		return nil, errors.Join(m.withDamage(err), m.Destroy(ctx))
	}
	_ = fault.Point("start.configured")
	if image != nil {
		m.finishRestore(l)
	}
	return m, nil
}

// finishRestore starts what follows a restore. A copy shares its image with other guests, so it leaves on
// disk the pages that it does not touch, and makes no compacted packs of its own.
func (m *Machine) finishRestore(l Launch) {
	if m.image.Launch.PacksPages() {
		m.keepAsBase(m.image.Dir)
		if l.From.Copied {
			// If the call fails, the guest loads all of its pages after a while.
			go func() { _ = m.container.LoadOnDemand(context.Background()) }()
			return
		}
		m.tidyBase()
	}
	m.countLoadingAsOverhead()
	go m.loadRest(l.Crowded)
}

// loadRest has a restored guest load its untouched pages, once that no longer competes with its
// first command or with other guests' starts.
func (m *Machine) loadRest(crowded func() bool) {
	for waited := time.Duration(0); waited == 0 || (crowded() && waited < maxLoadDelay); waited += loadDelay {
		time.Sleep(loadDelay)
	}
	_ = m.container.LoadPages(context.Background()) // The guest loads them by itself after a while.
}

// Reconfigure gives a guest that is not frozen the variables and authorities that sb has now.
func (m *Machine) Reconfigure(ctx context.Context, sb sandbox.Sandbox) error {
	return m.agent.Configure(ctx, m.host.configOf(sb))
}

func (h *Host) configOf(sb sandbox.Sandbox) agentclient.Config {
	env := map[string]string{}
	maps.Copy(env, sb.Image.Env)
	opened, _ := h.Keys.OpenAll(sb.Env) // The lifecycle reports those that are missing.
	maps.Copy(env, opened)
	for _, grant := range sb.Egress.Secrets {
		env[grant.Variable] = grant.Placeholder()
	}
	return agentclient.Config{
		SandboxID: sb.ID, TemplateID: sb.Image.TemplateID, Env: env, User: sb.Image.User, Workdir: sb.Image.Workdir,
		Resources: sb.Resources, Mounts: sb.Mounts, Rebooted: sb.Boots > 1, Authorities: h.Network.Authorities(sb.Egress),
	}
}
