package cli

import (
	"strings"
	"testing"
)

func TestAColonNamesASandboxOnlyAfterAName(t *testing.T) {
	for text, want := range map[string]place{
		"demo:":       {sandbox: "demo", path: "."},
		"demo:/a:b":   {sandbox: "demo", path: "/a:b"},
		"./demo:file": {path: "./demo:file"},
		":file":       {path: ":file"},
		"-":           {path: "-"},
	} {
		if got := parsePlace(text); got != want {
			t.Errorf("parsePlace(%q) = %+v, want %+v", text, got, want)
		}
	}
}

// Whatever these two accept, they take whole: no part of a path is dropped or changed.
func FuzzPlacesAndMounts(f *testing.F) {
	for _, text := range []string{"demo:", "./a:b", "data:/mnt:ro", "data:/mnt:rw", "data:/a:b:ro"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		at := parsePlace(text)
		if whole := when(at.sandbox != "", at.sandbox+":") + at.path; whole != text && whole != text+"." {
			t.Errorf("parsePlace(%q) = %+v", text, at)
		}
		mount, err := parseMount(text)
		whole := mount.Volume + ":" + mount.Path + when(mount.ReadOnly, ":ro")
		if err == nil && (whole != text && whole+":rw" != text || !strings.HasPrefix(mount.Path, "/")) {
			t.Errorf("parseMount(%q) = %+v", text, mount)
		}
	})
}
