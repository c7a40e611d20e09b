package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

// These options are format 1 of an image. Stored disks and memory images depend on them, so a
// change needs a new label and must leave images with the old one mounting as they did.
const (
	formatLabel = "torpor-1"
	blockSize   = 4096
	ext4Feature = "none,has_journal,ext_attr,dir_index,filetype,extent,64bit,flex_bg,sparse_super," +
		"large_file,huge_file,dir_nlink,extra_isize,metadata_csum"
	// A new sparse file reads as zeros, so neither the inode tables nor the journal need writing.
	ext4Layout  = "lazy_itable_init=1,lazy_journal_init=1,packed_meta_blocks=1,root_owner=0:0"
	ext4Options = "discard,noinit_itable,errors=remount-ro"
	// Without redirect_dir, renaming a template's directory fails. xino keeps inode numbers stable.
	overlayOptions = "redirect_dir=on,xino=on,index=off,metacopy=off"
	// gVisor honours a guest's setuid bits by itself. The host must not.
	mountFlags = unix.MS_NOATIME | unix.MS_NOSUID | unix.MS_NODEV

	upperDir = "upper" // of a root disk: the guest's changes to its template
	workDir  = "work"  // of a root disk: overlayfs's own
	dataDir  = "data"  // of a plain disk: the tree, which thus shows no lost+found
)

// The sizes that an image may have.
const (
	MinSize = 16 << 20
	MaxSize = 8 << 40
)

const (
	blankPrefix = ".blank-" + formatLabel + "-"
	maxBlanks   = 32
)

// Create makes an empty image. The first of each size is formatted; the rest are clones of that.
func (s *Store) Create(ctx context.Context, name string, bytes int64) error {
	if bytes < MinSize || bytes > MaxSize {
		return sandbox.Errorf(sandbox.Invalid, "a disk must hold between %s and %s", units.FormatSize(MinSize), units.FormatSize(MaxSize))
	}
	return s.Import(ctx, name, func(file *os.File) error {
		blank, err := s.openBlank(ctx, bytes/blockSize*blockSize)
		if err != nil {
			return err
		}
		defer release(blank)
		return reflink(file, blank)
	})
}

func (s *Store) openBlank(ctx context.Context, bytes int64) (*os.File, error) {
	path := filepath.Join(s.dir, blankPrefix+strconv.FormatInt(bytes, 10))
	if blank, err := os.Open(path); err == nil {
		return blank, nil
	}
	s.blankMu.Lock()
	defer s.blankMu.Unlock()
	if blank, err := os.Open(path); !errors.Is(err, fs.ErrNotExist) {
		return blank, err
	}
	s.limitBlanks()
	err := publish(path, func(file *os.File) error {
		if err := file.Truncate(bytes); err != nil {
			return err
		}
		return runOn(ctx, file, "mke2fs", "-q", "-F", "-L", formatLabel, "-O", ext4Feature, "-E", ext4Layout,
			"-b", strconv.Itoa(blockSize), "-I", "256", "-i", "8192", "-m", "0")
	})
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

// limitBlanks empties the cache when it is full. Failing to do so costs only a little space.
func (s *Store) limitBlanks() {
	entries, _ := fs.Glob(os.DirFS(s.dir), blankPrefix+"*")
	if len(entries) >= maxBlanks {
		for _, name := range entries {
			_ = os.Remove(filepath.Join(s.dir, name))
		}
	}
}

// Where the superblock keeps its magic number, which is followed by its state.
const (
	magicOffset    = 1024 + 0x38
	stateHasErrors = 0x2
)

// ensureSound refuses an image that is no file system, and repairs one in which the kernel has
// recorded errors if that is safe. An image that was merely not unmounted needs nothing: the kernel
// replays its journal.
func (s *Store) ensureSound(ctx context.Context, image *os.File) error {
	var fields [4]byte
	if _, err := image.ReadAt(fields[:], magicOffset); err != nil || binary.LittleEndian.Uint16(fields[:]) != unix.EXT4_SUPER_MAGIC {
		return damaged(image.Name(), "it has no superblock")
	}
	if binary.LittleEndian.Uint16(fields[2:])&stateHasErrors == 0 {
		return nil
	}
	// A trial on a clone leaves the image untouched unless every repair is a safe one.
	trial, err := nameless(s.dir)
	if err != nil {
		return err
	}
	defer release(trial)
	if err := reflink(trial, image); err != nil {
		return err
	}
	if err := preen(ctx, trial, image.Name()); err != nil {
		return err
	}
	return preen(context.WithoutCancel(ctx), image, image.Name())
}

func preen(ctx context.Context, file *os.File, path string) error {
	const corrected, uncorrected = 1, 4
	err := runOn(ctx, file, "e2fsck", "-p")
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		switch code := exit.ExitCode(); {
		case code == corrected:
			return nil
		case code >= uncorrected:
			return damaged(path, "it has errors that cannot be repaired without risk")
		}
	}
	return err
}

// damaged passes the image's path as an argument of type error, so that only the operator sees it.
func damaged(path string, reason any) error {
	cure := fmt.Errorf("%v; copy %s and repair it with e2fsck", reason, path)
	return sandbox.Errorf(sandbox.Damaged, "the disk is damaged and has been kept, so roll back to a snapshot "+
		"or ask the operator to repair it: %w", cure)
}
