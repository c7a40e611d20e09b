package builtin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"torpor/internal/template/layer"
)

const packedFile = "root.tar.zst"

// errPacked reads as a cache that cannot be written, since nothing can be built over an archive.
var errPacked = fmt.Errorf("the cache holds packed layers: %w", fs.ErrPermission)

// Pack writes the layer's entry into another cache, with its tree as one file. That is how it
// travels in a container image, whose own overlay would swallow the layer's whiteouts.
func (l Layer) Pack(into Cache) error {
	source := filepath.Dir(l.Dir)
	entry := filepath.Join(string(into), filepath.Base(source))
	record, err := os.ReadFile(filepath.Join(source, entryFile))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(entry, 0o755); err != nil {
		return err
	}
	if err := packTree(l.Dir, filepath.Join(entry, packedFile)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(entry, entryFile), record, 0o644)
}

func packTree(dir, path string) (err error) {
	tree, err := layer.Open(dir)
	if err != nil {
		return err
	}
	defer tree.Close()
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	compressor, err := zstd.NewWriter(file)
	if err != nil {
		return err
	}
	return errors.Join(tree.Pack(compressor), compressor.Close())
}
