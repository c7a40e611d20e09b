package isolate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	ioctlThaw = 0xc0045878 // FITHAW
	loopMajor = "7:"
)

type mount struct {
	device, root, path, kind string
	options                  []string
}

var unescapePath = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

func readMounts() []mount { return readMountsOf("/proc/self") }

func readMountsOf(process string) []mount {
	table, _ := os.ReadFile(process + "/mountinfo")
	var mounts []mount
	for line := range strings.Lines(string(table)) {
		before, after, _ := strings.Cut(line, " - ")
		left, right := strings.Fields(before), strings.Fields(after)
		if len(left) < 5 || len(right) < 2 {
			continue
		}
		mounts = append(mounts, mount{
			device:  left[2],
			root:    unescapePath.Replace(left[3]),
			path:    unescapePath.Replace(left[4]),
			kind:    right[0],
			options: strings.Split(right[len(right)-1], ","),
		})
	}
	return mounts
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// Mounts lists the mount points at or beneath dir, oldest first.
func Mounts(dir string) []string {
	var paths []string
	for _, mount := range readMounts() {
		if within(mount.path, dir) {
			paths = append(paths, mount.path)
		}
	}
	return paths
}

// LoopDevices maps each loop device whose file is beneath dir to that file.
func LoopDevices(dir string) map[string]string {
	devices := map[string]string{}
	attributes, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, attribute := range attributes {
		if file, err := os.ReadFile(attribute); err == nil && within(string(file), dir) {
			name := filepath.Base(filepath.Dir(filepath.Dir(attribute)))
			devices["/dev/"+name] = strings.TrimSpace(string(file))
		}
	}
	return devices
}

// thawMounts thaws the disk images that are mounted beneath dir. One that is unmounted while
// frozen holds its loop device until the host reboots.
func thawMounts(dir string) {
	for _, mount := range readMounts() {
		if within(mount.path, dir) && strings.HasPrefix(mount.device, loopMajor) {
			thaw(mount.path)
		}
	}
}

func thaw(path string) {
	if root, err := os.Open(path); err == nil {
		_ = unix.IoctlSetInt(int(root.Fd()), ioctlThaw, 0) // fails unless frozen
		_ = root.Close()
	}
}

// Release frees every mount and loop device at or beneath dir, as a reboot would.
func Release(dir string) error { return release(dir, "") }

// ReleaseBeneath is Release, but leaves a mount at dir itself.
func ReleaseBeneath(dir string) error { return release(dir, dir) }

func release(dir, keep string) error {
	thawMounts(dir)
	return retry(func() error {
		var failure error
		// An image goes before the file system that holds it, whose path its loop device shows.
		for _, path := range slices.Backward(Mounts(dir)) {
			if path == keep {
				continue
			}
			detachLoops(path)
			if err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW); err != nil {
				failure = errors.Join(failure, fmt.Errorf("unmount %s: %w", path, err))
			} else {
				detachCopies(path)
			}
		}
		if left := detachLoops(dir); left > 0 {
			failure = errors.Join(failure, fmt.Errorf("%d loop devices are still attached", left))
		}
		return failure
	})
}

// detachCopies ends the copies that other mount namespaces have of a mount that was at point. Another
// server's waiting guests have such copies, which would hold the loop device. Only removing the mount
// point ends them, so it is removed and made again.
func detachCopies(point string) {
	if info, err := os.Lstat(point); err == nil && info.IsDir() && os.Remove(point) == nil {
		_ = os.Mkdir(point, info.Mode().Perm())
	}
}

// detachLoops returns how many devices it found. Each goes once its last user has.
func detachLoops(dir string) int {
	devices := LoopDevices(dir)
	for path, file := range devices {
		device, err := os.Open(path)
		if err != nil {
			continue
		}
		// Device numbers are shared with the host, so look again now that this one is held.
		if LoopDevices(dir)[path] == file {
			_ = unix.IoctlSetInt(int(device.Fd()), unix.LOOP_CLR_FD, 0)
		}
		_ = device.Close()
	}
	return len(devices)
}
