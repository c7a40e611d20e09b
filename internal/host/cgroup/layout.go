// Package cgroup limits, meters, freezes and ends the processes of a sandbox, on cgroup v1 and v2.
package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// ParentVariable names the environment variable that, on cgroup v2, puts sandboxes beneath another
// cgroup than the server's own. Its value is a path as /proc/PID/cgroup shows it.
const ParentVariable = "TORPOR_CGROUP"

// The hierarchies of v1 that Torpor uses, and the single one of v2.
const (
	cpu     = "cpu"
	cpuacct = "cpuacct"
	freezer = "freezer"
	memory  = "memory"
	pids    = "pids"
	unified = "unified"
)

// place is one cgroup: its directory in each hierarchy.
type place map[string]string

func (p place) isV2() bool { return p[unified] != "" }

// dir returns the directory that holds a controller's files.
func (p place) dir(controller string) string {
	if p.isV2() {
		return p[unified]
	}
	return p[controller]
}

// dirs lists each directory once, though v1 may mount two controllers together.
func (p place) dirs() []string { return slices.Compact(slices.Sorted(maps.Values(p))) }

func (p place) child(name string) place {
	child := make(place, len(p))
	for hierarchy, dir := range p {
		child[hierarchy] = filepath.Join(dir, name)
	}
	return child
}

// layout says where the hierarchies are mounted, and beneath which cgroup sandboxes belong.
type layout struct {
	top    place
	parent place
}

func readLayout() (layout, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return layout{}, fmt.Errorf("list cgroup mounts: %w", err)
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return layout{}, err
	}
	return findLayout(mounts, string(membership), os.Getenv(ParentVariable))
}

// findLayout chooses v1 wherever the memory controller is bound to it, as on hybrid hosts.
func findLayout(mounts []*mountinfo.Info, membership, chosenParent string) (layout, error) {
	paths := parseMembership(membership)
	hierarchies := []string{cpu, cpuacct, freezer, memory, pids}
	if _, isV1 := paths[memory]; !isV1 {
		hierarchies = []string{unified}
		if chosenParent != "" {
			paths[unified] = filepath.Join("/", chosenParent)
		} else if filepath.Base(paths[unified]) == leafName {
			paths[unified] = filepath.Dir(paths[unified])
		}
	}
	found := layout{top: place{}, parent: place{}}
	for _, hierarchy := range hierarchies {
		for _, mount := range mounts {
			within, err := filepath.Rel(mount.Root, paths[hierarchy])
			if err == nil && filepath.IsLocal(within) && carries(mount, hierarchy) {
				found.top[hierarchy] = mount.Mountpoint
				found.parent[hierarchy] = filepath.Join(mount.Mountpoint, within)
				break
			}
		}
		if found.top[hierarchy] == "" {
			return layout{}, errors.New("the " + hierarchy + " cgroup hierarchy is not mounted: mount it under /sys/fs/cgroup")
		}
	}
	return found, nil
}

func carries(mount *mountinfo.Info, hierarchy string) bool {
	if hierarchy == unified {
		return mount.FSType == "cgroup2"
	}
	return mount.FSType == "cgroup" && slices.Contains(strings.Split(mount.VFSOptions, ","), hierarchy)
}

// parseMembership maps each hierarchy in /proc/PID/cgroup to the process's path in it.
func parseMembership(text string) map[string]string {
	paths := map[string]string{}
	for line := range strings.Lines(text) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		}
		for hierarchy := range strings.SplitSeq(fields[1], ",") {
			if hierarchy == "" {
				hierarchy = unified
			}
			paths[hierarchy] = fields[2]
		}
	}
	return paths
}

// lineage lists the directories from the top of a controller's hierarchy down to the parent.
func (l layout) lineage(controller string) []string {
	dirs := []string{l.parent.dir(controller)}
	for dirs[0] != l.top.dir(controller) {
		dirs = slices.Insert(dirs, 0, filepath.Dir(dirs[0]))
	}
	return dirs
}
