package gvisor

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"
)

// noticeInterval is well within the half second for which a guest heeds a notice.
const noticeInterval = 100 * time.Millisecond

// CrowdNotice tells every guest of a server at once to stop spinning. Their kernels have its file
// mapped for reading. See engine/patches/spin.patch.
type CrowdNotice struct {
	path string
	// postedAt is in nanoseconds since 1970, as in the file.
	postedAt atomic.Int64
}

// NewCrowdNotice takes the Shared directory of the containers. It keeps an earlier server's file,
// which that server's guests still watch. While the file cannot be written, guests go by the load average.
func NewCrowdNotice(shared string) *CrowdNotice {
	n := &CrowdNotice{path: filepath.Join(shared, "crowd")}
	_ = errors.Join(os.MkdirAll(shared, 0o700), n.write(0))
	return n
}

// Post says that the host is crowded now. It does not wait for the disk.
func (n *CrowdNotice) Post() {
	now, last := time.Now().UnixNano(), n.postedAt.Load()
	if time.Duration(now-last).Abs() >= noticeInterval && n.postedAt.CompareAndSwap(last, now) {
		go func() { _ = n.write(now) }()
	}
}

// write never shortens the file, which would fault the kernels that read it.
func (n *CrowdNotice) write(at int64) error {
	file, err := os.OpenFile(n.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(binary.Write(file, binary.NativeEndian, at), file.Close())
}
