package disk

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"torpor/internal/sandbox"
)

// guestMountPoints are mounted over at each start, which fails if one is not a directory.
var guestMountPoints = []string{"/proc", "/sys", "/dev", sandbox.AgentDir, sandbox.ScratchDir, sandbox.VolumesDir}

// clearMountPoints renames whatever else a template or a guest has put in the place of one.
func (m *Mount) clearMountPoints() error {
	for _, point := range guestMountPoints {
		path := filepath.Join(m.Path(), point)
		info, err := os.Lstat(path)
		if err == nil && !info.IsDir() {
			err = os.Rename(path, path+".moved-"+rand.Text()[:8])
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
