package doctor

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"torpor/internal/base/units"
	"torpor/internal/host/disk"
)

// comfortableSpace fits the base template, the server's reserve and a few sandboxes.
const comfortableSpace = 5 * units.GiB

// unfitFileSystems can neither hold the layers of an overlay nor back a loop device safely.
var unfitFileSystems = map[int64]string{
	unix.OVERLAYFS_SUPER_MAGIC: "overlayfs",
	unix.NFS_SUPER_MAGIC:       "NFS",
	unix.CIFS_SUPER_MAGIC:      "SMB",
	unix.SMB2_SUPER_MAGIC:      "SMB",
	unix.V9FS_MAGIC:            "9p",
	unix.FUSE_SUPER_MAGIC:      "FUSE",
	unix.MSDOS_SUPER_MAGIC:     "FAT",
	unix.EXFAT_SUPER_MAGIC:     "exFAT",
}

// nearestExisting returns the data directory, or the directory in which it would be made.
func nearestExisting(path string) string {
	for unix.Access(path, unix.F_OK) != nil && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return path
}

func checkDataDirectory(data string) (Status, string) {
	const cure = "pass a --data on ext4, XFS or Btrfs"
	dir := nearestExisting(data)
	var stat unix.Statfs_t
	if info, err := os.Stat(dir); err != nil || !info.IsDir() || unix.Statfs(dir, &stat) != nil {
		return failf("%s is not a directory: pass another --data", dir)
	}
	switch {
	case unfitFileSystems[stat.Type] != "":
		return failf("%s is on %s, which cannot hold sandboxes: %s (in a container, a volume)", data, unfitFileSystems[stat.Type], cure)
	case stat.Flags&unix.ST_RDONLY != 0:
		return failf("%s is on a read-only file system: %s that is writable", data, cure)
	case stat.Flags&unix.ST_NOEXEC != 0:
		return failf("%s is mounted noexec, and the engine runs from it: remount it with exec, or pass another --data", data)
	case stat.Type == unix.TMPFS_MAGIC:
		return warnf("%s is in memory, so a reboot loses every sandbox: %s", data, cure)
	}
	return okf("%s", data)
}

func checkDisks(data string) (Status, string) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return failf("loop devices are not available (%v): run `modprobe loop`", err)
	}
	_ = control.Close()

	modules, tools := []string{"ext4", "overlay"}, []string{"mke2fs", "e2fsck", "resize2fs"}
	detail := "images are copied by reflink"
	if !disk.CanReflink(nearestExisting(data)) {
		modules, tools = append(modules, "xfs"), append(tools, "mkfs.xfs")
		detail += ", within a pool file"
	}
	for _, module := range modules {
		// Opening a file system's context loads its module, as mounting would.
		fd, err := unix.Fsopen(module, unix.FSOPEN_CLOEXEC)
		if errors.Is(err, unix.ENODEV) {
			return failf("the kernel has no %s file system: install its extra modules and run `modprobe %[1]s`", module)
		} else if err == nil {
			_ = unix.Close(fd)
		}
	}
	for _, tool := range tools {
		if _, err := disk.FindTool(tool); err != nil {
			return failf("%v", err)
		}
	}
	return okf("%s", detail)
}

func checkSpace(data string) (Status, string) {
	space, err := disk.SpaceOf(nearestExisting(data))
	switch {
	case err != nil:
		return warnf("%v", err)
	case space.Free < comfortableSpace:
		return warnf("only %s is free, and sandboxes are paused when it runs low: make room, or pass another --data", roughly(space.Free))
	}
	return okf("%s of %s", roughly(space.Free), roughly(space.Total))
}
