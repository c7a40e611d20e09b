package memimage

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/host/pagepack"
)

// recheckAfter is how long a base is built on before its pages are read again. Damage in it would
// otherwise pass into every later image.
const recheckAfter = time.Hour

// Base holds the pages of the last image of a live guest, so that the next need only add what has changed.
// It is a cache that no record names: without it, or any of its packs, the next save just writes more.
type Base struct {
	dir string

	mu sync.Mutex
	// stopTidy ends the work of Tidy, which changes dir only under mu and before then.
	stopTidy context.CancelFunc
	closed   bool
	checked  time.Time
}

// NewBase takes a directory on the file system of the images. It need not exist.
func NewBase(dir string) *Base {
	return &Base{dir: dir, stopTidy: func() {}, checked: time.Now()}
}

// Check reads the base if that is due, and empties it if it is damaged. Any other failure only puts the check off.
func (b *Base) Check(ctx context.Context) {
	if !b.checkIsDue() {
		return
	}
	if chain, err := openChain(b.dir); err == nil {
		defer chain.Close()
		_ = b.DropIfDamaged(b.recheck(ctx, chain))
	}
}

// Begin starts an image in the empty directory dir, with the base's chain as the parent of its pages.
func (b *Base) Begin(dir string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopTidy()
	index, err := readIndex(filepath.Join(b.dir, pagepack.IndexName))
	if err != nil {
		index = pagepack.NewIndex()
	}
	return errors.Join(linkChain(b.dir, dir, index), fault.Point("save.based"))
}

// Keep makes the sealed image in dir the base.
func (b *Base) Keep(dir string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopTidy()
	if b.closed {
		return nil
	}
	index, err := readIndex(filepath.Join(dir, pagepack.IndexName))
	if err := errors.Join(err, os.MkdirAll(b.dir, 0o700), fault.Point("base.keep")); err != nil {
		return err
	}
	return linkChain(dir, b.dir, index)
}

// DropIfDamaged empties the base if err is damage in a pack, so that the next save writes all pages anew.
func (b *Base) DropIfDamaged(err error) error {
	if _, damaged := errors.AsType[*pagepack.Damage](err); !damaged {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return errors.Join(err, os.RemoveAll(b.dir))
}

// Close leaves the directory as it is, and ends all changes to it.
func (b *Base) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopTidy()
	b.closed = true
}

// Tidy returns the work of checking and compacting the base, for the caller to run in the background.
// The next Begin, Keep or Close ends it. reserve sets disk space aside, or refuses to.
func (b *Base) Tidy(reserve func(bytes int64) (release func(), ok bool)) (context.Context, func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopTidy()
	if b.stopTidy = cancel; b.closed {
		cancel()
	}
	return ctx, func() error {
		defer cancel()
		if err := b.tidy(ctx, reserve); ctx.Err() == nil {
			return b.DropIfDamaged(unlessMissing(err))
		}
		return nil
	}
}

func (b *Base) tidy(ctx context.Context, reserve func(int64) (func(), bool)) error {
	chain, err := openChain(b.dir)
	if err != nil {
		return err
	}
	defer chain.Close()
	if err := b.recheck(ctx, chain); err != nil {
		return err
	}
	plan, err := planCompaction(chain, baseBounds)
	if err != nil || len(plan.merged) == 0 {
		return err
	}
	release, ok := reserve(plan.bytes)
	if !ok {
		return nil
	}
	defer release()
	var id pagepack.PackID
	var pack *os.File
	if err := b.change(ctx, func() (err error) { id, pack, err = createPack(b.dir); return err }); err != nil {
		return err
	}
	index, err := plan.write(ctx, id, pack)
	if err = errors.Join(err, fault.Point("base.compacted")); err == nil {
		err = b.change(ctx, func() error { return setIndex(b.dir, index) })
	}
	if err != nil {
		return errors.Join(err, unlessMissing(os.Remove(pack.Name())))
	}
	return nil
}

func (b *Base) checkIsDue() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Since(b.checked) > recheckAfter
}

func (b *Base) recheck(ctx context.Context, chain *pagepack.Chain) error {
	if !b.checkIsDue() {
		return nil
	}
	if err := checkChain(ctx, chain); err != nil {
		return err
	}
	return b.change(ctx, func() error { b.checked = time.Now(); return nil })
}

// change makes a change for Tidy, unless that has been ended.
func (b *Base) change(ctx context.Context, change func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	return change()
}

// ShedBases frees disk space: of the bases beneath dir, it removes the packs that no image shares.
// It reports whether there were any.
func ShedBases(dir string) (shed bool) {
	bases, _ := os.ReadDir(dir)
	for _, base := range bases {
		entries, _ := os.ReadDir(filepath.Join(dir, base.Name()))
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && IsPack(entry.Name()) && info.Sys().(*syscall.Stat_t).Nlink == 1 {
				shed = os.Remove(filepath.Join(dir, base.Name(), entry.Name())) == nil || shed
			}
		}
	}
	return shed
}
