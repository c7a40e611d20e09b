package replicate

import (
	"context"
	"maps"
	"sync"
	"time"

	"torpor/internal/archive/chunk"
)

// awake is what is remembered of a live sandbox between its copies. Losing it costs only time and requests.
type awake struct {
	// checkedAt is the last instant whose files the archive was seen to have.
	checkedAt time.Time
	// unsavedPause is the start of a pause in which a save has failed. No other is tried in it.
	unsavedPause time.Time
	// copyingPause is the start of the pause whose memory is being copied, and abandon ends that copy.
	copyingPause time.Time
	abandon      context.CancelFunc
	spent        *spentMemory
}

// spentMemory is the last memory image that a sandbox's manifest named. Most of it will be in the next one.
type spentMemory struct {
	files map[string]chunk.File
	// keeper keeps the chunks of the files from this server's collection. A cluster's collection may take them, which
	// the next upload then learns as it would of any other chunk.
	keeper *chunk.Upload
}

func (s *spentMemory) release() {
	if s != nil {
		s.keeper.Close()
	}
}

// awakeSet is safe for concurrent use.
type awakeSet struct {
	mu   sync.Mutex
	byID map[string]awake
}

func (s *awakeSet) get(id string) awake {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byID[id]
}

func (s *awakeSet) update(id string, change func(*awake)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byID == nil {
		s.byID = map[string]awake{}
	}
	a := s.byID[id]
	change(&a)
	s.byID[id] = a
}

// swapSpent leaves it to the caller to release the memory that it returns.
func (s *awakeSet) swapSpent(id string, next *spentMemory) (last *spentMemory) {
	s.update(id, func(a *awake) { last, a.spent = a.spent, next })
	return last
}

// prune forgets the sandboxes that are not wanted, and the memory that was spent before a time.
func (s *awakeSet) prune(wanted func(id string) bool, spentBefore time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, a := range s.byID {
		if a.spent != nil && (!wanted(id) || a.spent.keeper.Began().Before(spentBefore)) {
			a.spent.release()
			a.spent = nil
			s.byID[id] = a
		}
	}
	maps.DeleteFunc(s.byID, func(id string, _ awake) bool { return !wanted(id) })
}
