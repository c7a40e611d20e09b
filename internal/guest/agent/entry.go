package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"torpor/internal/guest/wire/filesystempb"
)

const (
	metadataPrefix = "user.e2b."
	maxXattrBytes  = 8 << 10
)

// describe returns the entry at path. A link has the type and mode of its target, if it has one.
func describe(all accounts, path string) (*filesystempb.EntryInfo, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	entry := &filesystempb.EntryInfo{
		Name: validText(info.Name()), Path: validText(path), Size: info.Size(),
		Permissions: info.Mode().String(), ModifiedTime: timestamppb.New(info.ModTime()),
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		entry.Owner, entry.Group = all.userName(stat.Uid), all.groupName(stat.Gid)
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		entry.IsSymlink = true
		target, err := filepath.EvalSymlinks(path)
		if err != nil {
			target, _ = os.Readlink(path)
		} else if targetInfo, err := os.Stat(target); err == nil {
			info = targetInfo
		}
		entry.SymlinkTarget = new(validText(target))
	}
	entry.Mode = uint32(info.Mode().Perm())
	switch {
	case info.IsDir():
		entry.Type = filesystempb.FileType_FILE_TYPE_DIRECTORY
	case info.Mode().IsRegular():
		entry.Type, entry.Metadata = filesystempb.FileType_FILE_TYPE_FILE, readMetadata(path)
	case info.Mode()&fs.ModeSymlink != 0:
		entry.Type = filesystempb.FileType_FILE_TYPE_SYMLINK
	}
	return entry, nil
}

// readMetadata returns nothing on a file system without extended attributes.
func readMetadata(path string) map[string]string {
	if size, err := unix.Listxattr(path, nil); err != nil || size == 0 {
		return nil
	}
	buffer := make([]byte, maxXattrBytes)
	size, err := unix.Listxattr(path, buffer)
	if err != nil {
		return nil
	}
	metadata := map[string]string{}
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		key, ours := strings.CutPrefix(name, metadataPrefix)
		if !ours {
			continue
		}
		if size, err := unix.Getxattr(path, name, buffer); err == nil {
			metadata[validText(key)] = validText(string(buffer[:size]))
		}
	}
	return metadata
}

// makeDirs is os.MkdirAll that gives each new directory to owner, if there is one.
func makeDirs(path string, owner *account) error {
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		return nil
	case err == nil:
		return syscall.ENOTDIR
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := makeDirs(filepath.Dir(path), owner); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o755); err != nil {
		if isDir(path) { // another call was quicker
			return nil
		}
		return err
	}
	if owner == nil {
		return nil
	}
	return os.Lchown(path, int(owner.uid), int(owner.gid))
}
