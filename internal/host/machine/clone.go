package machine

import (
	"fmt"
	"os"
)

// OpenDiskClone is FlushDisk and CopyDisk for a copy that vanishes when it is closed. It may run at any
// time. version is the copy's FilesVersion, or empty if that cannot be told.
func (m *Machine) OpenDiskClone() (clone *os.File, version string, err error) {
	if err := m.FlushDisk(); err != nil {
		return nil, "", err
	}
	clone, written, err := m.root.OpenClone()
	if written != 0 {
		version = fmt.Sprintf("%s/%d", m.instance, written)
	}
	return clone, version, err
}
