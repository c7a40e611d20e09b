package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"torpor/internal/archive/bucket"
	"torpor/internal/store"
)

// The keys of the two TableSets. They are separate so that a key's revocation never waits for a layer's upload.
const (
	SettingsKey  = recordsFolder + "/settings"
	TemplatesKey = recordsFolder + "/templates"

	templatesTable = "templates"
	volumesTable   = "volumes"
)

var tablesByKey = map[string][]string{SettingsKey: {"api_keys", "quotas", "secrets", volumesTable}, TemplatesKey: {templatesTable}}

// TableSet is a document that holds rows of the database, by table.
type TableSet struct {
	Header
	Tables map[string][]store.Row `json:"tables"`

	read TemplateReader
}

func (t *TableSet) validate() error {
	_, _, err := t.Needs()
	return err
}

// Needs returns the trees and the snapshots that the document's templates are made of.
func (t *TableSet) Needs() (trees, snapshots []string, err error) {
	return t.read.Needs(t.Tables[templatesTable])
}

// TemplateReader parses a template's record. It returns the layers and snapshots that the template needs,
// and every name in the record that may become part of a path.
type TemplateReader func(record []byte) (layers, snapshots, names []string, err error)

// Needs returns the trees and the snapshots that some rows of templates are made of.
func (read TemplateReader) Needs(rows []store.Row) (trees, snapshots []string, unsafe error) {
	for _, row := range rows {
		text, _ := row["record"].(string)
		layers, own, names, err := read([]byte(text))
		if err != nil {
			return nil, nil, err
		}
		for _, name := range names {
			unsafe = errors.Join(unsafe, checkName(name))
		}
		trees, snapshots = append(trees, layerKeys(layers)...), append(snapshots, own...)
	}
	return trees, snapshots, unsafe
}

// ExportTables reads from the store the document that belongs at SettingsKey or TemplatesKey.
func (v *Vault) ExportTables(ctx context.Context, key string) (doc *TableSet, err error) {
	doc = &TableSet{Header{Format}, map[string][]store.Row{}, v.ReadTemplate}
	for _, name := range tablesByKey[key] {
		if doc.Tables[name], err = v.Store.ExportRows(ctx, name); err != nil {
			return nil, err
		}
	}
	return doc, nil
}

// TemplateTrees returns the trees that collection must keep for templates.
func (v *Vault) TemplateTrees(ctx context.Context) ([]string, error) {
	doc := TableSet{read: v.ReadTemplate}
	if err := v.Get(ctx, TemplatesKey, &doc); bucket.UnlessMissing(err) != nil {
		return nil, err
	}
	shared, err := v.Protocol.sharedTemplates(ctx)
	if err != nil {
		return nil, err
	}
	trees, _, err := v.ReadTemplate.Needs(append(doc.Tables[templatesTable], shared...))
	return trees, err
}

// recoverTables imports the settings and templates, unless an earlier start has finished its recovery.
func (v *Vault) recoverTables(ctx context.Context) error {
	if v.binding.Recovered {
		return nil
	}
	return errors.Join(v.importTables(ctx, SettingsKey), v.importTables(ctx, TemplatesKey))
}

// importTables fails on a damaged document, since the next copy would replace it.
func (v *Vault) importTables(ctx context.Context, key string) error {
	doc := TableSet{read: v.ReadTemplate}
	if err := v.Get(ctx, key, &doc); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%w (or remove it, to go on without)", err)
	}
	for name, rows := range doc.Tables {
		if err := v.Store.ImportRows(ctx, name, rows); err != nil {
			return fmt.Errorf("%w (was the archive written by a newer Torpor?)", err)
		}
	}
	return nil
}
