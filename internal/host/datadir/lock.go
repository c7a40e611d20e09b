package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"torpor/internal/base/durable"
)

// Format is the version of the directory's layout and of the images within it.
const Format = 1

var errInUse = errors.New("in use by another torpor serve")

// Open creates or checks a data directory and locks it until unlock is called or the process ends.
func Open(path string) (dir Dir, unlock func(), err error) {
	if path, err = filepath.Abs(path); err != nil {
		return "", nil, err
	}
	if strings.ContainsAny(path, ",:\\\n") {
		return "", nil, fmt.Errorf("data directory %q has a comma, colon, backslash or newline, which mount options cannot carry: "+
			"choose another path", path)
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return "", nil, fmt.Errorf("make data directory: %w", err)
	}
	// The kernel reports mounts by their real paths.
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", nil, err
	}
	dir = Dir(path)
	if unlock, err = dir.lock(); err != nil {
		return "", nil, err
	}
	if err = dir.checkFormat(); errors.Is(err, fs.ErrNotExist) {
		err = dir.initialise()
	}
	if err != nil {
		unlock()
		return "", nil, err
	}
	return dir, unlock, nil
}

// Check reports whether an existing directory is in use or too new. It changes nothing.
func Check(path string) error {
	unlock, err := Dir(path).lock()
	if err == nil {
		defer unlock()
		err = Dir(path).checkFormat()
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (d Dir) lock() (unlock func(), err error) {
	file, err := os.Open(string(d))
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		return func() { _ = file.Close() }, nil
	}
	_ = file.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, fmt.Errorf("data directory %s is %w: stop that one, or pass another --data", d, errInUse)
	}
	return nil, fmt.Errorf("lock data directory: %w", err)
}

func (d Dir) checkFormat() error {
	text, err := os.ReadFile(d.Join("FORMAT"))
	if err != nil {
		return err
	}
	format, err := strconv.Atoi(strings.TrimSpace(string(text)))
	switch {
	case err != nil || format < 1:
		return fmt.Errorf("%s is damaged: it should hold the number of the directory's format, such as %d", d.Join("FORMAT"), Format)
	case format > Format:
		return fmt.Errorf("data directory %s was written by a newer Torpor (format %d; this build knows %d): "+
			"run that version or a later one", d, format, Format)
	}
	return nil
}

// initialise refuses a directory that already has entries with Torpor's names, since the server deletes files beneath those.
func (d Dir) initialise() error {
	for _, name := range []string{"run", "layers", "engines", "agents", "memory", "bases", "disks", "volumes"} {
		if _, err := os.Lstat(d.Join(name)); err == nil {
			return fmt.Errorf("%s holds %q but is not a Torpor data directory: pass an empty or new directory as --data", d, name)
		}
	}
	// Guests' setuid files live beneath it.
	if entries, err := os.ReadDir(string(d)); err == nil && len(entries) <= 1 {
		if err := os.Chmod(string(d), 0o700); err != nil {
			return err
		}
	}
	return durable.WriteFile(d.Join("FORMAT"), fmt.Appendln(nil, Format), 0o600)
}
