package memimage

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"torpor/internal/base/units"
	"torpor/internal/host/pagepack"
)

// MaxPacks is the most packs that an image has.
const MaxPacks = 16

// bounds say when a chain is compacted.
type bounds struct {
	packs int
	// growth is how many times larger than its needed pages a pack may be.
	growth int64
}

var (
	// imageBounds hold for every sealed image.
	imageBounds = bounds{packs: MaxPacks, growth: 4}
	// baseBounds are tighter, so that the work is mostly done in the background.
	baseBounds = bounds{packs: 12, growth: 2}
)

// toleratedWaste is not worth rewriting a pack for.
const toleratedWaste = units.MiB

// compaction merges some packs of a chain into a new one.
type compaction struct {
	chain *pagepack.Chain
	// merged has their positions in the chain, and bytes the size of the pages to copy.
	merged []int
	bytes  int64
}

// planCompaction picks the wasteful packs and, if there are too many, the smallest. So a large pack is
// rewritten only once most of it has been replaced.
func planCompaction(chain *pagepack.Chain, within bounds) (compaction, error) {
	plan, uses := compaction{chain: chain}, chain.Uses()
	var kept []int
	for i, use := range uses {
		info, err := chain.Files[i].(*os.File).Stat()
		if err != nil {
			return plan, err
		}
		if info.Size() > use.Bytes*within.growth+toleratedWaste {
			plan.merged = append(plan.merged, i)
		} else {
			kept = append(kept, i)
		}
	}
	if len(kept)+min(1, len(plan.merged)) > within.packs {
		slices.SortFunc(kept, func(a, b int) int { return cmp.Compare(uses[b].Bytes, uses[a].Bytes) })
		plan.merged = append(plan.merged, kept[within.packs/2:]...)
	}
	for _, i := range plan.merged {
		plan.bytes += uses[i].Bytes
	}
	return plan, nil
}

// write checks each page as it copies it, and syncs and closes pack.
func (c compaction) write(ctx context.Context, id pagepack.PackID, pack *os.File) (pagepack.Index, error) {
	parent := &pagepack.Chain{Index: c.chain.Index, Files: slices.Clone(c.chain.Files)}
	for _, i := range c.merged {
		parent.Files[i] = nil
	}
	index, err := pagepack.Save{
		Parent: parent, Origin: c.chain, Spans: c.chain.Spans(), Stop: ctx.Err, ID: id, Pack: pack,
		Read: func(first uint32, buffer []byte) ([]byte, error) { return buffer, c.chain.Read(first, buffer) },
	}.Run()
	if err == nil {
		err = pack.Sync()
	}
	return index, errors.Join(err, pack.Close())
}

func createPack(dir string) (pagepack.PackID, *os.File, error) {
	id := pagepack.NewPackID()
	pack, err := os.OpenFile(filepath.Join(dir, id.FileName()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	return id, pack, err
}

// boundChain brings an image that is about to be sealed within imageBounds, and returns its index.
func boundChain(ctx context.Context, dir string) (pagepack.Index, error) {
	chain, err := openChain(dir)
	if err != nil {
		return pagepack.Index{}, err
	}
	defer chain.Close()
	plan, err := planCompaction(chain, imageBounds)
	if err != nil || len(plan.merged) == 0 {
		return chain.Index, err
	}
	id, pack, err := createPack(dir)
	if err != nil {
		return pagepack.Index{}, err
	}
	index, err := plan.write(ctx, id, pack)
	if err != nil {
		return pagepack.Index{}, err
	}
	return index, setIndex(dir, index)
}
