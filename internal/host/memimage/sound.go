package memimage

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"torpor/internal/host/pagepack"
)

// maxSound is more images than a host's page cache is likely to hold.
const maxSound = 4096

// Sound remembers the chains whose pages have been read and found right, so that a restore need not
// read them again. The zero value is ready.
type Sound struct {
	mu     sync.Mutex
	chains map[chainState]bool
}

// chainState changes with a chain's index, and when one of its packs is written to or replaced.
type chainState [sha256.Size]byte

// stateOf also reports whether the packs are wholly in the page cache. Only then would a check read
// the bytes that the last one did, since a disk can spoil a file without any write.
func stateOf(chain *pagepack.Chain) (state chainState, cached bool) {
	text, cached := chain.Bytes(), true
	for _, pack := range chain.Files {
		file, _ := pack.(*os.File)
		info, err := file.Stat()
		if err != nil {
			return chainState{}, false
		}
		text = fmt.Appendln(text, info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano())
		var pages unix.Cachestat_t
		// The call came with Linux 6.5.
		err = unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &pages, 0)
		cached = cached && err == nil && pages.Cache*uint64(os.Getpagesize()) >= uint64(info.Size()) //nolint:gosec // Sizes are not negative.
	}
	return sha256.Sum256(text), cached
}

// check is checkChain, unless that would find nothing new.
func (s *Sound) check(ctx context.Context, chain *pagepack.Chain) error {
	state, cached := stateOf(chain)
	s.mu.Lock()
	known := s.chains[state]
	s.mu.Unlock()
	if known && cached {
		return nil
	}
	err := checkChain(ctx, chain)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.chains == nil || len(s.chains) >= maxSound {
		s.chains = map[chainState]bool{}
	}
	s.chains[state] = err == nil && state != chainState{}
	return err
}
