package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"torpor/internal/archive/chunk"
	"torpor/internal/base/durable"
	"torpor/internal/base/fault"
	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
)

// A tree is a directory that never changes and that many records share. Its key is its folder and
// its name.
const (
	layerFolder  = "layers"
	engineFolder = "engines"
	agentFolder  = "agents"
)

var treeFolders = []string{layerFolder, engineFolder, agentFolder}

type treeManifest struct {
	header
	Tar chunk.File `json:"tar"`
}

func (t *treeManifest) validate() error {
	if t.Tar.Size == 0 {
		return errors.New("it is empty")
	}
	return t.Tar.Validate()
}

func layerKeys(layers []string) []string {
	keys := make([]string, len(layers))
	for i, id := range layers {
		keys[i] = layerFolder + "/" + id
	}
	return keys
}

func checkTreeKeys(keys []string) error {
	for _, key := range keys {
		_, name, _ := strings.Cut(key, "/")
		if err := checkName(name); err != nil {
			return err
		}
	}
	return nil
}

func (a *Archive) treeDir(key string) string {
	switch folder, name, _ := strings.Cut(key, "/"); folder {
	case engineFolder:
		return a.Data.Engine(name)
	case agentFolder:
		return a.Data.Agent(name)
	default:
		return a.Data.Layer(name)
	}
}

// putTrees stores those of the trees that the archive lacks.
func (a *Archive) putTrees(ctx context.Context, upload *chunk.Upload, keys []string) error {
	for _, key := range keys {
		upload.Hold(key)
		if err := a.putTree(ctx, upload, key); err != nil {
			return fmt.Errorf("copy %s: %w", key, err)
		}
	}
	return nil
}

func (a *Archive) putTree(ctx context.Context, upload *chunk.Upload, key string) error {
	unlock, err := a.locks.lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	if found, err := a.bucket.Has(ctx, key); found || err != nil {
		return err
	}
	tree, err := layer.Open(a.treeDir(key))
	if err != nil {
		return err
	}
	defer tree.Close()
	tar, err := upload.PutStream(ctx, tree.Pack)
	if err != nil {
		return err
	}
	// A tree is renamed before it is removed, so one that is still in place was read whole.
	if _, err := os.Stat(a.treeDir(key)); err != nil {
		return err
	}
	if err := fault.Point("archive.tree"); err != nil {
		return err
	}
	return a.put(ctx, key, &treeManifest{header{format}, tar}, upload)
}

// fetchTrees downloads those of the trees that this host lacks.
func (a *Archive) fetchTrees(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if err := a.fetchTree(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

func (a *Archive) fetchTree(ctx context.Context, key string) error {
	dir := a.treeDir(key)
	if exists(dir) {
		return nil
	}
	unlock, err := a.locks.lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	if exists(dir) {
		return nil
	}
	var stored treeManifest
	if err := a.get(ctx, key, &stored); err != nil {
		return damagedIfMissing(key, err)
	}
	release, err := a.claimRoomToFetch(ctx, stored.Tar)
	if err != nil {
		return err
	}
	defer release()
	a.Log.Info("fetching from the archive", "what", key, "bytes", stored.Tar.Size)
	return a.placeDir(dir, func(partial string) error {
		tree, err := layer.Create(partial)
		if err != nil {
			return err
		}
		defer tree.Close()
		writer := layer.Writer{Tree: tree, Budget: &layer.Budget{MaxBytes: math.MaxInt64}, Raw: true}
		err = a.chunks.GetStream(ctx, stored.Tar, func(tar io.Reader) error { return writer.Unpack(ctx, tar) })
		if sandbox.KindOf(err) == sandbox.Invalid {
			return damaged(key, err)
		} else if err != nil {
			return err
		}
		return layer.Sync(partial)
	})
}

// placeDir has fill make and sync a directory, which then appears at dir whole or not at all.
func (a *Archive) placeDir(dir string, fill func(partial string) error) error {
	partial := filepath.Join(a.workDir(), sandbox.NewID("fetch"))
	defer os.RemoveAll(partial)
	if err := errors.Join(os.MkdirAll(a.workDir(), 0o700), os.MkdirAll(filepath.Dir(dir), 0o700)); err != nil {
		return err
	}
	if err := fill(partial); err != nil {
		return err
	}
	if err := fault.Point("fetch.place"); err != nil {
		return err
	}
	return durable.Rename(partial, dir)
}

func (a *Archive) workDir() string { return a.Data.Join("downloads") }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func damagedIfMissing(key string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return sandbox.Errorf(sandbox.Damaged, "the archive lacks %s: check that it is mounted, or put the object back from a backup", key)
	}
	return err
}
