package memimage

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const writebackInterval = 20 * time.Millisecond

// WriteBehind sends pages to the disk while a checkpoint writes them to dir, so that Seal has little
// left to sync. It returns when ctx ends. It leaves write errors for Seal to report.
func WriteBehind(ctx context.Context, dir string) {
	tick := time.NewTicker(writebackInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Name() != pagesName && !IsPack(entry.Name()) {
				continue
			}
			if pages, err := os.Open(filepath.Join(dir, entry.Name())); err == nil {
				// Without a flag to wait, this leaves a write error for the next fsync to report.
				_ = unix.SyncFileRange(int(pages.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
				_ = pages.Close()
			}
		}
	}
}
