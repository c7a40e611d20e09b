// Package layer reads and writes the overlay directories that templates are made of.
package layer

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"torpor/internal/sandbox"
)

var idPattern = regexp.MustCompile(`^l[a-z0-9]{19}$`)

// NewID names a layer. Names are random, so that one name means the same files on every host.
func NewID() string { return sandbox.NewID("l") }

// ValidID reports whether NewID could have returned id.
func ValidID(id string) bool { return idPattern.MatchString(id) }

// Size adds up the lengths of the files in a layer.
func Size(dir string) (int64, error) {
	var total int64
	err := filepath.WalkDir(dir+"/", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			total += info.Size()
		}
		return err
	})
	return total, err
}

// Sync flushes a layer. One pass over its file system costs far less than a sync of each file.
func Sync(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(file.Fd())), file.Close())
}

// IsEmpty reports whether a directory has no entries.
func IsEmpty(dir string) (bool, error) {
	file, err := os.Open(dir)
	if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }()
	if _, err = file.Readdirnames(1); errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}
