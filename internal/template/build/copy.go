package build

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	mode "github.com/tonistiigi/dchapes-mode"

	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
)

// Copy says where files go in a template.
type Copy struct {
	// Patterns select the files. Of a directory, only the contents are copied.
	Patterns []string
	// To is absolute. It is a directory if it ends in a slash, or already is one.
	To string
	// Owner is as for chown. Without it, files from a stage keep theirs and all others are root's.
	Owner string
	// Mode is as for chmod. Without it, files keep theirs.
	Mode string
	// Unpack copies the contents of tar archives rather than the archives.
	Unpack bool
	// Parents keeps the folders above each match, from the root or from a "/./" in its pattern.
	Parents bool
	// Exclude holds patterns, as in .dockerignore, for what to leave out of each match.
	Exclude []string
}

// Mode changes the mode of a file.
type Mode func(entry *tar.Header)

// ParseMode reads a Copy's Mode, which is octal or symbolic.
func ParseMode(text string) (Mode, error) {
	if bits, err := strconv.ParseUint(text, 8, 12); err == nil {
		return func(entry *tar.Header) { entry.Mode = int64(bits) }, nil
	}
	changes, err := mode.ParseWithUmask(text, 0)
	if err != nil || strings.ContainsAny(text, "0123456789") {
		return nil, sandbox.Errorf(sandbox.Invalid, "%.40q is not a mode: write it like 755 or u+x", text)
	}
	return func(entry *tar.Header) {
		changed := changes.Apply(entry.FileInfo().Mode())
		entry.Mode = int64(changed.Perm())
		for flag, bit := range map[fs.FileMode]int64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000} {
			if changed&flag != 0 {
				entry.Mode |= bit
			}
		}
	}, nil
}

// CopyFiles copies from a directory that a user sent. The step runs again when the names, modes
// or contents of the selected files change.
func (b *Builder) CopyFiles(ctx context.Context, state *State, dir string, c Copy) error {
	return b.copyFrom(ctx, state, dir, InContext, c)
}

// InContext ends the message for a file that the user has not sent.
const InContext = "the build context: check the path, and .dockerignore"

func (b *Builder) copyFrom(ctx context.Context, state *State, dir, where string, c Copy) error {
	source, err := layer.Open(dir)
	if err != nil {
		return err
	}
	defer source.Close()
	matches, err := c.match(source, where)
	if err != nil {
		return err
	}
	sum := sha256.New()
	for _, m := range matches {
		err := c.walk(source, m.name, func(e *tar.Header, contents io.Reader) error {
			_, _ = fmt.Fprintf(sum, "%q %q %c %o %q %d %q\n", m.name, e.Name, e.Typeflag, e.Mode, e.Linkname, e.Size, e.PAXRecords)
			if contents == nil {
				return context.Cause(ctx)
			}
			_, err := io.Copy(sum, contents)
			return err
		})
		if err != nil {
			return err
		}
	}
	return b.edit(ctx, state, []any{"copy", c, sum.Sum(nil)}, func(writer *layer.Writer) error {
		return c.run(ctx, source, matches, writer, false)
	})
}

// CopyFromStage copies from the files of another state.
func (b *Builder) CopyFromStage(ctx context.Context, state *State, stage State, c Copy) error {
	return b.edit(ctx, state, []any{"copy-from", c, stage.Layers}, func(writer *layer.Writer) error {
		return b.View(stage, func(source *layer.Tree) error {
			matches, err := c.match(source, "that stage")
			if err != nil {
				return err
			}
			return c.run(ctx, source, matches, writer, true)
		})
	})
}

// CopyText copies a file of that name and text, and ignores c.Patterns.
func (b *Builder) CopyText(ctx context.Context, state *State, name, text string, c Copy) error {
	return b.copyOne(ctx, state, name, 0o644, c, func(file io.Writer) error {
		_, err := io.WriteString(file, text)
		return err
	})
}

// copyOne copies a file that write makes, and ignores c.Patterns.
func (b *Builder) copyOne(ctx context.Context, state *State, name string, perm fs.FileMode, c Copy, write func(io.Writer) error) error {
	work, err := b.Layers.NewWork()
	if err != nil {
		return err
	}
	defer func() { _ = layer.RemoveWork(work) }()
	if name = path.Base(path.Join("/", name)); name == "/" {
		name = "download"
	}
	file, err := os.Create(path.Join(work, name))
	if err != nil {
		return sandbox.Errorf(sandbox.Invalid, "%.200q cannot be the name of a file", name)
	}
	if err := errors.Join(write(b.Budget.Limit(ctx, file)), file.Chmod(perm), file.Close()); err != nil {
		return err
	}
	c.Patterns, c.Parents = []string{"*"}, false
	return b.CopyFiles(ctx, state, work, c)
}

// MakeWorkdir makes dir the state's working directory. If it has to be made, it is the user's.
func (b *Builder) MakeWorkdir(ctx context.Context, state *State, dir string) error {
	state.Workdir = path.Clean(state.Path(dir))
	owner := cmp.Or(state.User, Root)
	return b.edit(ctx, state, []any{"workdir", state.Workdir, owner}, func(writer *layer.Writer) error {
		if writer.Tree.IsDir(state.Workdir) {
			return nil
		}
		account, err := lookup(writer.Tree, owner)
		if err != nil {
			return err
		}
		writer.Owner = account.Owner
		return writer.MakeDirs(ctx, state.Workdir)
	})
}

// copier writes the entries of one Copy.
type copier struct {
	Copy
	writer *layer.Writer
	chmod  Mode
}

func (c Copy) run(ctx context.Context, source *layer.Tree, matches []match, writer *layer.Writer, keepOwners bool) error {
	copying := copier{Copy: c, writer: writer}
	if c.Owner != "" {
		account, err := lookup(writer.Tree, c.Owner)
		if err != nil {
			return err
		}
		writer.Owner = account.Owner
	}
	if c.Mode != "" {
		var err error
		if copying.chmod, err = ParseMode(c.Mode); err != nil {
			return err
		}
	}
	intoDir := strings.HasSuffix(c.To, "/") || writer.Tree.IsDir(c.To)
	for _, m := range matches {
		name := m.name
		if c.Unpack && !source.IsDir(name) {
			if unpacked, err := copying.unpack(ctx, source, name); err != nil {
				return err
			} else if unpacked {
				continue
			}
		}
		to := c.To
		if c.Parents {
			to = path.Join(to, strings.TrimPrefix(name, m.root))
		} else if !source.IsDir(name) && intoDir {
			to = path.Join(to, path.Base(name))
		} else if !source.IsDir(name) && len(matches) > 1 {
			return sandbox.Errorf(sandbox.Invalid, "several files cannot all become %.200q: end it with a slash", c.To)
		}
		if err := c.walk(source, name, copying.into(ctx, to, keepOwners)); err != nil {
			return err
		}
	}
	return nil
}

// unpack reports false if the file is no archive.
func (c copier) unpack(ctx context.Context, source *layer.Tree, name string) (bool, error) {
	file, err := source.Open(name)
	if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }()
	plain, err := layer.DecompressAny(file)
	if err != nil {
		return false, nil // it only begins like a compressed file
	}
	defer func() { _ = plain.Close() }()
	const magicAt, magic = 257, "ustar"
	stream := bufio.NewReader(plain)
	if head, _ := stream.Peek(magicAt + len(magic)); len(head) <= magicAt || string(head[magicAt:]) != magic {
		return false, nil
	}
	return true, layer.ReadTar(stream, c.into(ctx, c.To, true))
}

// into returns a Visit that writes entries beneath to, which is also what "." becomes.
func (c copier) into(ctx context.Context, to string, keepOwners bool) layer.Visit {
	return func(entry *tar.Header, contents io.Reader) error {
		top := path.Join("/", entry.Name) == "/"
		entry.Name = path.Join(to, path.Join("/", entry.Name))
		if entry.Typeflag == tar.TypeLink {
			entry.Linkname = path.Join(to, path.Join("/", entry.Linkname))
		}
		existing, err := c.writer.Tree.Lstat(entry.Name)
		isDir := err == nil && existing.IsDir()
		switch {
		case entry.Typeflag != tar.TypeDir && isDir:
			return sandbox.Errorf(sandbox.Invalid, "%.200q is a directory, and a file cannot replace it", entry.Name)
		case entry.Typeflag == tar.TypeDir && (top || (err == nil && !isDir)):
			// A link to a directory, such as /bin in Debian, stays a link.
			return c.writer.MakeDirs(ctx, entry.Name)
		}
		if c.Owner != "" || !keepOwners {
			entry.Uid, entry.Gid = c.writer.Owner.UID, c.writer.Owner.GID
		}
		if c.chmod != nil {
			c.chmod(entry)
		}
		return c.writer.Add(ctx, entry, contents)
	}
}
