// Package stepmount makes the mounts of a Dockerfile's RUN --mount. It runs inside a build's sandbox, as a
// command of the guest's program, because an image need not have mount(8).
package stepmount

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// The commands of the guest's program. Up takes a list of Mount in JSON.
const (
	Up   = "mount-step"
	Down = "unmount-step"
)

// Dir holds the sources of the mounts. It is left out of the step's layer.
const Dir = "/.torpor-mounts"

const undoFile = Dir + "/undo"

// Mount shows Source at Target, or an empty tmpfs if there is no Source.
type Mount struct {
	Source, Target string
	ReadOnly       bool
	// Bytes limits a tmpfs, unless it is zero.
	Bytes int64
	// Access, if set, is given to Source, which is made as a directory if it is missing.
	Access *Access
}

// Access is an owner and a mode.
type Access struct {
	UID, GID int
	Mode     uint32
}

// mounted is what Up leaves for Down of one mount.
type mounted struct {
	Target string
	// Made holds what had to be made of the mount point, parents first.
	Made []string
}

// Run carries out Up or Down.
func Run(args []string) error {
	switch {
	case len(args) == 2 && args[0] == Up:
		return up(args[1])
	case len(args) == 1 && args[0] == Down:
		return down()
	}
	return fmt.Errorf("unknown arguments %q", args)
}

func up(text string) error {
	var mounts []Mount
	if err := errors.Join(json.Unmarshal([]byte(text), &mounts), os.MkdirAll(Dir, 0o755)); err != nil {
		return err
	}
	// Outer mounts come first, and turn read-only last, so that inner ones can have their mount points.
	slices.SortStableFunc(mounts, func(a, b Mount) int { return len(a.Target) - len(b.Target) })
	done := make([]mounted, len(mounts))
	for i, m := range mounts {
		if err := m.mount(&done[i]); err != nil {
			return fmt.Errorf("cannot mount at %s: %w", m.Target, err)
		}
	}
	for _, m := range mounts {
		if !m.ReadOnly {
			continue
		}
		if err := unix.Mount("", m.Target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""); err != nil {
			return fmt.Errorf("cannot make %s read-only: %w", m.Target, err)
		}
	}
	record, err := json.Marshal(done)
	return errors.Join(err, os.WriteFile(undoFile, record, 0o600))
}

func (m Mount) mount(done *mounted) error {
	isDir := true
	if m.Source != "" {
		if err := m.setAccess(); err != nil {
			return err
		}
		info, err := os.Stat(m.Source)
		if err != nil {
			return err
		}
		isDir = info.IsDir()
	}
	if err := done.make(m.Target, isDir); err != nil {
		return err
	}
	done.Target = m.Target
	if m.Source != "" {
		return unix.Mount(m.Source, m.Target, "", unix.MS_BIND, "")
	}
	options := "mode=1777"
	if m.Bytes > 0 {
		options += fmt.Sprintf(",size=%d", m.Bytes)
	}
	return unix.Mount("tmpfs", m.Target, "tmpfs", unix.MS_NOSUID, options)
}

func (m Mount) setAccess() error {
	if m.Access == nil {
		return nil
	}
	if _, err := os.Stat(m.Source); err != nil {
		if err := os.MkdirAll(m.Source, 0o755); err != nil {
			return err
		}
	}
	return errors.Join(os.Chown(m.Source, m.Access.UID, m.Access.GID), unix.Chmod(m.Source, m.Access.Mode))
}

// make makes what is missing of a mount point.
func (m *mounted) make(path string, isDir bool) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := m.make(filepath.Dir(path), true); err != nil {
		return err
	}
	m.Made = append(m.Made, path)
	if isDir {
		return os.Mkdir(path, 0o755)
	}
	return os.WriteFile(path, nil, 0o644)
}

func down() error {
	record, err := os.ReadFile(undoFile)
	var done []mounted
	if err := errors.Join(err, json.Unmarshal(record, &done)); err != nil {
		return err
	}
	for _, m := range slices.Backward(done) {
		_ = unix.Unmount(m.Target, unix.MNT_DETACH) // The step may have unmounted it.
		for _, path := range slices.Backward(m.Made) {
			_ = os.Remove(path) // A folder that the step has written to stays.
		}
	}
	return nil
}
