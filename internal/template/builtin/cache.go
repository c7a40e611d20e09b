package builtin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/base/durable"
	"torpor/internal/host/proxy"
	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
)

const (
	entryVersion = 1
	entryFile    = "layer.json"
	lockPoll     = 200 * time.Millisecond
)

// Cache is a directory of finished layers, one NAME-KEY directory for each. Several servers may
// share it.
type Cache string

// Layer is a finished layer in a Cache.
type Layer struct {
	Version int `json:"version"`
	// ID is random, since two builds of one recipe differ.
	ID    string `json:"id"`
	Bytes int64  `json:"bytes"`
	Dir   string `json:"-"`
	// Packed, if set, is the archive that the cache holds in place of Dir.
	Packed string `json:"-"`
}

// Permanent reports whether the operator has promised, with a file of that name, never to remove
// anything from the cache. Its layers can then be used where they are.
func (c Cache) Permanent() bool {
	_, err := os.Stat(filepath.Join(string(c), "permanent"))
	return err == nil
}

// Lookup returns the layer that was made from the recipe over exactly those layers, or fs.ErrNotExist.
func (c Cache) Lookup(r Recipe, lower []Layer) (Layer, error) {
	entry, err := c.entry(r, lower)
	if err != nil {
		return Layer{}, err
	}
	return readEntry(entry)
}

// Layers returns every sound layer in the cache, which may be unset.
func (c Cache) Layers() (layers []Layer) {
	dir, err := filepath.Abs(string(c))
	if c == "" || err != nil {
		return nil
	}
	entries, _ := os.ReadDir(dir) // It need not exist yet.
	for _, entry := range entries {
		if made, err := readEntry(filepath.Join(dir, entry.Name())); err == nil {
			layers = append(layers, made)
		}
	}
	return layers
}

func readEntry(entry string) (Layer, error) {
	data, err := os.ReadFile(filepath.Join(entry, entryFile))
	if err != nil {
		return Layer{}, err
	}
	made := Layer{Dir: filepath.Join(entry, "root")}
	if json.Unmarshal(data, &made) != nil || made.Version != entryVersion || !layer.ValidID(made.ID) {
		return Layer{}, sandbox.Errorf(sandbox.Damaged, "a cached template is damaged or was written by a newer Torpor: %w", fmt.Errorf("remove %s", entry))
	}
	if _, err := os.Stat(filepath.Join(entry, packedFile)); err == nil {
		made.Packed = filepath.Join(entry, packedFile)
	}
	return made, nil
}

func (c Cache) entry(r Recipe, lower []Layer) (string, error) {
	ids := make([]string, len(lower))
	for i, beneath := range lower {
		ids[i] = beneath.ID
	}
	key, err := r.Key(ids)
	if err != nil {
		return "", err
	}
	return filepath.Abs(filepath.Join(string(c), r.Name+"-"+key))
}

// Fill makes what the cache lacks of the named template, and returns all its layers, lowest first.
func (c Cache) Fill(ctx context.Context, name string, outbound proxy.Outbound, progress io.Writer) ([]Layer, error) {
	recipe, ok := Find(name)
	if !ok {
		return nil, sandbox.Errorf(sandbox.NotFound, "there is no built-in template named %.64q", name)
	}
	var lower []Layer
	if recipe.Parent != "" {
		var err error
		if lower, err = c.Fill(ctx, recipe.Parent, outbound, progress); err != nil {
			return nil, err
		}
	}
	made, err := c.Ensure(ctx, recipe, lower, outbound, progress)
	return append(lower, made), err
}

// Ensure returns the recipe's layer, after making it if need be.
func (c Cache) Ensure(ctx context.Context, r Recipe, lower []Layer, outbound proxy.Outbound, progress io.Writer) (Layer, error) {
	if made, err := c.Lookup(r, lower); !errors.Is(err, fs.ErrNotExist) {
		return made, err
	}
	if slices.ContainsFunc(lower, func(l Layer) bool { return l.Packed != "" }) {
		return Layer{}, errPacked
	}
	lock, err := c.lock(ctx, r.Name)
	if err != nil {
		return Layer{}, fmt.Errorf("lock template cache: %w", err)
	}
	defer func() { _ = lock.Close() }()
	if made, err := c.Lookup(r, lower); !errors.Is(err, fs.ErrNotExist) {
		return made, err
	}
	if err := c.add(ctx, r, lower, outbound, progress); err != nil {
		return Layer{}, err
	}
	return c.Lookup(r, lower)
}

func (c Cache) lock(ctx context.Context, name string) (*os.File, error) {
	// The layers hold set-uid programs, which are not for the host's users.
	if err := os.MkdirAll(string(c), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(string(c), "."+name+".lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || ctx.Err() != nil {
			return nil, errors.Join(context.Cause(ctx), err, file.Close())
		}
		time.Sleep(lockPoll)
	}
}

// add builds under a hidden name, which the next attempt clears, and renames only a whole entry.
func (c Cache) add(ctx context.Context, r Recipe, lower []Layer, outbound proxy.Outbound, progress io.Writer) error {
	entry, err := c.entry(r, lower)
	if err != nil {
		return err
	}
	work := filepath.Join(filepath.Dir(entry), "."+r.Name+".partial")
	finished := filepath.Join(work, "finished")
	if err := errors.Join(os.RemoveAll(work), os.MkdirAll(finished, 0o700)); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()

	lowerDirs := make([]string, len(lower))
	for i, beneath := range lower {
		lowerDirs[i] = beneath.Dir
	}
	report := newReport(r.Name, progress)
	if err := report.finish(r.make(ctx, work, lowerDirs, outbound, report)); err != nil {
		return err
	}
	root := filepath.Join(finished, "root")
	if err := os.Rename(filepath.Join(work, "root"), root); err != nil {
		return err
	}
	size, err := layer.Size(root)
	if err != nil {
		return err
	}
	record, err := json.Marshal(Layer{Version: entryVersion, ID: layer.NewID(), Bytes: size})
	if err != nil {
		return err
	}
	if err := errors.Join(layer.Sync(root), durable.WriteFile(filepath.Join(finished, entryFile), record, 0o600)); err != nil {
		return err
	}
	return durable.Rename(finished, entry)
}
