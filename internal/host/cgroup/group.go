package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Group holds the processes of one sandbox. It is safe for concurrent use.
type Group struct {
	place place

	// mu keeps Freeze and Destroy away while Start has a thread of the server inside the group.
	mu sync.Mutex
}

// refFormat begins every reference. The rest is a URL query from hierarchy to directory.
const refFormat = "1:"

// Ref returns a text to store, from which Adopt finds the group again.
func (g *Group) Ref() string {
	dirs := url.Values{}
	for hierarchy, dir := range g.place {
		dirs.Set(hierarchy, dir)
	}
	return refFormat + dirs.Encode()
}

func parseRef(ref string) (place, error) {
	query, known := strings.CutPrefix(ref, refFormat)
	dirs, err := url.ParseQuery(query)
	valid := known && err == nil && len(dirs) > 0
	found := place{}
	for hierarchy := range dirs {
		found[hierarchy] = dirs.Get(hierarchy)
		valid = valid && strings.HasPrefix(filepath.Base(filepath.Dir(found[hierarchy])), treePrefix)
	}
	if !valid {
		return nil, fmt.Errorf("invalid cgroup reference %q", ref)
	}
	return found, nil
}

// Adopt finds a group that an earlier server made, whichever cgroup this server is in. The error
// wraps fs.ErrNotExist if the group is gone.
func Adopt(ref string) (*Group, error) {
	found, err := parseRef(ref)
	if err != nil {
		return nil, err
	}
	for _, dir := range found.dirs() {
		if _, err := os.Stat(dir); err != nil {
			return nil, fmt.Errorf("adopt cgroup: %w", err)
		}
	}
	return &Group{place: found}, nil
}

// PIDs lists the processes in the group.
func (g *Group) PIDs() ([]int, error) { return others(g.place.dir(freezer)) }

// others lists the group's processes without the server, which v1 includes during Start.
func others(dir string) ([]int, error) {
	members, err := readPIDs(dir)
	self := os.Getpid()
	return slices.DeleteFunc(members, func(pid int) bool { return pid == self }), err
}

// Freeze returns once every process has stopped. If it fails, the group is left thawed.
func (g *Group) Freeze(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	dir := g.place.dir(freezer)
	err := poll(ctx, func() (bool, error) {
		// Asking again makes v1 retry the tasks that it missed.
		if err := g.setFrozen(true); err != nil {
			return false, err
		}
		if g.place.isV2() {
			events, err := readTable(dir, "cgroup.events")
			return events["frozen"] == 1, err
		}
		state, err := read(dir, "freezer.state")
		return state == "FROZEN", err
	})
	if err != nil {
		return fmt.Errorf("freeze cgroup: %w", errors.Join(err, g.setFrozen(false)))
	}
	return nil
}

// Thaw lets the processes run again.
func (g *Group) Thaw() error {
	if err := g.setFrozen(false); err != nil {
		return fmt.Errorf("thaw cgroup: %w", err)
	}
	return nil
}

func (g *Group) setFrozen(frozen bool) error {
	v1, v2 := "THAWED", "0"
	if frozen {
		v1, v2 = "FROZEN", "1"
	}
	if g.place.isV2() {
		return write(g.place[unified], "cgroup.freeze", v2)
	}
	return write(g.place[freezer], "freezer.state", v1)
}

// Frozen reports whether the group is frozen or on its way there.
func (g *Group) Frozen() (bool, error) {
	name := "freezer.self_freezing"
	if g.place.isV2() {
		name = "cgroup.freeze"
	}
	frozen, err := readNumber(g.place.dir(freezer), name)
	return frozen == 1, err
}

// Destroy kills the processes and removes the group. Frozen processes do not run again. It is no
// error if the group is already gone.
func (g *Group) Destroy(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	err := poll(ctx, func() (bool, error) {
		if err := g.kill(); err != nil {
			return false, err
		}
		for _, dir := range g.place.dirs() {
			if err := os.Remove(dir); errors.Is(err, unix.EBUSY) {
				return false, nil
			} else if err != nil && !isGone(err) {
				return false, err
			}
		}
		return true, nil
	})
	if err != nil {
		return fmt.Errorf("destroy cgroup: %w", err)
	}
	return nil
}

// Doom makes sure that the processes of the group that ref names never run again, and waits for
// nothing: in a frozen tree they may die only once it is thawed.
func Doom(ref string) error {
	found, err := parseRef(ref)
	if err != nil {
		return err
	}
	return (&Group{place: found}).kill()
}

func (g *Group) kill() error {
	// cgroup.kill came with Linux 5.14.
	if g.place.isV2() && write(g.place[unified], "cgroup.kill", "1") == nil {
		return nil
	}
	for _, dir := range g.place.dirs() {
		members, err := others(dir)
		if err != nil && !isGone(err) {
			return err
		}
		for _, pid := range members {
			if err := unix.Kill(pid, unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("kill process %d: %w", pid, err)
			}
		}
	}
	// On v1 a frozen process dies only once it is thawed.
	if g.place[freezer] != "" {
		if err := g.setFrozen(false); err != nil && !isGone(err) {
			return err
		}
	}
	return nil
}

func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) }
