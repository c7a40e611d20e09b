package warm

import (
	"strings"
	"sync"
	"time"

	"torpor/internal/sandbox"
)

const maxShapes = 8

// shape is all that is fixed in a machine that was made ahead. One with no layers is blank.
type shape struct {
	layers string
	size   sandbox.Resources
}

func shapeOf(sb sandbox.Sandbox) shape {
	return shape{strings.Join(sb.Image.Layers, " "), sb.Resources}
}

// demand is the recent interest in one shape, with the machines that are ready for it.
type demand struct {
	team, template string
	askedAt        time.Time
	// repeated is false after a single start, which is no reason to keep guests waiting.
	repeated bool
	ready    []*Ready
}

type demands struct {
	mu      sync.Mutex
	byShape map[shape]*demand
	// asked holds a token when there is a demand that Run may not have seen.
	asked chan struct{}
}

// note records a demand. A blank shape needs no team or template.
func (d *demands) note(key shape, team, template string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	one, known := d.byShape[key]
	if !known {
		if len(d.byShape) >= maxShapes {
			return
		}
		one = &demand{}
		d.byShape[key] = one
	}
	one.team, one.template, one.askedAt, one.repeated = team, template, time.Now(), known
	select {
	case d.asked <- struct{}{}:
	default:
	}
}

// take returns nil if no machine of the shape is ready.
func (d *demands) take(key shape) *Ready {
	d.mu.Lock()
	defer d.mu.Unlock()
	one := d.byShape[key]
	if one == nil || len(one.ready) == 0 {
		return nil
	}
	first := one.ready[0]
	one.ready = one.ready[1:]
	return first
}

// forget drops the demands that match, and returns their machines.
func (d *demands) forget(matches func(shape, *demand) bool) (ready []*Ready) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, one := range d.byShape {
		if matches(key, one) {
			ready = append(ready, one.ready...)
			delete(d.byShape, key)
		}
	}
	return ready
}

// lacking returns a shape that has fewer than size machines, if one has, and whether there is any demand.
func (d *demands) lacking(size int) (key shape, wanted *demand, active bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, one := range d.byShape {
		if one.repeated && len(one.ready) < size && time.Since(one.askedAt) >= refillInterval {
			return key, new(*one), true
		}
	}
	return shape{}, nil, len(d.byShape) > 0
}

// add needs no check that the demand is still there, since only its caller forgets demands.
func (d *demands) add(key shape, ready *Ready) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.byShape[key].ready = append(d.byShape[key].ready, ready)
}

func (d *demands) count() (booted, blank int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, one := range d.byShape {
		if key.layers == "" {
			blank += len(one.ready)
		} else {
			booted += len(one.ready)
		}
	}
	return booted, blank
}
