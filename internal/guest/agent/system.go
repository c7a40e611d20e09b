package agent

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/sandbox"
)

const (
	sharedDirMode = fs.ModeSticky | 0o777

	maxSystemFileBytes = 16 << 20

	// pathVariable carries a chosen PATH past /etc/profile, which sets its own. wire.PathProfile reads it.
	pathVariable = "TORPOR_PATH"
)

func writeBootFiles() (err error) {
	for path, content := range wire.BootFiles {
		_, noDir := os.Stat(filepath.Dir(path))
		info, noFile := os.Stat(path)
		switch {
		case path == wire.PathProfile && errors.Is(noDir, fs.ErrNotExist): // No shell of this image would read it.
		case path == wire.HostsFile && noFile == nil && info.Size() > maxSystemFileBytes: // It is the user's own, such as a list of blocked names.
		default:
			err = errors.Join(err, writeSystemFile(path, content(readSystemFile(path))))
		}
	}
	return err
}

// readSystemFile returns nothing for a file that is missing, or that would stall the agent or
// use up its memory.
func readSystemFile(path string) string {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size > maxSystemFileBytes {
		return ""
	}
	text := make([]byte, stat.Size)
	size, _ := unix.Read(fd, text)
	return unsafe.String(unsafe.SliceData(text), max(size, 0)) // A copy of a large file would stay in the agent's memory.
}

// writeSystemFile leaves a file that is right alone, so that a boot writes nothing to the disk.
// It replaces a link rather than following it: resolv.conf often points into an empty /run.
func writeSystemFile(path, content string) error {
	if readSystemFile(path) == content {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return replaceSystemFile(path, content)
}

func replaceSystemFile(path string, parts ...string) error {
	return replaceFile(path, func(file *os.File) error {
		for _, part := range parts {
			if _, err := file.WriteString(part); err != nil {
				return err
			}
		}
		return file.Chmod(0o644)
	})
}

// keepTmpOnDisk removes the tmpfs that gVisor puts over an empty /tmp. Its files would count as
// memory, and be lost with it.
func keepTmpOnDisk() error {
	var stat unix.Statfs_t
	if err := unix.Statfs("/tmp", &stat); err == nil {
		if stat.Type != unix.TMPFS_MAGIC {
			return nil
		}
		if err := unix.Unmount("/tmp", unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount /tmp: %w", err)
		}
	}
	return shareDir("/tmp")
}

func openScratch() error { return shareDir(sandbox.ScratchDir) }

func shareDir(path string) error {
	if info, err := os.Stat(path); err == nil && info.Mode()&sharedDirMode == sharedDirMode {
		return nil
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	return os.Chmod(path, sharedDirMode)
}

// placeVolumes makes the guest's bind mounts match wanted. A copy of a sandbox may have other
// volumes than its source. With force, a file that is in the way of a mount is renamed.
func (a *agent) placeVolumes(wanted []*agentpb.Mount, force bool) error {
	for path, placed := range a.mounts {
		if !slices.ContainsFunc(wanted, func(mount *agentpb.Mount) bool {
			return mount.GetPath() == path && mount.GetVolumeId() == placed.GetVolumeId() && mount.GetReadOnly() == placed.GetReadOnly()
		}) {
			_ = unix.Unmount(path, unix.MNT_DETACH) // the user may have done so already
			delete(a.mounts, path)
		}
	}
	// Parent directories are mounted first, so that none hides another.
	slices.SortFunc(wanted, func(x, y *agentpb.Mount) int { return strings.Compare(x.GetPath(), y.GetPath()) })
	var failures []error
	for _, mount := range wanted {
		if a.mounts[mount.GetPath()] != nil {
			continue
		}
		if force {
			clearWayTo(mount.GetPath())
		}
		if err := bindVolume(mount); err != nil {
			failures = append(failures, fmt.Errorf("cannot mount a volume at %s: %w", mount.GetPath(), err))
			continue
		}
		a.mounts[mount.GetPath()] = mount
	}
	return errors.Join(failures...)
}

// clearWayTo renames the file or broken link that keeps path from being made a directory.
func clearWayTo(path string) {
	for ; path != "/" && path != "." && !isDir(path); path = filepath.Dir(path) {
		_ = os.Rename(path, path+".moved-"+rand.Text()[:8]) // Most do not exist, and the mount reports the rest.
	}
}

func bindVolume(mount *agentpb.Mount) error {
	if err := makeDirs(mount.GetPath(), nil); err != nil {
		return err
	}
	source := filepath.Join(sandbox.VolumesDir, mount.GetVolumeId())
	if err := unix.Mount(source, mount.GetPath(), "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if mount.GetReadOnly() {
		// The host enforces read-only. This only gives the guest a clear error and a true mount table.
		_ = unix.Mount("", mount.GetPath(), "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
	}
	return nil
}
