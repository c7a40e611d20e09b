package volume

import (
	"path/filepath"
	"testing"
)

func FuzzLocalPath(f *testing.F) {
	for _, name := range []string{"/", "a/b", "../../etc", "//a/./../..", "a\x00b", "\xff"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if got, err := local(name); err == nil && (!filepath.IsLocal(got) || got != filepath.Clean(got)) {
			t.Errorf("local(%q) = %q", name, got)
		}
	})
}
