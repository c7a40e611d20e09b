package lifecycle

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"torpor/internal/machine"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// poolMemory is how long a create counts as demand for more of its shape.
	poolMemory = 10 * time.Minute
	maxShapes  = 4
	// refillGap keeps a refill out of the way of the first commands of the sandbox just made.
	refillGap = 200 * time.Millisecond
	spareID   = "spare"
)

// shape is all of a sandbox that is fixed once its guest has booted.
type shape struct {
	layers string
	size   sandbox.Resources
}

func shapeOf(sb sandbox.Sandbox) shape {
	return shape{strings.Join(sb.Image.Layers, " "), sb.Resources}
}

// spare is a guest that was booted ahead of a create. It has no record, so that after a crash its
// guest is swept and its disks are leftovers.
type spare struct {
	machine       *machine.Machine
	disk, scratch string
	// unpin lets the template's layers go.
	unpin func()
}

func (s *spare) files() []store.File { return store.Files(sandbox.Saved{Disk: s.disk}, s.scratch) }

type demand struct {
	team, template string
	askedAt        time.Time
	// repeated is false after a single create, which is no reason to keep guests waiting.
	repeated bool
	spares   []*spare
}

// pool keeps guests booted for the shapes that are being created.
type pool struct {
	mu      sync.Mutex
	demands map[shape]*demand
	// asked holds a token when there is a demand that keepPool may not have seen.
	asked chan struct{}
}

// note records a create from a template.
func (p *pool) note(sb sandbox.Sandbox, template string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	d, known := p.demands[shapeOf(sb)]
	if !known {
		if len(p.demands) >= maxShapes {
			return
		}
		d = &demand{}
		p.demands[shapeOf(sb)] = d
	}
	d.team, d.template, d.askedAt, d.repeated = sb.Team, template, time.Now(), known
	select {
	case p.asked <- struct{}{}:
	default:
	}
}

// take returns nil if no guest of the shape is ready.
func (p *pool) take(wanted shape) *spare {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := p.demands[wanted]
	if d == nil || len(d.spares) == 0 {
		return nil
	}
	s := d.spares[0]
	d.spares = d.spares[1:]
	return s
}

// forget drops the demands that match, and returns their guests.
func (p *pool) forget(matches func(shape, *demand) bool) (spares []*spare) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, d := range p.demands {
		if matches(key, d) {
			spares = append(spares, d.spares...)
			delete(p.demands, key)
		}
	}
	return spares
}

// lacking returns a shape that has fewer than size guests, if one has, and whether there is any demand.
func (p *pool) lacking(size int) (key shape, wanted *demand, active bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, d := range p.demands {
		if d.repeated && len(d.spares) < size && time.Since(d.askedAt) >= refillGap {
			return key, new(*d), true
		}
	}
	return shape{}, nil, len(p.demands) > 0
}

// add needs no check that the demand is still there, since only its caller forgets them.
func (p *pool) add(key shape, s *spare) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.demands[key].spares = append(p.demands[key].spares, s)
}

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
		short := available-m.memory.wanted.Load() < spare*3/2 || m.checkRoomToCreate() != nil
		drain(func(_ shape, d *demand) bool { return short || time.Since(d.askedAt) > poolMemory })
		key, wanted, active := m.pool.lacking(m.opts.PoolSize)
		switch {
		case !active:
			select {
			case <-m.pool.asked:
			case <-m.life.Done():
			}
		case wanted == nil || len(m.starts) > 0 || available < 2*spare:
			_ = rest(m.life, refillGap)
		default:
			if s, err := m.bootSpare(ctx, key, wanted); err == nil {
				m.pool.add(key, s)
			} else {
				m.log.Debug("cannot boot a guest ahead", "template", wanted.template, "error", err)
				drain(func(other shape, _ *demand) bool { return other == key })
			}
		}
	}
}

func (m *Manager) bootSpare(ctx context.Context, key shape, wanted *demand) (_ *spare, err error) {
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
	if s.machine, err = m.launch(ctx, sb, sb.Saved, nothingBeforeRun); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, hookGrace)
	defer cancel()
	return s, s.machine.Park(ctx)
}

func (m *Manager) dropSpare(ctx context.Context, s *spare) {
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

func fitsPool(sb sandbox.Sandbox, from source) bool {
	return from.saved.Disk == "" && len(sb.Mounts) == 0 && !sb.Hidden
}
