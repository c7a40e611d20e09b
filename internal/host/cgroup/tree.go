package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const treePrefix = "torpor-"

// Tree is the cgroup that holds all the groups of one data directory.
type Tree struct {
	name  string
	top   place
	place place

	mu sync.Mutex
	// fittedTo is the total of memory for which the tree's limit was set.
	fittedTo int64
}

// Open makes or finds the tree beneath the server's own cgroup. No other data directory on the
// host may use the same name, since Sweep ends what it finds under that name.
func Open(name string) (*Tree, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	l, err := readLayout()
	if err != nil {
		return nil, err
	}
	name = treePrefix + strings.TrimPrefix(name, treePrefix)
	tree := &Tree{name: name, top: l.top, place: l.parent.child(name)}
	if err := tree.prepare(l); err != nil {
		return nil, fmt.Errorf("cannot make cgroups (%w): %s", errors.Join(err, tree.Close()), delegationCure)
	}
	l.killOneByOne()
	_, _, _ = tree.Memory() // This sets its first limit. Later callers report a host that cannot be measured.
	return tree, nil
}

func (t *Tree) prepare(l layout) error {
	if t.place.isV2() {
		if err := l.delegate(); err != nil {
			return err
		}
	}
	for _, dir := range t.place.dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if t.place.isV2() {
		return enableControllers(t.place[unified])
	}
	return nil
}

func checkName(name string) error {
	if name == "" || strings.ContainsAny(name, "/.\n") {
		return fmt.Errorf("invalid cgroup name %q", name)
	}
	return nil
}

// Create makes an empty group. A group of that name must not exist.
func (t *Tree) Create(name string, limits Limits) (*Group, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	group := &Group{place: t.place.child(name)}
	var made []string
	undo := func(cause error) (*Group, error) {
		for _, dir := range made {
			cause = errors.Join(cause, os.Remove(dir))
		}
		return nil, fmt.Errorf("create cgroup: %w", cause)
	}
	for _, dir := range group.place.dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return undo(err)
		}
		made = append(made, dir)
	}
	if err := group.limit(limits); err != nil {
		return undo(err)
	}
	return group, nil
}

// Sweep destroys every group but those named, including the groups of an earlier server that ran
// in another cgroup. It must not run beside Create.
func (t *Tree) Sweep(keepRefs []string) error {
	var keep []string
	for _, ref := range keepRefs {
		if kept, err := parseRef(ref); err == nil {
			keep = append(keep, kept.dirs()...)
		}
	}
	// A crash can leave a group in some hierarchies only, so each is searched.
	strays := map[string]place{}
	var formerTrees []string
	for hierarchy, top := range t.top {
		for _, tree := range findDirs(top, t.name) {
			if tree != t.place[hierarchy] {
				formerTrees = append(formerTrees, tree)
			}
			for _, dir := range subdirs(tree) {
				if slices.Contains(keep, dir) {
					continue
				}
				name := filepath.Base(dir)
				for strays[name][hierarchy] != "" {
					name += "/" // The same name in another tree.
				}
				if strays[name] == nil {
					strays[name] = place{}
				}
				strays[name][hierarchy] = dir
			}
		}
	}
	var err error
	for _, stray := range strays {
		err = errors.Join(err, (&Group{place: stray}).Destroy(context.Background()))
	}
	return errors.Join(err, removeUnused(formerTrees))
}

// Close removes the tree, unless groups remain in it.
func (t *Tree) Close() error { return removeUnused(t.place.dirs()) }

func removeUnused(dirs []string) error {
	var failures error
	for _, dir := range dirs {
		if err := os.Remove(dir); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.EBUSY) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

// subdirs lists a cgroup's children. A cgroup that has just vanished has none.
func subdirs(dir string) []string {
	entries, _ := os.ReadDir(dir)
	var found []string
	for _, entry := range entries {
		if entry.IsDir() {
			found = append(found, filepath.Join(dir, entry.Name()))
		}
	}
	return found
}

func findDirs(top, name string) []string {
	var found []string
	for _, dir := range subdirs(top) {
		if filepath.Base(dir) == name {
			found = append(found, dir)
		} else {
			found = append(found, findDirs(dir, name)...)
		}
	}
	return found
}

// Ref returns a text from which TreeFreezer finds the tree.
func (t *Tree) Ref() string { return (&Group{place: t.place.child("any")}).Ref() }

// TreeFreezer returns a function that freezes or thaws all the groups of a tree, from any process.
// While the tree is frozen, no group in it can be thawed, and a new one starts frozen.
func TreeFreezer(ref string) (setFrozen func(bool) error, err error) {
	tree, err := parseRef(ref)
	for hierarchy, dir := range tree {
		tree[hierarchy] = filepath.Dir(dir)
	}
	return (&Group{place: tree}).setFrozen, err
}
