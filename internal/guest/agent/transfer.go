package agent

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"torpor/internal/guest/wire"
)

const (
	// Watchers leave out files with this prefix, and tell from the rest of the name whether the
	// rename at the end makes a file or replaces one.
	partialPrefix   = ".torpor-upload-"
	replacingPrefix = partialPrefix + "over-"

	maxLinkDepth = 40
	copyBytes    = 512 << 10
)

func (a *agent) download(w http.ResponseWriter, r *http.Request) error {
	who, err := a.callerOf(r.Header)
	if err != nil {
		return err
	}
	path := who.resolve(r.URL.Query().Get("path"))
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0) // opening a FIFO must not wait
	if errors.Is(err, syscall.ENOTDIR) {
		err = fs.ErrNotExist
	}
	if err != nil {
		return pathError(path, err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return pathError(path, err)
	}
	if err := mustBeRegular(path, info); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	if strings.Contains(r.Header.Get("Range"), ",") {
		r.Header.Del("Range")
	}
	if info.Size() > 0 {
		http.ServeContent(w, r, "", info.ModTime(), file)
		return nil
	}
	// Files in /proc report a size of zero.
	if n, err := io.Copy(struct{ io.Writer }{w}, struct{ io.Reader }{file}); err != nil && n == 0 {
		return pathError(path, err)
	}
	return nil
}

func mustBeRegular(path string, info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return failf(connect.CodeInvalidArgument, "path %q is a directory", path)
	case !info.Mode().IsRegular():
		return failf(connect.CodeInvalidArgument, "path %q is not a regular file", path)
	}
	return nil
}

func (a *agent) upload(w http.ResponseWriter, r *http.Request) error {
	who, err := a.callerOf(r.Header)
	if err != nil {
		return err
	}
	query := r.URL.Query()
	path := who.resolve(query.Get("path"))
	target, err := followLinks(path)
	if err != nil {
		return pathError(path, err)
	}
	mode := fs.FileMode(0o644)
	if old, err := os.Stat(target); err == nil {
		if err := mustBeRegular(path, old); err != nil {
			return err
		}
		mode = old.Mode().Perm()
	}
	if chosen, err := strconv.ParseUint(query.Get("mode"), 8, 9); err == nil {
		mode = fs.FileMode(chosen)
	}
	metadata, err := url.ParseQuery(query.Get("metadata"))
	if err != nil {
		return failf(connect.CodeInvalidArgument, "malformed metadata: %v", err)
	}

	if err = makeDirs(filepath.Dir(target), &who.account); err == nil {
		err = replaceFile(target, func(file *os.File) error {
			if err := receive(file, r); err != nil {
				return err
			}
			return errors.Join(writeMetadata(file, metadata), file.Chown(int(who.uid), int(who.gid)), file.Chmod(mode))
		})
	}
	if err != nil {
		return pathError(path, err)
	}
	entry, err := who.describe(path)
	if err != nil {
		return err
	}
	body, err := proto.Marshal(entry)
	if err != nil {
		return fmt.Errorf("encode entry: %w", err)
	}
	_, _ = w.Write(body)
	return nil
}

// receive writes a request's body in few system calls.
func receive(file *os.File, r *http.Request) error {
	size := int64(copyBytes)
	if r.ContentLength >= 0 {
		size = min(size, r.ContentLength+1)
	}
	for buffer := make([]byte, size); ; {
		n, ended, err := wire.Fill(r.Body, buffer)
		if err != nil {
			return err
		}
		if _, err := file.Write(buffer[:n]); err != nil || ended {
			return err
		}
	}
}

func writeMetadata(file *os.File, metadata url.Values) error {
	for key := range metadata {
		if err := withFD(file, func(fd int) error { return unix.Fsetxattr(fd, metadataPrefix+key, []byte(metadata.Get(key)), 0) }); err != nil {
			return err
		}
	}
	return nil
}

// followLinks returns the file that a write to path would reach, which need not exist yet.
func followLinks(path string) (string, error) {
	for range maxLinkDepth {
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil
		}
		if !filepath.IsAbs(target) {
			dir, err := filepath.EvalSymlinks(filepath.Dir(path))
			if err != nil {
				return "", err
			}
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return "", syscall.ELOOP
}

// replaceFile fills a new file and renames it to path, so that a failure leaves the old one. Like
// any other write in a guest, it reaches the disk itself at the next sync.
func replaceFile(path string, fill func(*os.File) error) error {
	prefix := partialPrefix
	if _, err := os.Lstat(path); err == nil {
		prefix = replacingPrefix
	}
	partial := filepath.Join(filepath.Dir(path), prefix+rand.Text())
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(fill(file), file.Close()); err == nil {
		err = os.Rename(partial, path)
	}
	if err != nil {
		_ = os.Remove(partial)
	}
	return err
}
