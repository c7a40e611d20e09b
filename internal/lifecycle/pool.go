package lifecycle

import (
	"strings"
	"sync"
	"time"

	"torpor/internal/host/machine"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// poolMemory is how long a create or a wake counts as demand for more of its shape.
	poolMemory = 10 * time.Minute
	maxShapes  = 8
	// refillGap keeps a refill out of the way of the first commands of the sandbox just made.
	refillGap = 200 * time.Millisecond
	spareID   = "spare"
)

// shape is all that is fixed in a machine that was made ahead. One with no layers is blank, and serves
// any start of its size. The others have booted, and serve creates.
type shape struct {
	layers string
	size   sandbox.Resources
}

func shapeOf(sb sandbox.Sandbox) shape {
	return shape{strings.Join(sb.Image.Layers, " "), sb.Resources}
}

// spare is a machine that was made ahead. It has no record, so that after a crash it is swept and its
// disks are leftovers.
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
	// repeated is false after a single start, which is no reason to keep guests waiting.
	repeated bool
	spares   []*spare
}

// pool keeps machines ready for the shapes that are in demand.
type pool struct {
	mu      sync.Mutex
	demands map[shape]*demand
	// asked holds a token when there is a demand that keepPool may not have seen.
	asked chan struct{}
}

// note records a demand. A blank shape needs no team or template.
func (p *pool) note(key shape, team, template string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	d, known := p.demands[key]
	if !known {
		if len(p.demands) >= maxShapes {
			return
		}
		d = &demand{}
		p.demands[key] = d
	}
	d.team, d.template, d.askedAt, d.repeated = team, template, time.Now(), known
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

// ReadyGuests counts the machines that were made ahead and wait for a sandbox.
func (m *Manager) ReadyGuests() (booted, blank int) {
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	for key, d := range m.pool.demands {
		if key.layers == "" {
			blank += len(d.spares)
		} else {
			booted += len(d.spares)
		}
	}
	return booted, blank
}
