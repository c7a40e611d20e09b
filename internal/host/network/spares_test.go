package network

import (
	"context"
	"os"
	"slices"
	"sync"
	"testing"

	"torpor/internal/sandbox"
	"torpor/test/mocknet"
)

func (s *spareLinks) names() (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, link := range s.links {
		names = append(names, link.name)
	}
	return names
}

func (s *spareLinks) isFull() bool {
	wanted, _ := s.shortage()
	return !wanted
}

func TestEverySleeperFindsASpare(t *testing.T) {
	const sleepers = 12
	host := openHost(t, Options{})
	openFiles := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(entries)
	}
	eventually(t, "all spares are made", host.spares.isFull)
	before := openFiles()
	host.Expect(sleepers)
	eventually(t, "the spares hold no file", func() bool { return host.spares.isFull() && openFiles() <= before })

	spares := host.spares.names()
	var guests []guest
	for range sleepers {
		g := acquire(t, host, sandbox.Egress{Deny: []string{mocknet.Public2}})
		guests = append(guests, g)
		if !slices.Contains(spares, g.Name()) {
			t.Errorf("%s was not made ahead", g.Name())
		}
	}
	guests[0].reaches(guests[0].lookUp("udp", "one.test"))
	guests[0].misses(mocknet.Public2, mocknet.Private)
	if left := host.spares.names(); len(left) != minSpares {
		t.Errorf("%d spares are left, want %d and no new one", len(left), minSpares)
	}
	for _, g := range guests {
		check(t, g.Close())
	}
	eventually(t, "each has a spare again", func() bool { return len(host.spares.names()) == minSpares+sleepers })
}

func TestASpareGuardsAnAddressThatTheHostGainedSince(t *testing.T) {
	host := openHost(t, Options{})
	eventually(t, "all spares are made", host.spares.isFull)
	host.stop() // or it would correct the list
	host.background.Wait()
	host.guarded.Store(new(host.guarded.Load().union(mustSet(mocknet.Public2 + "/32"))))
	g := acquire(t, host, sandbox.Egress{})
	g.reaches(mocknet.Public)
	g.misses(mocknet.Public2)
}

// BenchmarkHundredLinks times getting 100 links at once.
func BenchmarkHundredLinks(b *testing.B) {
	for _, name := range []string{"spare", "built"} {
		b.Run(name, func(b *testing.B) {
			for range b.N {
				b.StopTimer()
				host, err := Open(b.Context(), Options{Dir: b.TempDir()})
				check(b, err)
				if name == "spare" {
					host.Expect(100)
				}
				eventually(b, "all spares are made", host.spares.isFull)
				links, errs := make([]*Link, 100), make([]error, 100)
				var work sync.WaitGroup
				b.StartTimer()
				for i := range links {
					work.Go(func() { links[i], errs[i] = host.Acquire(context.Background(), sandbox.Egress{}) })
				}
				work.Wait()
				b.StopTimer()
				for i, link := range links {
					check(b, errs[i])
					check(b, link.Close())
				}
				check(b, host.Close())
			}
		})
	}
}
