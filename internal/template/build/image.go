package build

import (
	"context"
	"errors"
	"path/filepath"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
	"torpor/internal/template/oci"
)

// Each of an image's first ownLayers becomes a layer of its own, and the rest are merged in runs of runLength.
// Runs begin at fixed places, so that two deep images still share those that they have in common.
const (
	ownLayers = 48
	runLength = 32
)

// Origin says how a layer can be pulled again. Its JSON is a stored format.
type Origin struct {
	// Image has a digest in its name. The layer is made of its layers from First up to, but without, End.
	Image string `json:"image"`
	First int    `json:"first"`
	End   int    `json:"end"`
	// Trusted means that the operator pulled it, with the server's network and Docker credentials.
	Trusted bool `json:"trusted,omitempty"`
}

// addImage puts an image's layers on an empty state. It downloads only those that no earlier build has left.
func (b *Builder) addImage(ctx context.Context, state *State, image *oci.Image) error {
	// Layers do not shrink as they unpack, so an image far too large is refused before any download.
	left := b.Budget.MaxBytes
	for _, l := range image.Layers {
		left -= max(l.Size, 0)
		if left < 0 {
			return b.Budget.TooLarge()
		}
	}
	left, state.Origins = b.Budget.MaxBytes, map[string]Origin{}
	for first, end := 0, 0; first < len(image.Layers); first = end {
		end = first + 1
		if first >= ownLayers {
			end = min(first+runLength, len(image.Layers))
		}
		origin := Origin{Image: image.Again, First: first, End: end, Trusted: b.Registries.HostCredentials}
		id, err := b.imageLayer(ctx, state.Layers, image, origin)
		if err != nil {
			return err
		} else if id == "" {
			continue
		}
		state.add(id)
		if image.Again != "" {
			state.Origins[id] = origin
		}
		// The budget was not charged for the layers that were here already.
		size, err := b.Layers.Size(id)
		if err != nil {
			return err
		}
		left -= size
		if left < 0 {
			return layerError(image, first, b.Budget.TooLarge())
		}
	}
	return nil
}

// imageLayer finds or makes a layer. A team finds its own, and those that anyone pulled from the same registry
// without credentials. So knowing a private layer's digest gains nothing, and having its files reveals nothing.
func (b *Builder) imageLayer(ctx context.Context, lower []string, image *oci.Image, origin Origin) (string, error) {
	inputs := []any{"image"}
	for _, l := range image.Layers[origin.First:origin.End] {
		inputs = append(inputs, l.Content.String())
	}
	own, ownErr := stepKey(b.teamScope(), lower, inputs)
	widest, err := own, error(nil)
	if image.PublicAt != "" {
		widest, err = stepKey("registry "+image.PublicAt, lower, inputs)
	}
	if err := errors.Join(ownErr, err); err != nil {
		return "", err
	}
	unlock, err := b.lockStep(ctx, own)
	if err != nil {
		return "", err
	}
	defer unlock()
	if widest != own {
		unlockShared, err := b.lockShared(ctx, widest)
		if err != nil {
			return "", err
		}
		defer unlockShared()
	}
	id, isOwn, ownErr := b.find(ctx, own)
	shared, isShared, err := b.find(ctx, widest)
	if err := errors.Join(ownErr, err); err != nil {
		return "", err
	}
	if !isOwn {
		id = shared
	}
	switch {
	case !isOwn && !isShared:
		id, err = b.makeLayer(func(work string) error { return b.applyLayers(ctx, lower, image, origin, work) })
	case b.Layers.Has(id):
		b.Log.Notef(LevelInfo, "Layer %d of %d is here already.", origin.End, len(image.Layers))
	default:
		err = b.remake(ctx, lower, id, image, origin)
	}
	if err != nil {
		return "", err
	}
	b.remember(own, id)
	// A layer that the team got privately does not become public because a public manifest names it.
	if !isOwn || (isShared && shared == id) {
		b.remember(widest, id)
	}
	return id, nil
}

func (b *Builder) applyLayers(ctx context.Context, lower []string, image *oci.Image, origin Origin, work string) error {
	return b.fillOver(lower, work, func(writer *layer.Writer) error {
		for n := origin.First; n < origin.End; n++ {
			b.Log.Notef(LevelInfo, "Unpacking layer %d of %d (%s)", n+1, len(image.Layers), units.FormatSize(image.Layers[n].Size))
			if err := image.Layers[n].Apply(ctx, writer); err != nil {
				return layerError(image, n, err)
			}
		}
		return nil
	})
}

func layerError(image *oci.Image, n int, err error) error {
	return sandbox.Errorf(sandbox.KindOf(err), "layer %d of the image (%.19s): %w", n+1, image.Layers[n].Content, err)
}

// remake gives an evicted layer its files again. They depend only on the image's layers and on those beneath.
func (b *Builder) remake(ctx context.Context, lower []string, id string, image *oci.Image, origin Origin) error {
	unlock, err := b.lockShared(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	if b.Layers.Has(id) {
		return nil
	}
	return b.inWork(func(work string) error {
		if err := b.applyLayers(ctx, lower, image, origin, work); err != nil {
			return err
		}
		return b.Layers.AddDurably(id, filepath.Join(work, layer.UpperDir))
	})
}

// PullAgain brings back an evicted layer that lies on lower. The caller has pinned them all.
func (b *Builder) PullAgain(ctx context.Context, lower []string, id string, origin Origin) error {
	unlock, err := b.Cache.locks.Lock(ctx, id+" from "+origin.Image)
	if err != nil {
		return err
	}
	defer unlock()
	if b.Layers.Has(id) {
		return nil
	}
	image, err := b.Registries.Pull(ctx, origin.Image)
	if err != nil {
		return err
	}
	if origin.First < 0 || origin.First >= origin.End || origin.End > len(image.Layers) {
		return sandbox.Errorf(sandbox.Damaged, "%.200s has no layer %d", origin.Image, origin.End)
	}
	return b.remake(ctx, lower, id, image, origin)
}
