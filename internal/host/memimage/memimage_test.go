package memimage

import (
	"bytes"
	"encoding/json"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"

	"torpor/internal/host/gvisor"
	"torpor/internal/sandbox"
)

const stateName = "checkpoint.img"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// flatLaunch is that of an engine which writes format 1.
func flatLaunch() gvisor.Launch {
	launch := gvisor.NewLaunch(sandbox.DefaultResources)
	launch.Spec.Annotations = map[string]string{"dev.torpor.checks-pages": "true"}
	return launch
}

func sealed(t testing.TB) string {
	dir := t.TempDir()
	for _, name := range []string{stateName, pagesName} {
		check(t, os.WriteFile(filepath.Join(dir, name), bytes.Repeat([]byte(name), readSize/4), 0o600))
	}
	_, err := Seal(t.Context(), dir, Manifest{Launch: flatLaunch()})
	check(t, err)
	return dir
}

func verify(t *testing.T, dir string) error {
	image, err := Open(t.Context(), dir, new(Sound))
	if err != nil {
		return err
	}
	return image.CheckPages()
}

func TestEveryKindOfDamageIsFound(t *testing.T) {
	for _, name := range []string{manifestName, stateName, pagesName, sumsName} {
		for kind, damage := range map[string]func(path string, content []byte) error{
			"removed":   func(path string, _ []byte) error { return os.Remove(path) },
			"truncated": func(path string, content []byte) error { return os.WriteFile(path, content[:len(content)-1], 0o600) },
			"flipped": func(path string, content []byte) error {
				content[len(content)/2] ^= 1
				return os.WriteFile(path, content, 0o600)
			},
		} {
			dir := sealed(t)
			check(t, verify(t, dir))
			content, err := os.ReadFile(filepath.Join(dir, name))
			check(t, err)
			check(t, damage(filepath.Join(dir, name), content))
			if err := verify(t, dir); sandbox.KindOf(err) != sandbox.Damaged {
				t.Errorf("%s %s: got %v, want damage", name, kind, err)
			}
		}
	}
}

func TestLinkOutlivesItsSource(t *testing.T) {
	source, link := sealed(t), filepath.Join(t.TempDir(), "link")
	check(t, Link(source, link))
	check(t, os.RemoveAll(source))
	check(t, verify(t, link))
}

func enveloped(body []byte) ([]byte, error) {
	return json.Marshal(envelope{body, crc32.Checksum(body, castagnoli)})
}

// Damage costs a sandbox its memory, which a newer build could still restore.
func TestNewerFormatIsNotDamage(t *testing.T) {
	text, err := enveloped([]byte(`{"format":99}`))
	check(t, err)
	if _, err := parseManifest(text); err == nil || sandbox.KindOf(err) == sandbox.Damaged {
		t.Errorf("got %v, want an error that is not damage", err)
	}
}

func FuzzManifestNamesOnlyItsOwnFiles(f *testing.F) {
	for _, name := range []string{pagesName, "../x", "/etc/passwd"} {
		f.Add([]byte(`{"launch":{"spec":{"linux":{}}},"files":{"` + name + `":{}}}`))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		text, err := enveloped(body)
		if err != nil {
			text = body
		}
		manifest, err := parseManifest(text)
		if err != nil {
			return
		}
		manifest.Launch.At(gvisor.Paths{})
		for name := range manifest.Files {
			if path := filepath.Join("/image", name); filepath.Dir(path) != "/image" && path != "/image" {
				t.Errorf("accepted %q", name)
			}
		}
	})
}

// The pages of a large image go unread only if its engine will check them. An earlier engine would not, and
// an earlier server gave a later engine no checksums to do it with.
func TestLargeImagesAreCheckedUnlessTheEngineDoesIt(t *testing.T) {
	dir := t.TempDir()
	pages, err := os.Create(filepath.Join(dir, pagesName))
	check(t, err)
	defer pages.Close()
	check(t, pages.Truncate(checkedAhead+pageBytes))
	_, err = Seal(t.Context(), dir, Manifest{Launch: flatLaunch()})
	check(t, err)
	text, err := os.ReadFile(filepath.Join(dir, manifestName))
	check(t, err)
	_, err = pages.WriteAt([]byte{1}, checkedAhead)
	check(t, err)
	check(t, verify(t, dir))

	for earlier, change := range map[string]func(*Manifest){
		"engine": func(m *Manifest) { m.Launch.Spec.Annotations = nil },
		"server": func(m *Manifest) { delete(m.Files, sumsName) },
	} {
		manifest, err := parseManifest(text)
		check(t, err)
		change(&manifest)
		body, err := json.Marshal(manifest)
		check(t, err)
		changed, err := enveloped(body)
		check(t, err)
		check(t, os.WriteFile(filepath.Join(dir, manifestName), changed, 0o600))
		if err := verify(t, dir); sandbox.KindOf(err) != sandbox.Damaged {
			t.Errorf("with an earlier %s: got %v, want damage", earlier, err)
		}
	}
}
