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

// TreeFolders hold the manifests of trees.
var TreeFolders = []string{layerFolder, engineFolder, agentFolder}

// TreeManifest describes one tree, as a tar file.
type TreeManifest struct {
	Header
	Tar chunk.File `json:"tar"`
}

func (t *TreeManifest) validate() error {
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

func (v *Vault) treeDir(key string) string {
	switch folder, name, _ := strings.Cut(key, "/"); folder {
	case engineFolder:
		return v.Data.Engine(name)
	case agentFolder:
		return v.Data.Agent(name)
	default:
		return v.Data.Layer(name)
	}
}

// PutTrees stores those of the trees that the archive lacks.
func (v *Vault) PutTrees(ctx context.Context, upload *chunk.Upload, keys []string) error {
	for _, key := range keys {
		if err := v.putTree(ctx, upload, key); err != nil {
			return fmt.Errorf("copy %s: %w", key, err)
		}
	}
	return nil
}

func (v *Vault) putTree(ctx context.Context, upload *chunk.Upload, key string) error {
	if err := upload.Keep(ctx, key); err != nil {
		return err
	}
	unlock, err := v.locks.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	if found, err := v.Bucket.Has(ctx, key); found || err != nil {
		return err
	}
	tree, err := layer.Open(v.treeDir(key))
	if err != nil {
		return err
	}
	defer tree.Close()
	tar, err := upload.PutStream(ctx, tree.Pack)
	if err != nil {
		return err
	}
	// A tree is renamed before it is removed, so one that is still in place was read whole.
	if _, err := os.Stat(v.treeDir(key)); err != nil {
		return err
	}
	if err := fault.Point("archive.tree"); err != nil {
		return err
	}
	return v.Put(ctx, key, &TreeManifest{Header{Format}, tar}, upload)
}

// fetchTrees downloads those of the trees that this host lacks.
func (v *Vault) fetchTrees(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if err := v.fetchTree(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

func (v *Vault) fetchTree(ctx context.Context, key string) error {
	dir := v.treeDir(key)
	if exists(dir) {
		return nil
	}
	unlock, err := v.locks.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	if exists(dir) {
		return nil
	}
	var stored TreeManifest
	if err := v.Get(ctx, key, &stored); err != nil {
		return DamagedIfMissing(key, err)
	}
	release, err := v.reserveRoomToFetch(ctx, stored.Tar)
	if err != nil {
		return err
	}
	defer release()
	v.Log.Info("fetching from the archive", "what", key, "bytes", stored.Tar.Size)
	return v.placeDir(dir, func(partial string) error {
		tree, err := layer.Create(partial)
		if err != nil {
			return err
		}
		defer tree.Close()
		writer := layer.Writer{Tree: tree, Budget: &layer.Budget{MaxBytes: math.MaxInt64}, Raw: true}
		err = v.Chunks.GetStream(ctx, stored.Tar, func(tar io.Reader) error { return writer.Unpack(ctx, tar) })
		if sandbox.KindOf(err) == sandbox.Invalid {
			return damaged(key, err)
		} else if err != nil {
			return err
		}
		return layer.Sync(partial)
	})
}

// placeDir calls fill to make and sync a directory, and then renames that to dir, so it appears whole or not at all.
func (v *Vault) placeDir(dir string, fill func(partial string) error) error {
	partial := filepath.Join(v.workDir(), sandbox.NewID("fetch"))
	defer os.RemoveAll(partial)
	if err := errors.Join(os.MkdirAll(v.workDir(), 0o700), os.MkdirAll(filepath.Dir(dir), 0o700)); err != nil {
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

func (v *Vault) workDir() string { return v.Data.Join("downloads") }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// DamagedIfMissing turns the absence of an object that must exist into damage.
func DamagedIfMissing(key string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return sandbox.Errorf(sandbox.Damaged, "the archive lacks %s: check that it is mounted, or put the object back from a backup", key)
	}
	return err
}

// PutLayers stores those of a template's layers that the archive lacks. They are safe from collection
// until release, by when a record must name them.
func (v *Vault) PutLayers(ctx context.Context, layers []string) (release func(), err error) {
	upload := v.Chunks.BeginUpload()
	if err = v.PutTrees(ctx, upload, layerKeys(layers)); err == nil {
		err = v.Store.UnmarkObjects(ctx, upload.Kept(), upload.Began())
	}
	if err != nil {
		upload.Close()
		return nil, err
	}
	return upload.Close, nil
}

// FetchLayers downloads the layers that this worker lacks.
func (v *Vault) FetchLayers(ctx context.Context, layers []string) error {
	err := v.fetchTrees(ctx, layerKeys(layers))
	if err != nil && sandbox.KindOf(err) == sandbox.Internal {
		return sandbox.Errorf(sandbox.Unavailable, "the template could not be fetched from the archive: %v; try again", err)
	}
	return err
}

// VerifyLayer reads a layer's whole copy back, before an eviction makes it the only one.
func (v *Vault) VerifyLayer(ctx context.Context, id string) error {
	var stored TreeManifest
	if err := v.Get(ctx, layerKeys([]string{id})[0], &stored); err != nil {
		return err
	}
	return errors.Join(v.Chunks.Verify(ctx, stored.Tar), v.CheckWriter(ctx))
}

// HasTree reports whether a tree is on this host.
func (v *Vault) HasTree(key string) bool { return exists(v.treeDir(key)) }
