package volume

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"torpor/internal/sandbox"
)

// KeepNewer must be called before ending a guest whose sandbox has moved to another worker. Ending it closes
// its files, and rclone then uploads them over whatever has been written since.
func (s *Service) KeepNewer(ctx context.Context, mounts []sandbox.Mount) error {
	for _, t := range s.treesOf(mounts) {
		t.mu.Lock()
		err := s.mode.beforeUploads(ctx, t)
		t.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// beforeUploads copies aside each object that is newer than the file which will replace it.
func (s clustered) beforeUploads(ctx context.Context, t *tree) error {
	if !t.uploading() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, purgeTimeout)
	defer cancel()
	newer, err := t.bucket().newerObjects(ctx)
	for _, object := range newer {
		if err == nil {
			aside := object.Path + ".conflict-" + object.ModTime.UTC().Format("20060102T150405Z")
			s.Log.Warn("an older file will replace one in a volume, which is kept under another name", "volume", t.volume.ID, "kept", aside)
			err = t.bucket().copyObject(ctx, object.Path, aside)
		}
	}
	if err != nil {
		return sandbox.Errorf(sandbox.Unavailable, "volume %s cannot be compared with its bucket: %v", t.volume.Name, err)
	}
	return nil
}

type object struct {
	Path    string
	ModTime time.Time
}

// newerObjects returns those that were stored after the last write to their file in the cache.
func (r rclone) newerObjects(ctx context.Context) (newer []object, err error) {
	b, err := parseBucket(r.address)
	if err != nil {
		return nil, err
	}
	writtenAt, names := map[string]time.Time{}, new(strings.Builder)
	for path := range r.dirtyFiles() {
		_, name, ours := strings.Cut(path, "/"+b.path+"/") // The path begins with rclone's name for the remote.
		if info, err := os.Stat(filepath.Join(r.cache, "vfs", path)); err == nil && ours && !strings.Contains(name, "\n") {
			writtenAt[name] = info.ModTime()
			fmt.Fprintln(names, name)
		}
	}
	command, err := rcloneCommand(ctx, r.address, "lsjson",
		"--recursive", "--files-only", "--no-mimetype", "--use-server-modtime", "--files-from-raw=-")
	if err != nil {
		return nil, err
	}
	command.Stdin = strings.NewReader(names.String())
	listing, err := output(command)
	if err == nil {
		err = json.Unmarshal(listing, &newer)
	}
	return slices.DeleteFunc(newer, func(o object) bool { return !o.ModTime.After(writtenAt[o.Path]) }), err
}

func (r rclone) copyObject(ctx context.Context, from, to string) error {
	command, err := rcloneCommand(ctx, r.address, "copyto")
	if err != nil {
		return err
	}
	remote := command.Args[2]
	command.Args[2] = remote + "/" + from
	command.Args = append(command.Args, remote+"/"+to)
	_, err = output(command)
	return err
}
