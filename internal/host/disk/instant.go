package disk

import (
	"os"
	"time"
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
	if copied, err = nameless(s.dir); err != nil {
		return nil, modified, err
	}
	if err := reflink(copied, source); err != nil {
		release(copied)
		return nil, modified, err
	}
	return copied, modified, nil
}
