package agent

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// pinned holds what the agent needs of /dev, /proc and /sys. It is opened before any other process
// exists, so that root cannot keep commands from starting by removing, covering or unmounting those.
var pinned struct {
	null                     int
	terminals, proc, cgroups pinnedDir
}

func pinSystemFiles() error {
	const cgroupPath = "/sys/fs/cgroup"
	if err := unix.Mount("cgroup2", cgroupPath, "cgroup2", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount cgroup2, which needs runsc's --in-sandbox-cgroup=v2: %w", err)
	}
	null, nullErr := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	// Terminals come from the guest's own mount, since programs look theirs up by its path.
	terminals, terminalsErr := unix.Open("/dev/pts", unix.O_PATH|unix.O_CLOEXEC, 0)
	// These two are private copies of their mounts, which no remount reaches.
	proc, procErr := unix.OpenTree(unix.AT_FDCWD, "/proc", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	cgroups, cgroupsErr := unix.OpenTree(unix.AT_FDCWD, cgroupPath, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	pinned.null, pinned.terminals, pinned.proc, pinned.cgroups = null, pinnedDir(terminals), pinnedDir(proc), pinnedDir(cgroups)
	return errors.Join(nullErr, terminalsErr, procErr, cgroupsErr)
}

// pinnedDir is the descriptor of a directory. An os.Root would work, but it takes a system call for
// each part of a path, and those are slow in a guest.
type pinnedDir int

func (d pinnedDir) open(name string, flags int) (int, error) {
	return unix.Openat(int(d), name, flags|unix.O_CLOEXEC, 0)
}

// read returns nothing for a file that is gone, as those of a process or cgroup may be at any time.
func (d pinnedDir) read(name string) string {
	fd, err := d.open(name, unix.O_RDONLY)
	if err != nil {
		return ""
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	text, _ := io.ReadAll(file)
	return string(text)
}

func (d pinnedDir) write(name, text string) error {
	fd, err := d.open(name, unix.O_WRONLY)
	if err != nil {
		return err
	}
	_, err = unix.Write(fd, []byte(text))
	return errors.Join(err, unix.Close(fd))
}

// links returns the targets of the symbolic links in a directory.
func (d pinnedDir) links(name string) []string {
	fd, err := d.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	var targets []string
	buffer := make([]byte, unix.PathMax)
	for _, link := range names {
		if size, err := unix.Readlinkat(fd, link, buffer); err == nil {
			targets = append(targets, string(buffer[:size]))
		}
	}
	return targets
}
