package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"torpor/internal/base/durable"
)

const (
	workerFile = "WORKER"
	maxSlots   = 1000
)

// WorkerID returns the id by which a cluster knows this directory's files. A directory that
// has no id yet takes the proposed one.
func (d Dir) WorkerID(proposed string) (string, error) {
	if _, err := os.Stat(d.Database()); err == nil {
		return "", fmt.Errorf("%s is the data directory of a single machine: "+
			"give the worker an empty --data, and move the sandboxes through their archive", d)
	}
	text, err := os.ReadFile(d.Join(workerFile))
	if errors.Is(err, fs.ErrNotExist) {
		return proposed, durable.WriteFile(d.Join(workerFile), []byte(proposed+"\n"), 0o600)
	}
	id := strings.TrimSpace(string(text))
	if err == nil && id == "" {
		err = fmt.Errorf("%s is damaged: it should hold the worker's id, as `torpor workers --json` shows it", d.Join(workerFile))
	}
	return id, err
}

// RefuseWorker keeps a single-machine server out of a directory whose records are in a cluster's database.
func (d Dir) RefuseWorker() error {
	if _, err := os.Stat(d.Join(workerFile)); err == nil {
		return fmt.Errorf("%s is the data directory of a cluster's worker: pass its --database, or another --data", d)
	}
	return nil
}

// OpenSlot is Open for the first directory beneath path that no server is using.
func OpenSlot(path string) (dir Dir, unlock func(), err error) {
	for slot := range maxSlots {
		if dir, unlock, err = Open(filepath.Join(path, fmt.Sprint("slot-", slot))); !errors.Is(err, errInUse) {
			break
		}
	}
	return dir, unlock, err
}
