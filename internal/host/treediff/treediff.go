// Package treediff lists how one mounted overlay differs from another.
//
// Two overlays of the same layers can differ only where one of their upper directories has an entry, so
// only those are visited. The trees are a guest's, and so untrusted: no link is followed, and nothing but
// directories and regular files is opened.
package treediff

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"torpor/internal/sandbox"
)

// Past these limits a result is incomplete.
const (
	MaxChanges   = 250_000
	maxPathBytes = 32 << 20
	maxDepth     = 256
	// maxNameBytes bounds the listings that are held at once. A guest can make millions of links in one directory.
	maxNameBytes = 64 << 20
	// nameOverhead is about what a name takes beyond its letters.
	nameOverhead = 48
)

// Tree is a mounted overlay that nothing writes to.
type Tree struct{ Root, Upper string }

// Options say what to compare, and what is known of the two trees.
type Options struct {
	// Path is the clean, absolute path of the one file or directory to look at.
	Path string
	// SameLayers means that both overlays have the same lower layers.
	SameLayers bool
	// SameHistory means that the later tree grew out of the earlier. Only then do equal inode numbers and
	// change times prove equal contents: two forks may write different bytes to one file in the same instant.
	SameHistory bool
}

// Kind says what happened to a path.
type Kind string

// The kinds of change.
const (
	Added   Kind = "added"
	Changed Kind = "changed"
	Removed Kind = "removed"
)

// Change describes a path as it is now, or as it was before it was removed.
type Change struct {
	Kind Kind
	Path string
	// Type is S_IFREG, S_IFDIR or another of stat's file types.
	Type uint32
	Size int64
}

// Result lists a directory before what it holds, and each directory's entries in the order of their names.
type Result struct {
	Changes    []Change
	Incomplete bool
}

// mountPoints are made by every boot, and hide what lies beneath them.
var mountPoints = []string{"/proc", "/sys", "/dev", sandbox.AgentDir, sandbox.ScratchDir, sandbox.VolumesDir}

var errEnough = errors.New("too many changes")

type comparison struct {
	Options
	Result
	pathBytes, nameBytes int
	buffers              [2][]byte
}

// Compare lists the changes that lead from before to after.
func Compare(ctx context.Context, before, after Tree, options Options) (Result, error) {
	from, fromErr := openTree(before)
	defer from.close()
	to, toErr := openTree(after)
	defer to.close()
	if err := errors.Join(fromErr, toErr); err != nil {
		return Result{}, err
	}
	c := &comparison{Options: options, buffers: [2][]byte{make([]byte, pieceBytes), make([]byte, pieceBytes)}}
	err := c.compareDirs(ctx, "", from, to, !options.SameLayers)
	if errors.Is(err, errEnough) {
		c.Incomplete, err = true, nil
	}
	return c.Result, err
}

// compareDirs visits all entries if whole is set, and otherwise those that an upper directory has.
func (c *comparison) compareDirs(ctx context.Context, path string, from, to dir, whole bool) error {
	if strings.Count(path, "/") >= maxDepth {
		c.Incomplete = true
		return nil
	}
	whole = whole || from.standsAlone() || to.standsAlone()
	defer func(held int) { c.nameBytes = held }(c.nameBytes)
	fromNames, fromErr := c.names(from, whole)
	toNames, toErr := c.names(to, whole)
	if err := errors.Join(fromErr, toErr); err != nil {
		return err
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append(fromNames, toNames...)))) {
		if err := c.compareEntries(ctx, path+"/"+name, name, from, to, whole); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) compareEntries(ctx context.Context, path, name string, from, to dir, whole bool) error {
	wanted := isWithin(path, c.Path)
	if slices.Contains(mountPoints, path) || (!wanted && !isWithin(c.Path, path)) {
		return nil
	}
	was, wasErr := from.entry(name)
	now, nowErr := to.entry(name)
	if err := errors.Join(wasErr, nowErr, ctx.Err()); err != nil {
		return err
	}
	if wanted {
		if err := c.note(ctx, path, was, now); err != nil {
			return err
		}
	}
	if !was.is(unix.S_IFDIR) && !now.is(unix.S_IFDIR) {
		return nil
	}
	fromChild, fromErr := from.child(was)
	defer fromChild.close()
	toChild, toErr := to.child(now)
	defer toChild.close()
	if err := errors.Join(fromErr, toErr); err != nil {
		return err
	}
	return c.compareDirs(ctx, path, fromChild, toChild, whole)
}

func isWithin(path, parent string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(parent, "/")+"/")
}

// note adds a change if the two entries differ.
func (c *comparison) note(ctx context.Context, path string, was, now *entry) error {
	kind, shown := Changed, now
	switch {
	case was == nil && now == nil, isBootFile(path, was, now):
		return nil
	case was == nil:
		kind = Added
	case now == nil:
		kind, shown = Removed, was
	default:
		if same, err := c.same(ctx, was, now); same || err != nil {
			return err
		}
	}
	c.pathBytes += len(path)
	if len(c.Changes) == MaxChanges || c.pathBytes > maxPathBytes {
		return errEnough
	}
	change := Change{Kind: kind, Path: path, Type: shown.Mode & unix.S_IFMT}
	if shown.is(unix.S_IFREG) {
		change.Size = shown.Size
	}
	c.Changes = append(c.Changes, change)
	return nil
}

// dir is one directory of an overlay. upper is nil if the guest has changed nothing in it, and both are nil if it does not exist.
type dir struct{ merged, upper *os.File }

func openTree(tree Tree) (dir, error) {
	merged, mergedErr := os.Open(tree.Root)
	upper, upperErr := os.Open(tree.Upper)
	return dir{merged, upper}, errors.Join(mergedErr, upperErr)
}

func (d dir) close() { _, _ = d.merged.Close(), d.upper.Close() }

// standsAlone reports whether the directory shows something else than the layers' own of that path, as it does
// after it was removed, made anew or renamed.
func (d dir) standsAlone() bool {
	if d.upper == nil {
		return d.merged == nil
	}
	return slices.ContainsFunc([]string{"trusted.overlay.opaque", "trusted.overlay.redirect"}, func(mark string) bool {
		_, err := unix.Fgetxattr(int(d.upper.Fd()), mark, nil)
		return err == nil
	})
}

func (c *comparison) names(d dir, whole bool) (all []string, _ error) {
	listed := d.upper
	if whole {
		listed = d.merged
	}
	if listed == nil {
		return nil, nil
	}
	for c.nameBytes <= maxNameBytes {
		names, err := listed.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		for _, name := range names {
			c.nameBytes += len(name) + nameOverhead
		}
		all = append(all, names...)
	}
	return nil, errEnough
}

// entry returns nil if the directory has no such name.
func (d dir) entry(name string) (*entry, error) {
	if d.merged == nil {
		return nil, nil
	}
	found := &entry{parent: d.merged, name: name}
	err := unix.Fstatat(int(d.merged.Fd()), name, &found.Stat_t, unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return found, err
}

// child opens an entry, if that is a directory.
func (d dir) child(e *entry) (child dir, err error) {
	if !e.is(unix.S_IFDIR) {
		return dir{}, nil
	}
	if child.merged, err = openIn(d.merged, e.name, unix.O_DIRECTORY); err != nil || d.upper == nil {
		return child, err
	}
	if child.upper, err = openIn(d.upper, e.name, unix.O_DIRECTORY); errors.Is(err, unix.ENOENT) {
		return child, nil
	}
	return child, err
}

func openIn(parent *os.File, name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(int(parent.Fd()), name, flags|unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}
