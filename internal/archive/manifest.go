package archive

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"

	"torpor/internal/archive/bucket"
	"torpor/internal/archive/chunk"
	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

const (
	// Format is the version of every document in an archive.
	Format = 1

	// maxDocument fits the list of chunks of the largest disk, full.
	maxDocument    = 512 * units.MiB
	maxMemoryFiles = 64
)

// A document is JSON in a zstd frame, whose checksum guards it.
type document interface{ validate() error }

// Header begins every document.
type Header struct {
	Format int `json:"format"`
}

// Manifest describes one sandbox or snapshot. It is stored after all that it names.
type Manifest struct {
	Header
	Record
	// At is the instant whose files these are.
	At     time.Time             `json:"at"`
	Disk   chunk.File            `json:"disk"`
	Memory map[string]chunk.File `json:"memory,omitempty"`
}

func (m *Manifest) validate() error {
	if err := errors.Join(m.Record.validate(), m.Disk.Validate()); err != nil {
		return err
	}
	f := m.Facts()
	switch {
	case m.Disk.Size == 0 || len(m.Disk.Chunks) == 0:
		return errors.New("its disk is empty")
	case (f.Saved.Memory == "") != (len(m.Memory) == 0), f.Live && len(m.Memory) > 0:
		return errors.New("its memory image and its record disagree")
	case len(m.Memory) > maxMemoryFiles:
		return errors.New("its memory image has too many files")
	}
	for name, file := range m.Memory {
		if err := errors.Join(checkName(name), file.Validate()); err != nil {
			return err
		}
	}
	return nil
}

// Files returns the disk and the files of the memory image.
func (m *Manifest) Files() []chunk.File {
	return append(slices.Collect(maps.Values(m.Memory)), m.Disk)
}

// runMarker says that a sandbox has run on from a revision, so the memory of that revision and of
// all before it is spent.
type runMarker struct {
	Header
	Revision int64 `json:"revision"`
}

func (*runMarker) validate() error { return nil }

func encode(doc document) ([]byte, error) {
	// A document that this build could not read back must not replace one that it can.
	if err := doc.validate(); err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	writer, err := zstd.NewWriter(&packed, zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(int(units.MiB)))
	if err != nil {
		return nil, err
	}
	err = errors.Join(json.NewEncoder(writer).Encode(doc), writer.Close())
	return packed.Bytes(), err
}

func decode(key string, packed []byte, doc document) error {
	reader, err := zstd.NewReader(bytes.NewReader(packed), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(uint64(8*units.MiB)))
	if err != nil {
		return err
	}
	defer reader.Close()
	text, err := io.ReadAll(io.LimitReader(reader, maxDocument))
	if err != nil {
		return damaged(key, err)
	}
	return parse(key, text, doc)
}

func parse(key string, text []byte, doc document) error {
	var head Header
	if err := json.Unmarshal(text, &head); err != nil {
		return damaged(key, err)
	}
	if head.Format > Format {
		return sandbox.Errorf(sandbox.Conflict,
			"the archive's %s was written by a newer Torpor (format %d; this build knows %d): run that version or a later one",
			key, head.Format, Format)
	}
	if head.Format < 1 {
		return damaged(key, errors.New("it has no format"))
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(doc); err != nil {
		return damaged(key, err)
	}
	if err := doc.validate(); err != nil {
		return damaged(key, err)
	}
	return nil
}

func damaged(key string, cause error) error {
	return sandbox.Errorf(sandbox.Damaged,
		"the archive is damaged: %s cannot be read (%.300v), and was kept; put it back from a backup of the archive", key, cause)
}

// Get reads a document and validates it.
func (v *Vault) Get(ctx context.Context, key string, doc document) error {
	packed, err := v.Bucket.Get(ctx, key, maxDocument)
	if err != nil {
		return err
	}
	return decode(key, packed, doc)
}

// GetManifest is Get, and checks that the manifest is of the record that its key names.
func (v *Vault) GetManifest(ctx context.Context, key string) (*Manifest, error) {
	m := new(Manifest)
	if err := v.Get(ctx, key, m); err != nil {
		return nil, err
	}
	_, name := SplitManifestKey(key)
	if f := m.Facts(); ManifestKey(f.Kind, f.ID, name) != key {
		return nil, damaged(key, fmt.Errorf("it describes %s", f.ID))
	}
	return m, nil
}

// Put stores a document, provided that the archive is still this server's. upload, which may be nil,
// keeps the objects that the document names.
func (v *Vault) Put(ctx context.Context, key string, doc document, upload *chunk.Upload) error {
	packed, err := encode(doc)
	if err != nil {
		return fmt.Errorf("encode %s: %w", key, err)
	}
	if err := v.CheckWriter(ctx); err != nil {
		return err
	}
	if upload != nil {
		return v.Protocol.putAfterUpload(ctx, key, packed, upload)
	}
	return v.Bucket.Put(ctx, key, packed)
}

// PutManifest stores a manifest if its record still exists. It shares a lock with Deleted, so a slow copy
// cannot bring back what was deleted.
func (v *Vault) PutManifest(ctx context.Context, upload *chunk.Upload, key string, m *Manifest) error {
	f := m.Facts()
	unlock, err := v.locks.Lock(ctx, ManifestKey(f.Kind, f.ID, ""))
	if err != nil {
		return err
	}
	defer unlock()
	if _, found, err := v.Store.ArchiveState(ctx, f.ID); !found {
		return errors.Join(err, sandbox.Errorf(sandbox.NotFound, "%s was deleted", f.ID))
	}
	return v.Put(ctx, key, m, upload)
}

// deleteCopies deletes the manifests that a cluster has made of a sandbox, except the one at keptKey.
func (v *Vault) deleteCopies(ctx context.Context, id, keptKey string) error {
	return v.Bucket.List(ctx, copiesFolder+"/"+id, func(object bucket.Object) error {
		if object.Key == keptKey {
			return nil
		}
		return v.Bucket.Delete(ctx, object.Key)
	})
}
