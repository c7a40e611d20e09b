package memimage

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"torpor/internal/host/gvisor"
	"torpor/internal/host/pagepack"
	"torpor/internal/sandbox"
)

const modelPages = 1200

// memory is a guest's pages by number. The content of one never changes, so that copies can share it.
type memory map[uint32][]byte

// guest stands in for a sentry. It saves and loads with the code that the engine has.
type guest struct {
	t       *testing.T
	random  *rand.Rand
	root    string
	base    *Base
	pages   memory
	workers int
	// unloaded pages are to be had only from origin.
	unloaded map[uint32]bool
	origin   *pagepack.Chain
}

func newGuest(t *testing.T, seed uint64) *guest {
	g := &guest{t: t, random: rand.New(rand.NewPCG(seed, 0)), root: t.TempDir(), pages: memory{}, workers: 3}
	g.base = NewBase(filepath.Join(g.root, "bases", "guest"))
	return g
}

// change frees or rewrites count pages, a stride apart.
func (g *guest) change(first, count, stride int, free bool) {
	for i := range count {
		page := uint32(first+i*stride) % modelPages
		delete(g.unloaded, page)
		content := make([]byte, pageBytes)
		switch old := g.pages[page]; {
		case free:
			delete(g.pages, page)
			continue
		case old != nil && g.random.IntN(2) == 0:
			copy(content, old)
			content[g.random.IntN(pageBytes)] ^= 1 << g.random.IntN(8)
		case g.random.IntN(8) > 0:
			copy(content, bytes.Repeat(fmt.Append(nil, g.random.Uint64()), pageBytes/8))
		}
		g.pages[page] = content
	}
}

func (g *guest) changeAtRandom() {
	count := []int{1, 10, 10, 30, 30, 30, 100, modelPages}[g.random.IntN(8)]
	g.change(g.random.IntN(modelPages), 1+g.random.IntN(count), []int{1, 1, 7, 101}[g.random.IntN(4)], g.random.IntN(6) == 0)
}

// writePack does to dir what the engine's Save or CopyAhead does.
func (g *guest) writePack(dir string, ahead bool) {
	parent, err := openChain(dir)
	check(g.t, err)
	defer parent.Close()
	id, pack, err := createPack(dir)
	check(g.t, err)
	defer pack.Close()
	save := pagepack.Save{Parent: parent, Origin: g.origin, SkipZeros: ahead, Stop: g.t.Context().Err, Workers: g.workers, ID: id, Pack: pack}
	for _, page := range slices.Sorted(maps.Keys(g.pages)) {
		if n := len(save.Spans) - 1; n >= 0 && save.Spans[n].Page+save.Spans[n].Count == page && save.Spans[n].Unloaded == g.unloaded[page] {
			save.Spans[n].Count++
		} else {
			save.Spans = append(save.Spans, pagepack.Span{Page: page, Count: 1, Unloaded: g.unloaded[page]})
		}
	}
	save.Read = func(first uint32, buffer []byte) (_ []byte, err error) {
		for page := range slices.Chunk(buffer, pageBytes) {
			if clear(page); !g.unloaded[first] {
				copy(page, g.pages[first])
			} else if !ahead {
				err = errors.Join(err, g.origin.Read(first, page))
			}
			first++
		}
		return buffer, err
	}
	index, err := save.Run()
	check(g.t, err)
	check(g.t, os.WriteFile(filepath.Join(dir, gvisor.NextIndexName), index.Bytes(), 0o600))
}

func (g *guest) begin() string {
	dir, err := os.MkdirTemp(g.root, "image")
	check(g.t, err)
	check(g.t, g.base.Begin(dir))
	return dir
}

func (g *guest) finish(dir string) (string, error) {
	g.writePack(dir, false)
	check(g.t, Advance(dir))
	_, err := Seal(g.t.Context(), dir, Manifest{Launch: gvisor.NewLaunch(sandbox.DefaultResources)})
	return dir, g.base.DropIfDamaged(err)
}

func (g *guest) snapshot() string {
	dir, err := g.finish(g.begin())
	check(g.t, err)
	check(g.t, g.base.Keep(dir))
	return dir
}

func (g *guest) restore(dir string, pages memory) {
	origin, err := openChain(dir)
	check(g.t, err)
	g.t.Cleanup(origin.Close)
	g.origin, g.pages, g.unloaded = origin, maps.Clone(pages), map[uint32]bool{}
	for page := range pages {
		g.unloaded[page] = true
	}
}

func (g *guest) tidy() error {
	_, tidy := g.base.Tidy(func(int64) (func(), bool) { return func() {}, true })
	return tidy()
}

// packs returns the size of each pack in dir.
func packs(t *testing.T, dir string) map[string]int64 {
	entries, err := os.ReadDir(dir)
	check(t, err)
	sizes := map[string]int64{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && IsPack(entry.Name()) {
			sizes[entry.Name()] = info.Size()
		}
	}
	return sizes
}

// wantImage checks that an image holds just these pages, and keeps its bounds.
func wantImage(t *testing.T, dir string, want memory) {
	t.Helper()
	check(t, verify(t, dir))
	chain, err := openChain(dir)
	check(t, err)
	defer chain.Close()
	count := 0
	for _, span := range chain.Spans() {
		got := make([]byte, span.Count*pageBytes)
		check(t, chain.Read(span.Page, got))
		for i := range span.Count {
			if count++; !bytes.Equal(got[i*pageBytes:][:pageBytes], want[span.Page+i]) {
				t.Fatalf("page %d is not as it was saved", span.Page+i)
			}
		}
	}
	sizes := packs(t, dir)
	if count != len(want) || len(sizes) != len(chain.Packs) || len(sizes) > MaxPacks {
		t.Fatalf("%d pages of %d, in %d packs, of which %d are named", count, len(want), len(sizes), len(chain.Packs))
	}
	for i, use := range chain.Uses() {
		if size := sizes[chain.Packs[i].FileName()]; size > 4*use.Bytes+1<<20 {
			t.Fatalf("a pack of %d bytes is kept for %d", size, use.Bytes)
		}
	}
}

func TestRandomChainsRestoreByteForByte(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			g, images := newGuest(t, seed), map[string]memory{}
			var dirs []string
			g.change(0, modelPages, 1, false)
			for range 80 {
				g.changeAtRandom()
				switch step := g.random.IntN(20); {
				case step < 10 || len(dirs) == 0:
					dir := g.begin()
					if step < 3 {
						g.writePack(dir, true)
						check(t, []func(string) error{Advance, Advance, Revert}[g.random.IntN(3)](dir))
						g.changeAtRandom()
					}
					_, err := g.finish(dir)
					check(t, err)
					wantImage(t, dir, g.pages)
					dirs, images[dir] = append(dirs, dir), maps.Clone(g.pages)
					if g.random.IntN(8) > 0 {
						check(t, g.base.Keep(dir))
					}
				case step < 13:
					// Now and then the base stays, though it is of other memory.
					dir := dirs[g.random.IntN(len(dirs))]
					if g.restore(dir, images[dir]); step < 12 {
						check(t, g.base.Keep(dir))
					}
				case step < 16:
					i := g.random.IntN(len(dirs))
					check(t, os.RemoveAll(dirs[i]))
					dirs = slices.Delete(dirs, i, i+1)
				case step < 18:
					check(t, g.tidy())
				case step < 19:
					ShedBases(filepath.Dir(g.base.dir))
				default:
					check(t, os.RemoveAll(g.base.dir))
				}
			}
			for _, dir := range dirs {
				wantImage(t, dir, images[dir])
				check(t, os.RemoveAll(dir))
			}
		})
	}
}

func TestSavesCostWhatChangedAndChainsStayShort(t *testing.T) {
	for name, background := range map[string]bool{"compacted in the background": true, "compacted when sealed": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newGuest(t, 1)
			g.change(0, modelPages, 1, false)
			first := packs(t, g.snapshot())
			for round := range 2 * MaxPacks {
				before := packs(t, g.base.dir)
				g.change(round, 10, 101, false)
				dir := g.snapshot()
				wantImage(t, dir, g.pages)
				for name, size := range packs(t, dir) {
					if background && before[name] == 0 && size > 11*pageBytes {
						t.Fatalf("round %d wrote %d bytes for 10 pages", round, size)
					}
				}
				if background {
					check(t, g.tidy())
				}
			}
			for name := range first {
				if packs(t, g.base.dir)[name] == 0 {
					t.Error("the first pack was rewritten, though most of it is needed")
				}
			}
		})
	}
}

func flipBit(t *testing.T, path string) {
	content, err := os.ReadFile(path)
	check(t, err)
	content[len(content)-1] ^= 1
	check(t, os.WriteFile(path, content, 0o600))
}

func TestEveryKindOfDamageToAChainIsFound(t *testing.T) {
	for kind, damage := range map[string]func(path string){
		"removed":   func(path string) { check(t, os.Remove(path)) },
		"truncated": func(path string) { check(t, os.Truncate(path, 7)) },
		"flipped":   func(path string) { flipBit(t, path) },
	} {
		for file := range 4 {
			g := newGuest(t, 1)
			g.change(0, 20, 1, false)
			g.snapshot()
			g.change(0, 1, 1, false)
			dir := g.snapshot()
			entries, err := os.ReadDir(dir)
			check(t, err)
			damage(filepath.Join(dir, entries[file].Name()))
			if err := verify(t, dir); sandbox.KindOf(err) != sandbox.Damaged {
				t.Errorf("%s %s: got %v, want damage", entries[file].Name(), kind, err)
			}
		}
	}
}

// A guest whose memory is sound must not go on making images that share a damaged page.
func TestDamageInABaseIsLeftBehind(t *testing.T) {
	for name, meet := range map[string]func(*guest) error{
		"found by the hourly check": func(g *guest) error {
			g.base.checked = time.Now().Add(-2 * recheckAfter)
			return g.tidy()
		},
		"found by a compaction": func(g *guest) error {
			g.change(0, modelPages-1, 1, true)
			_, err := g.finish(g.begin())
			return err
		},
	} {
		g := newGuest(t, 1)
		g.workers = 1 // The last page then lies at the end of the pack.
		for page := range uint32(modelPages) {
			g.pages[page] = bytes.Repeat([]byte{1}, pageBytes)
		}
		for pack := range packs(t, g.snapshot()) {
			flipBit(t, filepath.Join(g.base.dir, pack))
		}
		if _, ok := errors.AsType[*pagepack.Damage](meet(g)); !ok {
			t.Errorf("%s: the damage was not found", name)
		}
		wantImage(t, g.snapshot(), g.pages)
	}
}

func TestAnOverdueBaseIsCheckedBeforeASave(t *testing.T) {
	g := newGuest(t, 1)
	g.workers = 1
	for page := range uint32(modelPages) {
		g.pages[page] = bytes.Repeat([]byte{1}, pageBytes)
	}
	for pack := range packs(t, g.snapshot()) {
		flipBit(t, filepath.Join(g.base.dir, pack))
	}
	g.base.checked = time.Now().Add(-2 * recheckAfter)
	g.base.Check(t.Context())
	wantImage(t, g.snapshot(), g.pages)
}

// An index comes from a sentry, which may have been taken over.
func FuzzIndexStaysWithinItsPacks(f *testing.F) {
	f.Add(pagepack.Index{Packs: []pagepack.PackID{1}, Runs: []pagepack.Run{{Page: 3, Count: 2}, {Page: 9, Count: 1, Slot: 1}}}.Bytes())
	f.Add(pagepack.Index{Packs: []pagepack.PackID{1}, Runs: []pagepack.Run{{Page: 3, Count: 2, Pack: 1}}}.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		index, err := pagepack.ReadIndex(bytes.NewReader(data))
		if err != nil {
			return
		}
		if index.Uses(); !bytes.Equal(index.Bytes(), data) {
			t.Error("the index changed as it was read")
		}
	})
}
