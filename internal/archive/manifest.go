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

	"torpor/internal/archive/chunk"
	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

const (
	// format is the version of every document in an archive.
	format = 1

	// maxDocument fits the list of chunks of the largest disk, full.
	maxDocument    = 512 * units.MiB
	maxMemoryFiles = 64
)

// A document is JSON in a zstd frame, whose checksum guards it.
type document interface{ validate() error }

type header struct {
	Format int `json:"format"`
}

// manifest describes one sandbox or snapshot. It is stored after all that it names.
type manifest struct {
	header
	record
	// At is the instant whose files these are.
	At     time.Time             `json:"at"`
	Disk   chunk.File            `json:"disk"`
	Memory map[string]chunk.File `json:"memory,omitempty"`
}

func (m *manifest) validate() error {
	if err := errors.Join(m.record.validate(), m.Disk.Validate()); err != nil {
		return err
	}
	f := m.facts()
	switch {
	case m.Disk.Size == 0 || len(m.Disk.Chunks) == 0:
		return errors.New("its disk is empty")
	case (f.saved.Memory == "") != (len(m.Memory) == 0), f.live && len(m.Memory) > 0:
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

func (m *manifest) files() []chunk.File {
	return append(slices.Collect(maps.Values(m.Memory)), m.Disk)
}

// runMarker says that a sandbox has run on from a revision, so the memory of that revision and of
// all before it is spent.
type runMarker struct {
	header
	Revision int64 `json:"revision"`
}

func (*runMarker) validate() error { return nil }

func encode(doc document) ([]byte, error) {
	// What this build could not read back must not replace what it can.
	if err := doc.validate(); err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	writer, err := zstd.NewWriter(&packed, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(int(units.MiB)))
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
	var head header
	if err := json.Unmarshal(text, &head); err != nil {
		return damaged(key, err)
	}
	if head.Format > format {
		return sandbox.Errorf(sandbox.Conflict, "the archive's %s was written by a newer Torpor (format %d; this build knows %d): run that version or a later one", key, head.Format, format)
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
	return sandbox.Errorf(sandbox.Damaged, "the archive is damaged: %s cannot be read (%.300v), and was kept; put it back from a backup of the archive", key, cause)
}

func (a *Archive) get(ctx context.Context, key string, doc document) error {
	packed, err := a.bucket.Get(ctx, key, maxDocument)
	if err != nil {
		return err
	}
	return decode(key, packed, doc)
}

func (a *Archive) getManifest(ctx context.Context, key string) (*manifest, error) {
	m := new(manifest)
	if err := a.get(ctx, key, m); err != nil {
		return nil, err
	}
	_, name := splitManifestKey(key)
	if f := m.facts(); manifestKey(f.kind, f.id, name) != key {
		return nil, damaged(key, fmt.Errorf("it describes %s", f.id))
	}
	return m, nil
}

// put stores a document, provided that the archive is still this server's. upload, which may be nil,
// holds the objects that it names.
func (a *Archive) put(ctx context.Context, key string, doc document, upload *chunk.Upload) error {
	packed, err := encode(doc)
	if err != nil {
		return fmt.Errorf("encode %s: %w", key, err)
	}
	if err := a.checkOwner(ctx); err != nil {
		return err
	}
	if a.Cluster != nil && upload != nil {
		return a.putSpared(ctx, key, packed, upload)
	}
	return a.bucket.Put(ctx, key, packed)
}
