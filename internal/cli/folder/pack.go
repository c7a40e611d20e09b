// Package folder moves folders of the user's own machine into and out of tar streams.
package folder

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"time"
)

const blockSize = 512

// Pack writes the contents of dir as a tar stream. Links are kept as links. Special files are left out, and passed
// to skipped.
func Pack(w io.Writer, dir string, skipped func(name string)) error {
	archive := tar.NewWriter(w)
	err := walk(dir, func(root *os.Root, name string, info fs.FileInfo) error {
		header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime().Truncate(time.Second)}
		switch info.Mode().Type() {
		case 0:
			header.Typeflag, header.Size = tar.TypeReg, info.Size()
			return packFile(archive, root, header)
		case fs.ModeDir:
			header.Typeflag, header.Name = tar.TypeDir, name+"/"
		case fs.ModeSymlink:
			target, err := root.Readlink(name)
			if err != nil {
				return err
			}
			header.Typeflag, header.Linkname = tar.TypeSymlink, target
		default:
			skipped(name)
			return nil
		}
		return archive.WriteHeader(header)
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

// PackedSize returns about how much Pack will write.
func PackedSize(dir string) (int64, error) {
	size := int64(2 * blockSize)
	err := walk(dir, func(_ *os.Root, _ string, info fs.FileInfo) error {
		size += blockSize
		if info.Mode().IsRegular() {
			size += (info.Size() + blockSize - 1) / blockSize * blockSize
		}
		return nil
	})
	return size, err
}

func packFile(archive *tar.Writer, root *os.Root, header *tar.Header) error {
	file, err := root.Open(header.Name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(archive, file, header.Size); err != nil {
		return fmt.Errorf("copy %s: %w", header.Name, err)
	}
	return nil
}

type visitor func(root *os.Root, name string, info fs.FileInfo) error

// walk visits all beneath dir, parents first. Unlike fs.WalkDir, it takes names that are not UTF-8.
func walk(dir string, visit visitor) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return walkBeneath(root, ".", visit)
}

func walkBeneath(root *os.Root, dir string, visit visitor) error {
	parent, err := root.Open(dir)
	if err != nil {
		return err
	}
	infos, err := parent.Readdir(0)
	_ = parent.Close()
	if err != nil {
		return err
	}
	for _, info := range infos {
		name := path.Join(dir, info.Name())
		if err := visit(root, name, info); err != nil {
			return err
		}
		if info.IsDir() {
			if err := walkBeneath(root, name, visit); err != nil {
				return err
			}
		}
	}
	return nil
}
