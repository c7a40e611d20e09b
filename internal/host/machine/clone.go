package machine

import (
	"fmt"
	"os"
)

// OpenDiskClone returns a copy of the guest's disk that vanishes when it is closed. It may run at any
// time. version is the copy's FilesVersion, or empty if that cannot be told.
func (m *Machine) OpenDiskClone() (clone *os.File, version string, err error) {
	clone, written, err := m.root.OpenClone()
	if written != 0 {
		version = fmt.Sprintf("%s/%d", m.instance, written)
	}
	return clone, version, err
}
