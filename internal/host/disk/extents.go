package disk

import (
	"errors"
	"fmt"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The FIEMAP request and its flags, which x/sys does not name.
const (
	ioctlFiemap     = 0xc020660b
	fiemapSync      = 0x1
	extentLast      = 0x1
	extentUnwritten = 0x800
	extentShared    = 0x2000
)

// extent is the kernel's fiemap_extent.
type extent struct {
	logical, physical, length int64
	_                         [2]uint64
	flags                     uint32
	_                         [3]uint32
}

func (e extent) end() int64 { return e.logical + e.length }

// extentsOf returns, in order, where a file's data lies. What they leave out reads as zeros.
func extentsOf(file *os.File) (all []extent, err error) {
	var request struct {
		start, length            int64
		flags, mapped, wanted, _ uint32
		extents                  [512]extent
	}
	for {
		request.length, request.flags, request.wanted = math.MaxInt64-request.start, fiemapSync, uint32(len(request.extents))
		//nolint:gosec // The kernel's fiemap.
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), ioctlFiemap, uintptr(unsafe.Pointer(&request))); errno != 0 {
			return nil, fmt.Errorf("map extents: %w", errno)
		}
		if request.mapped == 0 {
			return all, nil
		}
		for _, e := range request.extents[:request.mapped] {
			if e.flags&extentUnwritten == 0 {
				all = append(all, e)
			}
			request.start = e.end()
		}
	}
}

// Changes visits, in order, the ranges in which two clones may differ, and reads no data. Neither may be
// written to meanwhile. A block that they share is equal, since a write to a shared block goes to a new one.
//
// After an error nothing is known.
func Changes(before, after *os.File, visit func(offset, length int64)) error {
	var first, second unix.Stat_t
	if err := errors.Join(unix.Fstat(int(before.Fd()), &first), unix.Fstat(int(after.Fd()), &second)); err != nil {
		return err
	} else if !tellsChanges(after) || first.Dev != second.Dev || first.Size != second.Size {
		return errors.ErrUnsupported
	}
	old, oldErr := extentsOf(before)
	current, currentErr := extentsOf(after)
	if err := errors.Join(oldErr, currentErr); err != nil {
		return err
	}
	for at := int64(0); at < second.Size; {
		was, wasUntil := placeOf(&old, at)
		is, isUntil := placeOf(&current, at)
		until := min(wasUntil, isUntil, second.Size)
		if was != is || is == unknownPlace {
			visit(at, until-at)
		}
		at = until
	}
	return nil
}

// tellsChanges trusts only XFS to give each block an address of its own, which never moves.
func tellsChanges(file *os.File) bool {
	var system unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &system) == nil && system.Type == unix.XFS_SUPER_MAGIC
}

// The places that are no address.
const (
	inHole       = -1
	unknownPlace = -2
)

// placeOf returns the address of a file's byte, and the offset up to which the next bytes follow it.
// It drops the extents that lie before that byte.
func placeOf(extents *[]extent, at int64) (place, until int64) {
	for len(*extents) > 0 && (*extents)[0].end() <= at {
		*extents = (*extents)[1:]
	}
	if len(*extents) == 0 {
		return inHole, math.MaxInt64
	}
	switch e := (*extents)[0]; {
	case at < e.logical:
		return inHole, e.logical
	case e.flags&^extentLast != extentShared:
		return unknownPlace, e.end()
	default:
		return e.physical + at - e.logical, e.end()
	}
}

// unsharedBytes returns the space that removing a file would free, or zero if that cannot be told.
func unsharedBytes(path string) (bytes int64) {
	file, err := os.Open(path)
	if err != nil {
		return 0
	}
	defer release(file)
	extents, _ := extentsOf(file)
	for _, e := range extents {
		if e.flags&extentShared == 0 {
			bytes += e.length
		}
	}
	return bytes
}
