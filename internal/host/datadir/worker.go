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
	// retiredFile is what workerFile is called while its worker's files are being removed.
	retiredFile = "RETIRED"
	maxSlots    = 1000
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
	if err != nil {
		return dir, unlock, err
	}
	if err := dir.finishRetiring(); err != nil {
		unlock()
		return dir, nil, err
	}
	return dir, unlock, nil
}

// Retire removes a worker's id and then its sandboxes' and templates' files, so that the next server here
// is a new worker. The archive must have them all, and nothing may be mounted.
func (d Dir) Retire() error {
	if err := durable.Rename(d.Join(workerFile), d.Join(retiredFile)); err != nil {
		return err
	}
	return d.finishRetiring()
}

func (d Dir) finishRetiring() error {
	if _, err := os.Stat(d.Join(retiredFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, name := range []string{"disks", "disks.xfs", "memory", "bases", "layers", "downloads", retiredFile} {
		if err := os.RemoveAll(d.Join(name)); err != nil {
			return fmt.Errorf("remove the files of a retired worker: %w", err)
		}
	}
	return durable.Sync(string(d))
}
