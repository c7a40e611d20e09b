package lifecycle

import (
	"sync"

	"torpor/internal/sandbox"
)

// registry holds the controllers that are in use. One leaves memory when its last reference does,
// so a hibernated sandbox costs the server nothing.
type registry struct {
	m    *Manager
	mu   sync.Mutex
	byID map[string]*controller
}

// ref returns the controller of an id, whose record may not be loaded yet. The caller must unref it.
func (r *registry) ref(id string) *controller {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.byID[id]
	if c == nil {
		c = &controller{m: r.m, id: id, turn: make(chan struct{}, 1), changed: make(chan struct{})}
		r.byID[id] = c
	}
	c.refs++
	return c
}

func (c *controller) unref() {
	r := &c.m.controllers
	r.mu.Lock()
	defer r.mu.Unlock()
	c.refs--
	if c.refs == 0 {
		delete(r.byID, c.id)
	}
}

// where returns the controllers that match. The caller must unref them.
func (r *registry) where(matches func(*controller) bool) (found []*controller) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.byID {
		if matches(c) {
			c.refs++
			found = append(found, c)
		}
	}
	return found
}

// live returns the controllers that have a guest. The caller must unref them.
func (r *registry) live() []*controller {
	return r.where(func(c *controller) bool { return c.liveGuest() != nil })
}

// liveNamed returns the id of a team's sandbox that has a name and a guest, or "".
func (r *registry) liveNamed(team, name string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, c := range r.byID {
		c.mu.Lock()
		found := c.guest != nil && c.record.Name == name && name != "" && c.record.Team == team && c.existsLocked()
		c.mu.Unlock()
		if found {
			return id
		}
	}
	return ""
}

// count returns how many sandboxes are starting, and how many are starting or live.
func (r *registry) count() (starting, guests int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.countLocked()
}

func (r *registry) countLocked() (starting, guests int) {
	for _, c := range r.byID {
		if c.starting {
			starting++
		}
		if c.starting || c.liveGuest() != nil {
			guests++
		}
	}
	return starting, guests
}

// setStarting counts a sandbox as starting, or no longer so. It refuses to pass a limit that is not zero.
func (r *registry) setStarting(c *controller, starting bool, limit int) (allowed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if limit > 0 {
		if _, guests := r.countLocked(); guests >= limit {
			return false
		}
	}
	c.starting = starting
	return true
}

// freshen adds to a stored record the use that only its controller knows of.
func (r *registry) freshen(stored sandbox.Sandbox) sandbox.Sandbox {
	r.mu.Lock()
	c := r.byID[stored.ID]
	r.mu.Unlock()
	if c != nil && ownedHere(r.m.fleet, stored.Owner) {
		if sb := c.current(); sb.Owner == stored.Owner && sb.State == stored.State && sb.Hold == stored.Hold {
			return sb
		}
	}
	return stored
}
