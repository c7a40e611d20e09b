package bucketfs

import (
	"context"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"
)

// Earlier versions mounted buckets with rclone. Its cache may still hold the only copy of a file.

// rcloneFile is rclone's record of a file in its cache.
type rcloneFile struct {
	Dirty bool
	// Rs are the ranges that the cache holds. The rest is as in the object.
	Rs []struct{ Pos, Size int64 }
	// path is beneath both vfsMeta, which has the record, and vfs, which has the data.
	path string
}

func (m Mount) rclonePIDFile() string { return filepath.Join(m.Dir, "rclone.pid") }

func (m Mount) rcloneFiles() (unsent []rcloneFile) {
	records := filepath.Join(m.Cache, "vfsMeta")
	_ = filepath.WalkDir(records, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil // Records come and go while rclone runs.
		}
		file := rcloneFile{path: strings.TrimPrefix(path, records+"/")}
		if text, err := os.ReadFile(path); err == nil && json.Unmarshal(text, &file) == nil && file.Dirty {
			unsent = append(unsent, file)
		}
		return nil
	})
	return unsent
}

// FinishRcloneUploads uploads what rclone left in the cache, and empties it. The mount must be stopped.
func (m Mount) FinishRcloneUploads(ctx context.Context) error {
	for _, file := range m.rcloneFiles() {
		if err := m.uploadRcloneFile(ctx, file); err != nil {
			return err
		}
		if err := os.Remove(filepath.Join(m.Cache, "vfsMeta", file.path)); err != nil {
			return err
		}
	}
	if err := os.RemoveAll(filepath.Join(m.Cache, "vfsMeta")); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(m.Cache, "vfs"))
}

func (m Mount) uploadRcloneFile(ctx context.Context, file rcloneFile) error {
	b, err := Open(m.Address)
	if err != nil {
		return err
	}
	defer b.Close()
	_, key, _ := strings.Cut(file.path, "/"+b.name+"/") // The path begins with rclone's name for the remote.
	data, err := os.OpenFile(filepath.Join(m.Cache, "vfs", file.path), os.O_RDWR, 0)
	if os.IsNotExist(err) {
		return nil // The file was being deleted.
	} else if err != nil {
		return err
	}
	defer data.Close()
	written, err := data.Stat()
	if err != nil {
		return err
	}
	object, err := b.client.StatObject(ctx, b.name, key, minio.StatObjectOptions{})
	if err != nil && minio.ToErrorResponse(err).Code != minio.NoSuchKey {
		return err
	}
	if err := b.fillGaps(ctx, key, data, file, min(object.Size, written.Size())); err != nil {
		return err
	}
	if err := os.Chtimes(data.Name(), written.ModTime(), written.ModTime()); err != nil {
		return err
	}
	if object.LastModified.After(written.ModTime()) {
		key += conflictSuffix(written.ModTime())
	}
	_, err = b.client.PutObject(ctx, b.name, key, data, written.Size(), minio.PutObjectOptions{SendContentMd5: true, DisableContentSha256: true})
	return err
}

// fillGaps reads from the object the ranges before end that the cache lacks.
func (b *Bucket) fillGaps(ctx context.Context, key string, data *os.File, file rcloneFile, end int64) error {
	var from int64
	for _, held := range append(file.Rs, struct{ Pos, Size int64 }{Pos: end}) {
		if to := min(held.Pos, end); from < to {
			var options minio.GetObjectOptions
			if err := options.SetRange(from, to-1); err != nil {
				return err
			}
			if err := b.read(ctx, key, options, io.NewOffsetWriter(data, from)); err != nil {
				return err
			}
		}
		from = held.Pos + held.Size
	}
	return nil
}
