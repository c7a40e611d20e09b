package build

import (
	"archive/tar"
	"context"
	"io"
	"path/filepath"
	"slices"

	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
	"torpor/internal/template/oci"
)

// maxLayers leaves room, within what a sandbox can mount, for the layers of a step's mounts.
const maxLayers = 120

// Plan is what a build does, from its base to its last step.
type Plan func(context.Context, *Builder) (State, error)

// Builder serves one build, a step at a time. Close it once the result is recorded.
type Builder struct {
	Layers     *layer.Store
	Sandboxes  Sandboxes
	Registries oci.Registries
	// Guarded has neither the server's network nor its Docker credentials, even in the operator's build.
	Guarded oci.Registries
	Log     *Log
	Budget  layer.Budget
	Team    string
	// Resources are what the build asked for. Zero fields are inherited.
	Resources sandbox.Resources
	// Template returns the template that a name means, if there is one. Its layers stay pinned.
	// orImage says that the name may also be an image's.
	Template func(ctx context.Context, name string, orImage bool) (state State, found bool, err error)
	Cache    *Cache
	// SkipCache makes the steps from here on run again.
	SkipCache bool

	used  map[string]string
	added bool
	// cacheMounts are layers that hold what the steps so far have left in their cache mounts.
	cacheMounts []string
	cleanups    []func()
}

// Used returns the layers of the steps so far, by key, once they are durable.
func (b *Builder) Used() (map[string]string, error) {
	if b.added {
		if err := b.Layers.Sync(); err != nil {
			return nil, err
		}
	}
	return b.used, nil
}

// Defer adds something for Close to do.
func (b *Builder) Defer(cleanup func()) { b.cleanups = append(b.cleanups, cleanup) }

// Guard takes the operator's privileges from the steps until restore is called.
func (b *Builder) Guard() (restore func()) {
	before := b.Registries
	b.Registries = b.Guarded
	return func() { b.Registries = before }
}

// Close lets go of all that the build holds.
func (b *Builder) Close() {
	for _, cleanup := range slices.Backward(b.cleanups) {
		cleanup()
	}
}

// step puts a layer on the state: the one that inputs gave before, or else the directory
// work/layer.UpperDir as fill leaves it. A step that changes nothing adds no layer.
func (b *Builder) step(ctx context.Context, state *State, inputs []any, fill func(work string) error) error {
	return b.stepWith(ctx, state, inputs, fill, func() (bool, error) { return true, nil })
}

// stepWith is for a step that leaves more than its layer. It counts as cached only if restore brings the rest back.
func (b *Builder) stepWith(ctx context.Context, state *State, inputs []any, fill func(work string) error, restore func() (bool, error)) error {
	key, err := stepKey(b.teamScope(), state.Layers, inputs)
	if err != nil {
		return err
	}
	id, cached := b.used[key]
	if !cached && !b.SkipCache {
		unlock, err := b.lockStep(ctx, key)
		if err != nil {
			return err
		}
		defer unlock()
		if id, cached, err = b.find(ctx, key); err != nil {
			return err
		}
		cached = cached && b.Layers.Has(id)
	}
	if cached {
		if cached, err = restore(); err != nil {
			return err
		}
	}
	if cached {
		b.Log.Notef(LevelInfo, "Cached.")
	} else if id, err = b.makeLayer(fill); err != nil {
		return err
	}
	b.remember(key, id)
	state.add(id)
	return nil
}

// makeLayer adds a layer that is pinned until Close. Its id is empty if it would hold nothing.
func (b *Builder) makeLayer(fill func(work string) error) (id string, err error) {
	err = b.inWork(func(work string) error {
		if err := fill(work); err != nil {
			return err
		}
		dir := filepath.Join(work, layer.UpperDir)
		if empty, err := layer.IsEmpty(dir); empty || err != nil {
			return err
		}
		id, b.added = layer.NewID(), true
		b.Defer(b.Layers.Pin(id))
		return b.Layers.Add(id, dir)
	})
	return id, err
}

func (b *Builder) inWork(use func(work string) error) error {
	work, err := b.Layers.NewWork()
	if err != nil {
		return err
	}
	defer func() { _ = layer.RemoveWork(work) }()
	return use(work)
}

// fillNew writes a layer that does not look at those beneath it.
func (b *Builder) fillNew(work string, write func(*layer.Writer) error) error {
	tree, err := layer.Create(filepath.Join(work, layer.UpperDir))
	if err != nil {
		return err
	}
	defer tree.Close()
	writer := &layer.Writer{Tree: tree, Budget: &b.Budget}
	defer writer.Finish()
	return write(writer)
}

// fillOver writes a layer through a view of those beneath it.
func (b *Builder) fillOver(lower []string, work string, write func(*layer.Writer) error) error {
	if len(lower) == 0 {
		return b.fillNew(work, write)
	}
	tree, err := layer.Overlay(b.Layers.Dirs(lower), work)
	if err != nil {
		return err
	}
	defer tree.Close()
	writer := &layer.Writer{Tree: tree, Budget: &b.Budget}
	defer writer.Finish()
	return write(writer)
}

// edit is a step that the server carries out itself.
func (b *Builder) edit(ctx context.Context, state *State, inputs []any, write func(*layer.Writer) error) error {
	if err := b.makeRoom(ctx, state); err != nil {
		return err
	}
	return b.step(ctx, state, inputs, func(work string) error { return b.fillOver(state.Layers, work, write) })
}

// View shows a state's files. What is written to them is lost.
func (b *Builder) View(state State, look func(*layer.Tree) error) error {
	return b.inWork(func(work string) error {
		return b.fillOver(state.Layers, work, func(writer *layer.Writer) error { return look(writer.Tree) })
	})
}

// makeRoom merges the layers into one when there are too many to add another.
func (b *Builder) makeRoom(ctx context.Context, state *State) error {
	if len(state.Layers) < maxLayers {
		return nil
	}
	b.Log.Notef(LevelInfo, "Merging %d layers into one.", len(state.Layers))
	var merged State
	err := b.step(ctx, &merged, []any{"merge", state.Layers}, func(work string) error {
		return b.fillNew(work, func(writer *layer.Writer) error {
			// These files were charged once already.
			writer.Budget = &layer.Budget{MaxBytes: b.Budget.MaxBytes, Reserve: b.Budget.Reserve, Evict: b.Budget.Evict}
			return b.View(*state, func(tree *layer.Tree) error { return copyTree(ctx, tree, writer) })
		})
	})
	if err == nil {
		state.Layers = merged.Layers
	}
	return err
}

func copyTree(ctx context.Context, from *layer.Tree, to *layer.Writer) error {
	return from.Walk("/", func(entry *tar.Header, contents io.Reader) error { return to.Add(ctx, entry, contents) })
}
