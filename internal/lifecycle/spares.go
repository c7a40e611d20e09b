package lifecycle

import (
	"context"
	"errors"
	"slices"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/base/wait"
	"torpor/internal/host/machine"
	"torpor/internal/host/memimage"
	"torpor/internal/sandbox"
)

// keepPool fills the pool while the host has room and nothing else is starting, until Shutdown.
func (m *Manager) keepPool() {
	ctx := context.WithoutCancel(m.life)
	drain := func(matches func(shape, *demand) bool) {
		for _, s := range m.pool.forget(matches) {
			m.dropSpare(ctx, s)
		}
	}
	defer drain(func(shape, *demand) bool { return true })
	for m.life.Err() == nil {
		// The pool gives way well before any sandbox has to.
		available, spare := m.memory.measure()
		short := available-m.memory.wanted.Load() < spare*3/2 || m.checkRoomToCreate() != nil || m.Cluster.Draining()
		drain(func(_ shape, d *demand) bool { return short || time.Since(d.askedAt) > poolMemory })
		key, wanted, active := m.pool.lacking(m.opts.PoolSize)
		switch {
		case !active:
			select {
			case <-m.pool.asked:
			case <-m.life.Done():
			}
		case wanted == nil || len(m.starts) > 0 || available < 2*spare || m.Cluster.CheckLease() != nil || fault.Point("pool.fill") != nil:
			wait.For(m.life, refillGap)
		default:
			if s, err := m.makeSpare(ctx, key, wanted); err == nil {
				m.pool.add(key, s)
			} else {
				m.log.Warn("cannot start a guest ahead", "template", wanted.template, "error", err)
				drain(func(other shape, _ *demand) bool { return other == key })
			}
		}
	}
}

func (m *Manager) makeSpare(ctx context.Context, key shape, wanted *demand) (_ *spare, err error) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	if key.layers == "" {
		blank, err := m.host.NewBlank(ctx, m.opts.Build, key.size)
		return &spare{machine: blank, unpin: func() {}}, err
	}
	origin, unpin, err := m.Templates.Resolve(m.life, wanted.team, wanted.template)
	if err != nil {
		return nil, err
	}
	s := &spare{disk: newDiskName(), scratch: newDiskName(), unpin: unpin}
	defer func() {
		if err != nil {
			m.dropSpare(ctx, s)
		}
	}()
	sb := sandbox.Sandbox{
		ID: spareID, Image: sandbox.Image{Layers: origin.Image.Layers, User: origin.Image.User}, Resources: key.size,
		Egress: sandbox.Egress{NoInternet: true}, Saved: sandbox.Saved{Disk: s.disk}, Scratch: s.scratch, Build: m.opts.Build,
	}
	if shapeOf(sb) != key {
		return nil, errors.New("the template was rebuilt")
	}
	if err := m.expect(ctx, s.files()); err != nil {
		return nil, err
	}
	if err := m.makeFiles(ctx, source{}, sb.Saved, sb); err != nil {
		return nil, err
	}
	if s.machine, err = m.launch(ctx, sb, sb.Saved, m.whileHeld); err != nil {
		return nil, err
	}
	return s, s.machine.Park(ctx)
}

func (m *Manager) dropSpare(ctx context.Context, s *spare) {
	ctx = context.WithoutCancel(ctx)
	if s.machine != nil {
		m.destroy(ctx, s.machine)
	}
	m.discard(ctx, s.files())
	s.unpin()
}

// takeSpare returns a running guest that is now sb's, or nil if sb has to start its own.
func (m *Manager) takeSpare(ctx context.Context, sb sandbox.Sandbox, from source) *spare {
	if !fitsPool(sb, from) {
		return nil
	}
	s := m.pool.take(shapeOf(sb))
	if s == nil {
		return nil
	}
	if err := s.machine.Assign(ctx, sb.Egress, configOf(sb)); err != nil {
		m.log.Warn("cannot use a guest from the pool", "error", err)
		m.dropSpare(ctx, s)
		return nil
	}
	return s
}

// takeBlank returns nil if no blank machine is ready for sb.
func (m *Manager) takeBlank(ctx context.Context, sb sandbox.Sandbox, image *memimage.Image) *machine.Machine {
	// A mount reaches a blank machine's namespace as it was first made, and so would be writable there.
	readOnly := slices.ContainsFunc(sb.Mounts, func(mount sandbox.Mount) bool { return mount.ReadOnly })
	if m.opts.PoolSize == 0 || sb.Build != m.opts.Build || sb.ID == spareID || readOnly {
		return nil
	}
	key := shape{size: sb.Resources}
	m.pool.note(key, "", "")
	s := m.pool.take(key)
	if s == nil {
		return nil
	}
	if !s.machine.Takes(sb, image) {
		m.dropSpare(ctx, s)
		return nil
	}
	return s.machine
}

func fitsPool(sb sandbox.Sandbox, from source) bool {
	return from.saved.Disk == "" && len(sb.Mounts) == 0 && !sb.Hidden
}
