package builtin

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"torpor/internal/host/datadir"
	"torpor/internal/host/proxy"
	"torpor/internal/template/layer"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPackedCache(t *testing.T) {
	source, packed := Cache(t.TempDir()), Cache(t.TempDir())
	entry, err := source.entry(slim(), nil)
	must(t, err)
	record, err := json.Marshal(Layer{Version: entryVersion, ID: layer.NewID()})
	must(t, err)
	must(t, os.MkdirAll(filepath.Join(entry, "root"), 0o755))
	must(t, os.WriteFile(filepath.Join(entry, entryFile), record, 0o600))
	must(t, os.WriteFile(filepath.Join(entry, "root", "file"), []byte("kept"), 0o644))
	original, err := source.Lookup(slim(), nil)
	must(t, err)
	must(t, original.Pack(packed))

	found, err := packed.Lookup(slim(), nil)
	if err != nil || found.ID != original.ID || original.Packed != "" {
		t.Fatalf("packed %+v, and found %+v: %v", original, found, err)
	}
	archive, err := os.Open(found.Packed)
	must(t, err)
	defer archive.Close()
	store, err := layer.OpenStore(datadir.Dir(t.TempDir()))
	must(t, err)
	must(t, store.Import(t.Context(), found.ID, archive, nil))
	if text, err := os.ReadFile(filepath.Join(store.Dir(found.ID), "file")); string(text) != "kept" {
		t.Errorf("the unpacked file holds %q: %v", text, err)
	}

	// A server takes this error to mean that it must build in its own directory.
	if _, err := packed.Fill(t.Context(), Base, proxy.Outbound{}, io.Discard); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("building over a packed layer: %v", err)
	}
}
