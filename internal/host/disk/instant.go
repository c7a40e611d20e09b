package disk

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// clockTick is longer than the step in which the kernel's times of modification advance.
const clockTick = 20 * time.Millisecond

// Modified returns when an image was last written to. Writes within a mounted one count once they
// are flushed.
func (s *Store) Modified(name string) (time.Time, error) {
	info, err := os.Stat(s.Path(name))
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}

// OpenCopy returns a copy of an image, mounted or not, as a loss of power would leave it now. The
// copy vanishes when it is closed. It is current for as long as Modified gives the time returned.
func (s *Store) OpenCopy(name string) (copied *os.File, modified time.Time, err error) {
	if modified, err = s.Modified(name); err != nil {
		return nil, modified, err
	}
	// A write within the same tick does not change the time, so the copy must come after all of those.
	time.Sleep(clockTick)
	source, err := os.Open(s.Path(name))
	if err != nil {
		return nil, modified, err
	}
	defer release(source)
	copied, err = s.namelessClone(source)
	return copied, modified, err
}

// OpenClone is Clone for a copy that vanishes when it is closed.
func (s *Store) OpenClone(name string) (*os.File, error) {
	source, err := s.lock(context.Background(), name, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer release(source)
	return s.namelessClone(source)
}

func (s *Store) namelessClone(source *os.File) (*os.File, error) {
	clone, err := nameless(s.dir)
	if err != nil {
		return nil, err
	}
	if err := reflink(clone, source); err != nil {
		release(clone)
		return nil, err
	}
	return clone, nil
}
