package kube

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// pauseImage is also named in node/containerd.toml.
const pauseImage = "localhost/pause:test"

// writePauseImage makes the image that holds each pod's namespaces, since none can be pulled.
func writePauseImage(t testing.TB, dir string) (archive string) {
	t.Helper()
	debian := filepath.Join(nodeTools(t), "debian")
	busybox, err := os.ReadFile(filepath.Join(debian, "bin", "busybox"))
	if err != nil {
		busybox, err = os.ReadFile(filepath.Join(debian, "usr", "bin", "busybox"))
	}
	must(t, err)
	var files bytes.Buffer
	writer := tar.NewWriter(&files)
	must(t, writer.WriteHeader(&tar.Header{Name: "busybox", Mode: 0o755, Size: int64(len(busybox))}))
	_, err = writer.Write(busybox)
	must(t, err)
	must(t, writer.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil })
	must(t, err)

	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/busybox", "sleep", "1000000"}},
	})
	must(t, err)
	image, err = mutate.AppendLayers(image, layer)
	must(t, err)
	tag, err := name.NewTag(pauseImage)
	must(t, err)
	archive = filepath.Join(dir, "pause.tar")
	must(t, tarball.WriteToFile(archive, tag, image))
	return archive
}
