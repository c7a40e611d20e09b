package build

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/stepmount"
	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
)

// MaxMounts limits the mounts of one step, each of which may need a layer.
const MaxMounts = 32

const (
	// maxCacheMountLayers is how many steps' writes to cache mounts are kept. The caches are then emptied.
	maxCacheMountLayers = 24

	cacheMountDir = stepmount.Dir + "/cache"
	// secretPrefix is in memory, so that a secret reaches no disk.
	secretPrefix = "/dev/shm/.torpor-secret-"
)

// Mounts are what a step sees only while it runs.
type Mounts struct {
	List []stepmount.Mount
	// Layers hold the sources of the bind mounts, and the first contents of the cache mounts.
	Layers []string

	secrets map[string][]byte
	// cacheKey finds the layer that holds what the step wrote to its cache mounts.
	cacheKey string
}

// Stage copies files to where a mount's source will be, with one of the Builder's copies.
type Stage func(state *State, to string) error

func (m *Mounts) stage(source string, stage Stage) error {
	var alone State
	err := stage(&alone, source)
	m.Layers = append(m.Layers, alone.Layers...)
	return err
}

// AddBind mounts the files that stage copies. What the step writes to them is lost.
func (m *Mounts) AddBind(mount stepmount.Mount, stage Stage) error {
	mount.Source = fmt.Sprintf("%s/bind-%d", stepmount.Dir, len(m.List))
	m.List = append(m.List, mount)
	return m.stage(mount.Source, stage)
}

// AddCache mounts a folder that the build's steps share by its id. seed may be nil.
func (m *Mounts) AddCache(mount stepmount.Mount, id string, seed Stage) error {
	mount.Source = fmt.Sprintf("%s/%.8x", cacheMountDir, sha256.Sum256([]byte(id)))
	m.List = append(m.List, mount)
	if seed == nil {
		return nil
	}
	return m.stage(mount.Source, seed)
}

// AddSecret mounts a file, whose contents are no input of the step.
func (m *Mounts) AddSecret(mount stepmount.Mount, contents []byte) {
	mount.Source = fmt.Sprint(secretPrefix, len(m.List))
	m.List = append(m.List, mount)
	if m.secrets == nil {
		m.secrets = map[string][]byte{}
	}
	m.secrets[mount.Source] = contents
}

func (m Mounts) hasCache() bool {
	return slices.ContainsFunc(m.List, func(mount stepmount.Mount) bool { return strings.HasPrefix(mount.Source, cacheMountDir) })
}

// layersOf returns the layers that a step needs on top of the template's.
func (b *Builder) layersOf(m Mounts) []string {
	if m.hasCache() {
		return slices.Concat(m.Layers, b.cacheMounts)
	}
	return m.Layers
}

func (b *Builder) withMounts(ctx context.Context, guest *agentclient.Client, m Mounts, run func() error) error {
	if len(m.List) == 0 {
		return run()
	}
	for path, contents := range m.secrets {
		if _, err := guest.Upload(ctx, agentclient.File{Path: path, User: Root, Mode: 0o400}, bytes.NewReader(contents)); err != nil {
			return fmt.Errorf("upload secret: %w", err)
		}
	}
	list, err := json.Marshal(m.List)
	if err != nil {
		return err
	}
	helper := func(args ...string) error {
		return b.runCommand(ctx, guest, Command{Args: append([]string{sandbox.AgentPath}, args...), User: Root, Dir: "/"})
	}
	if err := helper(stepmount.Up, string(list)); err != nil {
		return err
	}
	if err := run(); err != nil {
		return err
	}
	return helper(stepmount.Down)
}

// keepCacheMounts keeps what a step wrote to its cache mounts, in a layer that later steps see and the template does not.
func (b *Builder) keepCacheMounts(ctx context.Context, upperDir string, m Mounts) error {
	if !m.hasCache() {
		return nil
	}
	id, err := b.makeLayer(func(work string) error {
		return b.fillNew(work, func(writer *layer.Writer) error {
			return copyChanges(ctx, upperDir, writer, func(name string) bool { return name == stepmount.Dir || strings.HasPrefix(name, cacheMountDir) })
		})
	})
	if err == nil {
		b.addCacheMounts(m, id)
	}
	return err
}

// restoreCacheMounts brings back what a cached step wrote to its cache mounts, which later steps may
// need. It reports false if that is gone.
func (b *Builder) restoreCacheMounts(ctx context.Context, m Mounts) (bool, error) {
	if _, done := b.used[m.cacheKey]; done || !m.hasCache() {
		return true, nil
	}
	id, found, err := b.find(ctx, m.cacheKey)
	if err != nil || !found || !b.Layers.Has(id) {
		return false, err
	}
	b.addCacheMounts(m, id)
	return true, nil
}

func (b *Builder) addCacheMounts(m Mounts, id string) {
	b.remember(m.cacheKey, id)
	if len(b.cacheMounts) == maxCacheMountLayers {
		b.Log.Notef(LevelInfo, "Emptying the cache mounts, which %d steps have written to.", maxCacheMountLayers)
		b.cacheMounts = nil
	} else if id != "" {
		b.cacheMounts = append(b.cacheMounts, id)
	}
}
