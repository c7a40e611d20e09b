package memimage

import (
	"fmt"
	"hash/crc32"
	"path/filepath"
	"testing"

	"torpor/internal/sandbox"
)

// FuzzManifest gives each body its right checksum, or the fuzzer would never get past that.
func FuzzManifest(f *testing.F) {
	f.Add([]byte(`{"format":1,"launch":{"spec":{"linux":{}}},"files":{"pages.img":{"size":4096,"crc32c":7}}}`))
	f.Add([]byte(`{"format":1,"launch":{"spec":{"linux":{}}},"files":{"../pages.img":{}}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		manifest, err := parseManifest(fmt.Appendf(nil, `{"crc32c":%d,"manifest":%s}`, crc32.Checksum(body, castagnoli), body))
		if err != nil {
			if sandbox.KindOf(err) != sandbox.Damaged && manifest.Format <= chainFormat {
				t.Errorf("damage would be taken for a passing failure: %v", err)
			}
			return
		}
		for name := range manifest.Files {
			if path := filepath.Join("/image", name); path != "/image" && filepath.Dir(path) != "/image" {
				t.Errorf("it names %s", path)
			}
		}
	})
}
