package templates

import (
	"archive/tar"
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/bcrypt"

	"torpor/test/harness"
)

// Two registries serve the same images, and the second wants a password. The ports are free,
// since the package has a network namespace to itself.
const (
	openRegistry    = "127.0.0.1:5000"
	privateRegistry = "127.0.0.1:5001"
	username        = "builder"
	password        = "open sesame"
)

var startRegistries = sync.OnceValue(func() error {
	dir, err := os.MkdirTemp("", "registry")
	if err != nil {
		return err
	}
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "passwords"), fmt.Appendf(nil, "%s:%s\n", username, hash), 0o600); err != nil {
		return err
	}
	for address, auth := range map[string]string{openRegistry: "", privateRegistry: "auth: {htpasswd: {realm: test, path: passwords}}"} {
		config := fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: %q}\n%s\n", dir, address, auth)
		if err := os.WriteFile(filepath.Join(dir, address), []byte(config), 0o600); err != nil {
			return err
		}
		registry := exec.Command("docker-registry", "serve", address)
		registry.Dir, registry.Env = dir, []string{"OTEL_TRACES_EXPORTER=none"}
		if err := registry.Start(); err != nil {
			return err
		}
	}
	return nil
})

// push returns the image's name in the open registry.
func push(t testing.TB, repository string, image v1.Image) string {
	t.Helper()
	must(t, startRegistries())
	for _, address := range []string{openRegistry, privateRegistry} {
		harness.Eventually(t, func() error {
			response, err := http.Get("http://" + address + "/v2/")
			if err != nil {
				return err
			}
			return response.Body.Close()
		})
	}
	ref, err := name.ParseReference(openRegistry + "/" + repository)
	must(t, err)
	must(t, remote.Write(ref, image))
	return ref.String()
}

type entry struct {
	tar.Header
	data string
}

func file(name, data string) entry {
	return entry{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644}, data}
}

func link(kind byte, name, target string) entry {
	return entry{Header: tar.Header{Name: name, Typeflag: kind, Linkname: target}}
}

func program(t testing.TB, name, source string) entry {
	t.Helper()
	data, err := os.ReadFile(source)
	must(t, err)
	return entry{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o755}, string(data)}
}

func pack(t testing.TB, entries ...entry) []byte {
	t.Helper()
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for _, e := range entries {
		e.Size = int64(len(e.data))
		must(t, archive.WriteHeader(&e.Header))
		_, err := archive.Write([]byte(e.data))
		must(t, err)
	}
	must(t, archive.Close())
	return buffer.Bytes()
}

func newImage(t testing.TB, config v1.Config, layers ...[]entry) v1.Image {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	must(t, err)
	for _, entries := range layers {
		path := filepath.Join(t.TempDir(), "layer.tar")
		must(t, os.WriteFile(path, pack(t, entries...), 0o600))
		layer, err := tarball.LayerFromFile(path, tarball.WithCompressedCaching)
		must(t, err)
		image, err = mutate.AppendLayers(image, layer)
		must(t, err)
	}
	return image
}

// busybox is a layer with a shell, and with no bash and no accounts.
func busybox(t testing.TB) []entry {
	t.Helper()
	entries := []entry{program(t, "bin/busybox", "/bin/busybox")}
	for _, applet := range strings.Fields("sh cat find head id ls mkdir mv rm sleep sort stat touch xargs") {
		entries = append(entries, link(tar.TypeSymlink, "bin/"+applet, "busybox"))
	}
	return entries
}

func pushBusybox(t testing.TB) string {
	t.Helper()
	return push(t, strings.ToLower(t.Name()), newImage(t, v1.Config{}, busybox(t)))
}
