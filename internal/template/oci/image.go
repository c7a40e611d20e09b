// Package oci reads container images from registries, OCI layouts and `docker save` files.
package oci

import (
	"bytes"
	"context"
	"encoding/hex"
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

// Config is what an image says beside its files, in Docker's JSON.
type Config = v1.Config

// Image is an image whose layers have not been read yet.
type Image struct {
	Env           map[string]string
	User, Workdir string
	// Config holds the rest of the configuration.
	Config Config
	Layers []Layer
	// PublicAt is the registry that served the image without credentials, if one did.
	PublicAt string
	// Again names the image by its digest, if the server can pull it later without the build's credentials.
	Again string
}

// Layer is one of an image's layers, which may be compressed.
type Layer struct {
	Size int64
	// Content is the digest that the configuration gives for the plain tar file.
	Content v1.Hash

	open func() (io.ReadCloser, error)
	// exists asks the registry, and is nil for a layer in a file.
	exists func() bool
}

func newImage(rawConfig []byte, blobs []Layer) (*Image, error) {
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
		blobs[i].Content = content
	}
	image := &Image{Env: map[string]string{}, Layers: blobs, User: config.Config.User, Workdir: config.Config.WorkingDir}
	c := config.Config
	image.Config = Config{
		Entrypoint: c.Entrypoint, Cmd: c.Cmd, Healthcheck: c.Healthcheck, Shell: c.Shell, OnBuild: c.OnBuild,
		StopSignal: c.StopSignal, Volumes: c.Volumes, ExposedPorts: c.ExposedPorts, Labels: c.Labels,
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

// Apply streams the layer over those that the writer's tree holds, and checks it against Content. Builds reuse
// a layer by that alone, so another with a copied digest could otherwise take its place.
func (l Layer) Apply(ctx context.Context, writer *layer.Writer) error {
	sum, err := v1.Hasher(l.Content.Algorithm)
	if err != nil {
		return invalid("%.100v", err)
	}
	stream, err := l.open()
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	if err := writer.Apply(ctx, stream, sum); err != nil {
		return err
	}
	if hex.EncodeToString(sum.Sum(nil)) != l.Content.Hex {
		return sandbox.Errorf(sandbox.Invalid, "it does not match its digest: the image is damaged")
	}
	return nil
}
