package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"torpor/internal/host/proxy"
	"torpor/internal/template/builtin"
)

const (
	prefix         = "usr/local"
	enginePath     = "libexec/torpor/engine"
	entrypointPath = prefix + "/libexec/torpor/entrypoint"
	templatesPath  = prefix + "/share/torpor/templates"
)

//go:embed entrypoint.sh
var entrypoint []byte

// sources say where the image's files come from.
type sources struct {
	debian, dist, templateCache, cache string
	templates                          []string
}

// layers puts what changes least first, so that a node pulls little at an upgrade.
func (s sources) layers(ctx context.Context) ([]v1.Layer, error) {
	debian, err := tarball.LayerFromFile(s.debian)
	if err != nil {
		return nil, err
	}
	templates, err := s.templateLayers(ctx)
	if err != nil {
		return nil, err
	}
	engine, err := s.engineLayer()
	if err != nil {
		return nil, err
	}
	program, err := s.programLayer()
	if err != nil {
		return nil, err
	}
	return append(append([]v1.Layer{debian}, templates...), engine, program), nil
}

func (s sources) templateLayers(ctx context.Context) ([]v1.Layer, error) {
	var layers []v1.Layer
	added := map[string]bool{}
	for _, name := range append([]string{builtin.Base}, s.templates...) {
		trees, err := builtin.Cache(s.templateCache).Fill(ctx, name, proxy.Outbound{}, os.Stdout)
		if err != nil {
			return nil, err
		}
		for _, tree := range trees {
			if added[tree.ID] {
				continue
			}
			added[tree.ID] = true
			layer, err := s.cached("template-"+tree.ID, func(files *archive) error { return s.addTemplate(files, tree) })
			if err != nil {
				return nil, fmt.Errorf("pack template %s: %w", name, err)
			}
			layers = append(layers, layer)
		}
	}
	return layers, nil
}

func (s sources) addTemplate(files *archive, tree builtin.Layer) error {
	packed, err := os.MkdirTemp(s.cache, "packed")
	if err != nil {
		return err
	}
	defer os.RemoveAll(packed)
	if err := tree.Pack(builtin.Cache(packed)); err != nil {
		return err
	}
	return files.addTree(packed, templatesPath, nil)
}

func (s sources) engineLayer() (v1.Layer, error) {
	fill := func(files *archive) error {
		return files.addTree(filepath.Join(s.dist, enginePath), prefix+"/"+enginePath, nil)
	}
	digest := sha256.New()
	if err := fill(newArchive(digest)); err != nil {
		return nil, err
	}
	return s.cached(fmt.Sprintf("engine-%.8x", digest.Sum(nil)), fill)
}

func (s sources) programLayer() (v1.Layer, error) {
	leftOut := func(name string) bool {
		return strings.HasPrefix(name, enginePath+"/") || strings.HasPrefix(name, "lib/systemd/") || name == "install.sh"
	}
	var compressed bytes.Buffer
	err := compress(&compressed, func(files *archive) error {
		return errors.Join(files.addTree(s.dist, prefix, leftOut), files.addFile(entrypointPath, true, entrypoint))
	})
	if err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(compressed.Bytes())), nil })
}

// cached makes a layer only if the cache has none of that key.
func (s sources) cached(key string, fill func(*archive) error) (v1.Layer, error) {
	path := filepath.Join(s.cache, key+".tar.gz")
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return tarball.LayerFromFile(path)
	}
	file, err := os.CreateTemp(s.cache, "partial")
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(compress(file, fill), file.Close()); err != nil {
		return nil, err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return nil, err
	}
	return tarball.LayerFromFile(path)
}
