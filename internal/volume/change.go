package volume

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"torpor/internal/base/units"
	"torpor/internal/host/bucketfs"
	"torpor/internal/host/capacity"
	"torpor/internal/sandbox"
)

const (
	defaultOwner = bucketfs.DefaultOwner
	maxMode      = 0o7777

	// uploadPiece is how much of an upload is read, given room and flushed at a time.
	uploadPiece = 8 * units.MiB
)

// Attributes are the owner and permissions to set. Nil ones keep their value or take the default.
type Attributes struct{ UID, GID, Mode *uint32 }

func (a Attributes) or(uid, gid, mode uint32) Attributes {
	return Attributes{cmp.Or(a.UID, &uid), cmp.Or(a.GID, &gid), cmp.Or(a.Mode, &mode)}
}

func (a Attributes) check() error {
	if a.Mode != nil && *a.Mode > maxMode {
		return sandbox.Errorf(sandbox.Invalid, "mode %d is more than %d (octal 7777): give the permission bits alone", *a.Mode, maxMode)
	}
	return nil
}

// apply sets the attributes and makes the file durable.
func (a Attributes) apply(file *os.File) error {
	id := func(value *uint32) int {
		if value == nil {
			return -1
		}
		return int(*value)
	}
	var err error
	if a.UID != nil || a.GID != nil {
		err = file.Chown(id(a.UID), id(a.GID))
	}
	if a.Mode != nil && err == nil {
		err = syscall.Fchmod(int(file.Fd()), *a.Mode)
	}
	return errors.Join(err, file.Sync())
}

func (c *Content) update(name string, attributes Attributes) error {
	file, err := c.open(name)
	if err != nil {
		return err
	}
	return errors.Join(attributes.apply(file), file.Close())
}

func (c *Content) syncParent(name string) error { return c.update(path.Dir(name), Attributes{}) }

// change checks the attributes, runs an action, and describes what it made.
func (c *Content) change(name string, attributes Attributes, action func(name string) error) (Entry, error) {
	return at(name, func(name string) (Entry, error) {
		if err := cmp.Or(attributes.check(), c.service.Reserve.Room().Check(capacity.ForNewData)); err != nil {
			return Entry{}, err
		}
		if err := action(name); err != nil {
			return Entry{}, err
		}
		return c.stat(name)
	})
}

// Update changes the owner or permissions of a path.
func (c *Content) Update(name string, attributes Attributes) (Entry, error) {
	return c.change(name, attributes, func(name string) error { return c.update(name, attributes) })
}

// MakeDir makes a folder. With parents it is like mkdir -p.
func (c *Content) MakeDir(name string, attributes Attributes, parents bool) (Entry, error) {
	return c.change(name, attributes, func(name string) error {
		if parents {
			return c.makeDirs(name, attributes)
		}
		return c.makeDir(name, attributes)
	})
}

func (c *Content) makeDir(name string, attributes Attributes) error {
	if err := c.root.Mkdir(name, 0o700); err != nil {
		return err
	}
	return errors.Join(c.update(name, attributes.or(defaultOwner, defaultOwner, 0o755)), c.syncParent(name))
}

func (c *Content) makeDirs(name string, attributes Attributes) error {
	switch info, err := c.root.Stat(name); {
	case err == nil && !info.IsDir():
		return syscall.ENOTDIR
	case !errors.Is(err, fs.ErrNotExist) || name == ".":
		return err
	}
	if err := c.makeDirs(path.Dir(name), Attributes{UID: attributes.UID, GID: attributes.GID}); err != nil {
		return err
	}
	if err := c.makeDir(name, attributes); !errors.Is(err, fs.ErrExist) { // Another request may have made the folder.
		return err
	}
	return nil
}

// Write stores a file, and any folders above it. It replaces an old one only if replace is set,
// and only once all of data has arrived.
func (c *Content) Write(name string, data io.Reader, attributes Attributes, replace bool) (Entry, error) {
	return c.change(name, attributes, func(name string) error {
		switch old, err := c.stat(name); {
		case err == nil && old.Type.IsDir():
			return syscall.EISDIR
		case err == nil && !replace:
			return fs.ErrExist
		case err == nil && old.Type.IsRegular():
			attributes = attributes.or(old.UID, old.GID, old.Mode)
		}
		if err := c.makeDirs(path.Dir(name), Attributes{UID: attributes.UID, GID: attributes.GID}); err != nil {
			return err
		}
		partial := path.Join(path.Dir(name), sandbox.NewID(".torpor-upload-"))
		file, err := c.root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL|bucketfs.NoUploadAtClose, 0o600)
		if err != nil {
			return err
		}
		if err = c.fill(file, data); err == nil {
			err = attributes.or(defaultOwner, defaultOwner, 0o644).apply(file)
		}
		if err = cmp.Or(err, file.Close()); err == nil {
			err = c.root.Rename(partial, name)
		}
		if err != nil {
			_ = c.root.Remove(partial)
			return err
		}
		return c.syncParent(name)
	})
}

// fill reserves room only for bytes that have arrived, so a client that stalls has none reserved.
func (c *Content) fill(file *os.File, data io.Reader) error {
	var piece bytes.Buffer
	for {
		n, err := piece.ReadFrom(io.LimitReader(data, uploadPiece))
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return sandbox.Errorf(sandbox.Invalid, "the upload was cut short, and nothing was changed: send it again")
		} else if err != nil || n == 0 {
			return err
		}
		release, err := c.reserveRoom(n)
		if err != nil {
			return err
		}
		_, err = piece.WriteTo(file)
		// Only what is flushed shows in the host's free space.
		err = cmp.Or(err, c.flush(file))
		release()
		if err != nil {
			return err
		}
	}
}

// Remove deletes a path and all beneath it. A link is removed, not followed.
func (c *Content) Remove(name string) error {
	_, err := at(name, func(name string) (Entry, error) {
		if name == "." {
			return Entry{}, sandbox.Errorf(sandbox.Invalid, "the root of a volume cannot be removed: delete the volume, or what is in it")
		}
		entry, err := c.stat(name)
		if err != nil {
			return entry, err
		}
		return entry, cmp.Or(c.root.RemoveAll(name), c.syncParent(name))
	})
	return err
}
