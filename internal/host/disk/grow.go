package disk

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Grow adds bytes to an image that is not mounted. Its files keep their inode numbers, so a memory image
// stays valid with it. resize2fs does not survive a crash: grow a clone, and use that only after a success.
//
// Growing a mounted image would need CAP_SYS_RESOURCE, which a server in a container may lack.
func (s *Store) Grow(ctx context.Context, name string, bytes int64) error {
	image, err := s.lock(ctx, name, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer release(image)
	info, err := image.Stat()
	if err != nil {
		return err
	}
	// This replays the journal of an image that was not unmounted, which resize2fs would ignore.
	if err := preen(ctx, image, image.Name()); err != nil {
		return err
	}
	if err := image.Truncate(info.Size() + bytes/blockSize*blockSize); err != nil {
		return fmt.Errorf("grow disk: %w", err)
	}
	if err := runOn(ctx, image, "resize2fs", "-f"); err != nil {
		return fmt.Errorf("grow disk: %w", err)
	}
	// The caller is about to give up the original, and resize2fs may have moved users' blocks.
	if err := errors.Join(runOn(ctx, image, "e2fsck", "-f", "-n"), image.Sync()); err != nil {
		return fmt.Errorf("check a grown disk: %w", err)
	}
	return nil
}
