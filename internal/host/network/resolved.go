package network

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
)

const (
	maxResolved       = 2048
	maxNamesOfAddress = 16
	maxCommentLen     = 128
)

// opening is how far a policy's domains open an address.
type opening int

const (
	notAtAll opening = iota
	atSomePorts
	wholly
)

// resolvedAddress is one that the guest was given in an answer.
type resolvedAddress struct {
	// lookups has the latest first.
	lookups []lookup
	// opening is what the kernel's sets say of it.
	opening opening
}

type lookup struct {
	name string
	at   time.Time
}

// widest returns how far a policy opens the address, and for which name.
func (a *resolvedAddress) widest(p *policy) (widest opening, name string) {
	for _, l := range a.lookups {
		if o := p.opening(l.name); o > widest {
			widest, name = o, l.name
		}
	}
	return widest, name
}

// noteAnswer remembers the addresses of a name, and opens them if the policy allows it.
func (r *rules) noteAnswer(name string, addresses []netip.Addr) error {
	for _, address := range addresses {
		entry := r.resolved[address]
		if entry == nil {
			entry = &resolvedAddress{}
			r.resolved[address] = entry
		}
		others := slices.DeleteFunc(entry.lookups, func(l lookup) bool { return l.name == name })
		entry.lookups = slices.Insert(others[:min(len(others), maxNamesOfAddress-1)], 0, lookup{name, time.Now()})
	}
	var forgotten []netip.Addr
	if len(r.resolved) > maxResolved {
		// Many go at once, so that a flood of names does not cause a sort for each.
		oldest := slices.SortedFunc(maps.Keys(r.resolved), func(a, b netip.Addr) int {
			return r.resolved[a].lookups[0].at.Compare(r.resolved[b].lookups[0].at)
		})
		forgotten = oldest[:len(oldest)-maxResolved*7/8]
	}
	next := map[netip.Addr]opening{}
	for _, address := range addresses {
		next[address], _ = r.resolved[address].widest(r.policy)
	}
	for _, address := range forgotten {
		next[address] = notAtAll
	}
	err := r.flushWithOpenings(next, r.policy)
	if err == nil {
		for _, address := range forgotten {
			delete(r.resolved, address)
		}
	}
	return err
}

// flushWithOpenings sends what is queued, together with the changes that give addresses these openings.
func (r *rules) flushWithOpenings(next map[netip.Addr]opening, p *policy) (err error) {
	for level, set := range r.resolvedSets {
		var added, removed []nftables.SetElement
		for address, wanted := range next {
			element := nftables.SetElement{Key: address.AsSlice()}
			switch entry := r.resolved[address]; {
			case entry.opening >= level && wanted < level:
				removed = append(removed, element)
			case entry.opening < level && wanted >= level:
				// The comment tells the next server why the address is open.
				if _, name := entry.widest(p); len(name) <= maxCommentLen {
					element.Comment = name
				}
				added = append(added, element)
			}
		}
		err = errors.Join(err, r.change(set, added, removed))
	}
	if err := errors.Join(err, r.conn.Flush()); err != nil {
		return err
	}
	for address, wanted := range next {
		r.resolved[address].opening = wanted
	}
	return nil
}

// recallResolved learns the addresses that an earlier server had opened.
func (r *rules) recallResolved() error {
	elements, err := r.conn.GetSetElements(r.resolvedSets[atSomePorts])
	for _, element := range elements {
		if address, ok := netip.AddrFromSlice(element.Key); ok && element.Comment != "" {
			r.resolved[address] = &resolvedAddress{lookups: []lookup{{name: element.Comment}}}
		}
	}
	return err
}

// namesOf returns the names that led to an address, the latest first. Those looked up after by come last.
func (r *rules) namesOf(address netip.Addr, by time.Time) []string {
	var before, after []string
	if entry := r.resolved[address]; entry != nil {
		for _, l := range entry.lookups {
			if l.at.After(by) {
				after = append(after, l.name)
			} else {
				before = append(before, l.name)
			}
		}
	}
	return append(before, after...)
}
