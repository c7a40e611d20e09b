package bucket

import (
	"context"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"torpor/internal/base/durable"
	"torpor/internal/sandbox"
)

// abandonedAfter is the age at which a half-written file cannot belong to a live Put.
const abandonedAfter = 24 * time.Hour

type directory string

func openDirectory(location *url.URL) (Bucket, error) {
	if location.Host != "" || !filepath.IsAbs(location.Path) || location.RawQuery != "" || location.Fragment != "" {
		return nil, sandbox.Errorf(sandbox.Invalid, "%.200q needs three slashes and an absolute path alone, as in file:///mnt/torpor", location)
	}
	return directory(filepath.Clean(location.Path)), nil
}

func (d directory) path(ctx context.Context, key string) (string, error) {
	return filepath.Join(string(d), key), errors.Join(ctx.Err(), checkKey(key))
}

func (d directory) Put(ctx context.Context, key string, data []byte) error {
	path, err := d.path(ctx, key)
	if err != nil {
		return err
	}
	if err := makeDirs(filepath.Dir(path)); err != nil {
		return err
	}
	return durable.WriteFile(path, data, 0o600)
}

// makeDirs is a durable os.MkdirAll.
func makeDirs(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDirs(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return durable.Sync(filepath.Dir(dir))
}

func (d directory) Get(ctx context.Context, key string, limit int64) ([]byte, error) {
	path, err := d.path(ctx, key)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readAtMost(file, key, limit)
}

func (d directory) Has(ctx context.Context, key string) (bool, error) {
	path, err := d.path(ctx, key)
	if err != nil {
		return false, err
	}
	_, err = os.Stat(path)
	return err == nil, UnlessMissing(err)
}

func (d directory) Delete(ctx context.Context, key string) error {
	path, err := d.path(ctx, key)
	if err != nil {
		return err
	}
	if err := os.Remove(path); err != nil {
		return UnlessMissing(err)
	}
	return durable.Sync(filepath.Dir(path))
}

func (d directory) List(ctx context.Context, folder string, visit func(Object) error) error {
	top, err := d.path(ctx, folder)
	if err != nil {
		return err
	}
	return filepath.WalkDir(top+"/", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return errors.Join(ctx.Err(), UnlessMissing(err))
		}
		info, err := entry.Info()
		if err != nil {
			return UnlessMissing(err)
		}
		key := folder + strings.TrimPrefix(path, top)
		if checkKey(key) == nil {
			return visit(Object{Key: key, Modified: info.ModTime()})
		}
		if strings.HasPrefix(entry.Name(), ".") && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(path)
		}
		return nil
	})
}

// UnlessMissing returns nil for the error of a missing object, and any other error as it is.
func UnlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
