package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// leafName is where the parent's own processes go. On v2 a cgroup may hold processes or hand
// controllers to its children, but not both.
const leafName = "torpor.leaf"

const delegationCure = "start the server from its systemd unit, or with " +
	"`systemd-run --scope -p Delegate=yes torpor serve`; in a container, make /sys/fs/cgroup writable"

var v2Controllers = []string{cpu, memory, pids}

// delegate makes the controllers of v2 available to the parent's children.
func (l layout) delegate() error {
	parent := l.parent[unified]
	// A login session is often not given the cpu controller, so its ancestors must pass it down.
	if len(missingControllers(parent, "cgroup.controllers")) > 0 {
		lineage := l.lineage(unified)
		for _, ancestor := range lineage[:len(lineage)-1] {
			if err := enableControllers(ancestor); err != nil {
				return err
			}
		}
	}
	// Processes may fork while they are being moved, so it can take several rounds.
	return poll(context.Background(), func() (bool, error) {
		err := enableControllers(parent)
		if errors.Is(err, unix.EBUSY) {
			return false, moveToLeaf(parent)
		}
		return true, err
	})
}

func missingControllers(dir, listing string) []string {
	text, _ := read(dir, listing) // An unreadable list offers nothing.
	present := strings.Fields(text)
	return slices.DeleteFunc(slices.Clone(v2Controllers), func(name string) bool { return slices.Contains(present, name) })
}

func enableControllers(dir string) error {
	missing := missingControllers(dir, "cgroup.subtree_control")
	if len(missing) == 0 {
		return nil
	}
	if err := write(dir, "cgroup.subtree_control", "+"+strings.Join(missing, " +")); err != nil {
		return fmt.Errorf("enable controllers %s: %w", strings.Join(missing, ", "), err)
	}
	return nil
}

// moveToLeaf moves the server, and whatever shares its cgroup, one level down. They stay under the
// same limits and in the same systemd unit.
func moveToLeaf(parent string) error {
	leaf := filepath.Join(parent, leafName)
	if err := os.Mkdir(leaf, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	members, err := readPIDs(parent)
	if err != nil {
		return err
	}
	for _, pid := range members {
		if err := write(leaf, "cgroup.procs", strconv.Itoa(pid)); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("move process %d: %w", pid, err)
		}
	}
	return nil
}

// Check reports which version of cgroups the host runs and whether Open can be expected to work.
// It changes nothing.
func Check() (version int, err error) {
	l, err := readLayout()
	if err != nil {
		return 0, err
	}
	version = 1
	if l.parent.isV2() {
		version = 2
		if missing := missingControllers(l.top[unified], "cgroup.controllers"); len(missing) > 0 {
			return version, fmt.Errorf("cgroup controllers are not available (%s): "+
				"enable them on the kernel's command line, or delegate them to this container", strings.Join(missing, ", "))
		}
	}
	for _, dir := range l.parent.dirs() {
		if err := unix.Access(dir, unix.W_OK); err != nil {
			return version, fmt.Errorf("cannot make cgroups in %s (%w): %s", dir, err, delegationCure)
		}
	}
	return version, nil
}
