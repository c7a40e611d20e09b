package archive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"torpor/internal/store"
	"torpor/internal/template"
)

// Settings are apart from templates so that a key's revocation never waits for a layer's upload.
const (
	settingsKey  = recordsFolder + "/settings"
	templatesKey = recordsFolder + "/templates"

	templatesTable = "templates"
)

// tables holds rows of the database by table.
type tables struct {
	header
	Tables map[string][]store.Row `json:"tables"`
}

func (t *tables) validate() error {
	_, _, err := templateNeeds(t.Tables[templatesTable])
	return err
}

// templateNeeds returns the trees and the snapshots that templates are made of.
func templateNeeds(rows []store.Row) (trees, snapshots []string, err error) {
	for _, row := range rows {
		var record template.Template
		text, _ := row["record"].(string)
		if err := json.Unmarshal([]byte(text), &record); err != nil {
			return nil, nil, err
		}
		err = errors.Join(err, checkName(record.ID))
		trees = append(trees, layerKeys(record.Layers())...)
		for _, build := range record.Builds {
			err = errors.Join(err, checkName(build.ID), checkTreeKeys(layerKeys(build.Image.Layers)))
			for _, cached := range build.Cache {
				if cached != "" {
					err = errors.Join(err, checkName(cached))
				}
			}
			if build.SnapshotID != "" && len(record.TagsOf(build.ID)) > 0 {
				snapshots = append(snapshots, build.SnapshotID)
			}
		}
	}
	return trees, snapshots, err
}

func (a *Archive) copySettings(ctx context.Context) error {
	return a.copyTables(ctx, settingsKey, "api_keys", "quotas", volumesTable)
}

func (a *Archive) copyTemplates(ctx context.Context) error {
	return a.copyTables(ctx, templatesKey, templatesTable)
}

// copyTables stores the tables, if they have changed, after all that they need.
func (a *Archive) copyTables(ctx context.Context, key string, names ...string) error {
	unlock, err := a.locks.lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	if _, changed, err := a.exportTables(ctx, key, names); !changed {
		return err
	}
	// Rows that are read under this lock cannot replace newer ones from another worker.
	unlockWorkers, err := a.Store.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlockWorkers()
	doc, _, err := a.exportTables(ctx, key, names)
	if err != nil {
		return err
	}
	trees, snapshots, err := templateNeeds(doc.Tables[templatesTable])
	if err != nil {
		return err
	}
	upload := a.chunks.BeginUpload()
	defer upload.Close()
	if err := a.putTrees(ctx, upload, trees); err != nil {
		return err
	}
	for _, id := range snapshots {
		if err := a.copyInTurn(ctx, id); err != nil {
			return err
		}
	}
	if err := a.put(ctx, key, doc, upload); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.written[key] = digestOf(doc)
	return nil
}

func (a *Archive) exportTables(ctx context.Context, key string, names []string) (doc *tables, changed bool, err error) {
	doc = &tables{header{format}, map[string][]store.Row{}}
	for _, name := range names {
		if doc.Tables[name], err = a.Store.ExportRows(ctx, name); err != nil {
			return nil, false, err
		}
	}
	digest := digestOf(doc)
	a.mu.Lock()
	defer a.mu.Unlock()
	return doc, digest != a.written[key], nil
}

// importTables fails on a damaged document, since the next copy would replace it.
func (a *Archive) importTables(ctx context.Context, key string) error {
	var doc tables
	if err := a.get(ctx, key, &doc); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%w (or remove it, to go on without)", err)
	}
	for name, rows := range doc.Tables {
		if err := a.Store.ImportRows(ctx, name, rows); err != nil {
			return fmt.Errorf("%w (was the archive written by a newer Torpor?)", err)
		}
	}
	return nil
}

// templateTrees returns what this host's templates are made of.
func (a *Archive) templateTrees(ctx context.Context) ([]string, error) {
	rows, err := a.Store.ExportRows(ctx, templatesTable)
	if err != nil {
		return nil, err
	}
	trees, _, err := templateNeeds(rows)
	return trees, err
}
