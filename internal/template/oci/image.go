// Package oci reads container images from registries, OCI layouts and `docker save` files.
package oci

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
)

const (
	maxLayers      = 500
	maxConfigBytes = 4 * units.MiB
)

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// Image is an image whose layers have not been read yet.
type Image struct {
	// Digest is that of the configuration, which names the contents of every layer.
	Digest        string
	Env           map[string]string
	User, Workdir string
	Shell         []string

	blobs []blob
}

// blob is a layer, which may be compressed.
type blob struct {
	size int64
	open func() (io.ReadCloser, error)
	// content is the digest that the configuration gives for the plain tar file.
	content v1.Hash
}

func newImage(rawConfig []byte, blobs []blob) (*Image, error) {
	config, err := v1.ParseConfigFile(bytes.NewReader(rawConfig))
	if err != nil {
		return nil, invalid("its configuration is not valid: %.200v", err)
	}
	if config.OS != platform.OS || config.Architecture != platform.Architecture {
		return nil, invalid("it is for %.40q, and this server runs %s", config.OS+"/"+config.Architecture, platform)
	}
	if len(blobs) > maxLayers {
		return nil, sandbox.Errorf(sandbox.TooLarge, "it has %d layers, and the limit is %d", len(blobs), maxLayers)
	}
	if len(config.RootFS.DiffIDs) != len(blobs) {
		return nil, invalid("its manifest has %d layers and its configuration %d", len(blobs), len(config.RootFS.DiffIDs))
	}
	for i, content := range config.RootFS.DiffIDs {
		blobs[i].content = content
	}
	digest, _, err := v1.SHA256(bytes.NewReader(rawConfig))
	if err != nil {
		return nil, err
	}
	image := &Image{
		Digest: digest.String(), Env: map[string]string{}, blobs: blobs,
		User: config.Config.User, Workdir: config.Config.WorkingDir, Shell: config.Config.Shell,
	}
	for _, pair := range config.Config.Env {
		if name, value, ok := strings.Cut(pair, "="); ok && name != "" {
			image.Env[name] = value
		}
	}
	return image, nil
}

func invalid(format string, args ...any) error {
	return sandbox.Errorf(sandbox.Invalid, "the image cannot be used: "+format, args...)
}

// Unpack streams the layers, one over the other, into a single tree. It says which it has reached.
func (i *Image) Unpack(ctx context.Context, writer *layer.Writer, progress io.Writer) error {
	// Layers do not shrink as they unpack, so an image far too large is refused before any download.
	left := writer.Budget.MaxBytes
	for _, blob := range i.blobs {
		left -= max(blob.size, 0)
		if left < 0 {
			return writer.Budget.TooLarge()
		}
	}
	for n, blob := range i.blobs {
		_, _ = fmt.Fprintf(progress, "Unpacking layer %d of %d (%s)\n", n+1, len(i.blobs), units.FormatSize(blob.size))
		if err := blob.apply(ctx, writer); err != nil {
			return sandbox.Errorf(sandbox.KindOf(err), "layer %d of the image: %w", n+1, err)
		}
	}
	return nil
}

// apply checks the layer against the configuration. Builds reuse an image by that alone, so another
// image with a copied configuration could otherwise take its place.
func (b blob) apply(ctx context.Context, writer *layer.Writer) error {
	sum, err := v1.Hasher(b.content.Algorithm)
	if err != nil {
		return invalid("%.100v", err)
	}
	stream, err := b.open()
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	if err := writer.Apply(ctx, stream, sum); err != nil {
		return err
	}
	if hex.EncodeToString(sum.Sum(nil)) != b.content.Hex {
		return sandbox.Errorf(sandbox.Invalid, "it does not match its digest: the image is damaged")
	}
	return nil
}
