//go:build docker

// Package docker runs Docker in real sandboxes. A registry on a mock host stands in for Docker Hub.
package docker

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"torpor/internal/host/proxy"
	"torpor/internal/template/builtin"
	"torpor/test/harness"
	"torpor/test/isolate"
	"torpor/test/mocknet"
)

const registry = mocknet.Public + ":5000"

// debianTrees are the folders of a Debian that has what the example's two images have.
var debianTrees []string

func TestMain(m *testing.M) {
	// This comes before the isolation, since it downloads the first time.
	if err := makeDebian(); err != nil {
		log.Fatal(err)
	}
	isolate.EnterTests()
	internet, err := mocknet.Start()
	if err == nil {
		err = internet.Inside(startRegistry)
	}
	if err != nil {
		log.Fatal(err)
	}
	harness.Main(m)
}

func makeDebian() error {
	layers, err := builtin.Cache(harness.Cache("templates")).Fill(context.Background(), "slim", proxy.Outbound{}, os.Stderr)
	if err != nil {
		return err
	}
	recipe := builtin.Recipe{Name: "servers", Parent: "slim", Packages: []string{"postgresql-17", "python3-pg8000"}, Script: "pg_dropcluster 17 main"}
	top, err := builtin.Cache(harness.Cache("docker")).Ensure(context.Background(), recipe, layers, proxy.Outbound{}, os.Stderr)
	debianTrees = []string{layers[0].Dir, top.Dir}
	return err
}

func startRegistry() error {
	config := filepath.Join(os.TempDir(), "registry.yaml")
	text := fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: %q}\n", filepath.Join(os.TempDir(), "registry"), registry)
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		return err
	}
	cmd := exec.Command("docker-registry", "serve", config)
	cmd.Env = []string{"OTEL_TRACES_EXPORTER=none"}
	return cmd.Start()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// layerOf packs the folder that a shell script leaves the shell in, which is at first an empty one.
func layerOf(t *testing.T, script string) v1.Layer {
	t.Helper()
	path := filepath.Join(t.TempDir(), "layer.tar.gz")
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", "chmod 755 .\n"+script+"\n"+`tar --numeric-owner --xattrs --xattrs-include=security.capability -c . | gzip -1 >"$0"`, path)
	cmd.Dir = t.TempDir()
	if result := harness.Run(cmd); result.Code != 0 {
		t.Fatal(result)
	}
	layer, err := tarball.LayerFromFile(path)
	must(t, err)
	return layer
}

func busybox(t *testing.T) v1.Layer {
	t.Helper()
	return layerOf(t, `mkdir -p bin etc tmp; cp /bin/busybox bin/; for applet in $(bin/busybox --list | grep -vx busybox); do ln -s busybox "bin/$applet"; done`)
}

// push stores an image under its name at Docker Hub.
func push(t *testing.T, reference string, config v1.Config, layers ...v1.Layer) {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	must(t, err)
	image, err = mutate.AppendLayers(image, layers...)
	must(t, err)
	ref, err := name.ParseReference(registry+"/library/"+reference, name.Insecure)
	must(t, err)
	harness.Eventually(t, func() error {
		conn, err := net.Dial("tcp", registry)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	must(t, remote.Write(ref, image, remote.WithTransport(&http.Transport{})))
}

// buildMirrored makes the template "mirrored" as docs/docker.md says, with more steps if there are any.
func buildMirrored(t *testing.T, s *harness.Server, steps ...string) {
	t.Helper()
	dir := t.TempDir()
	dockerfile := fmt.Sprintf(`FROM docker
RUN cd /etc/docker && jq '."registry-mirrors" = ["http://%[1]s"] | ."insecure-registries" = ["%[1]s"]' daemon.json >new && mv new daemon.json
%s`, registry, strings.Join(steps, "\n"))
	must(t, os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o644))
	s.CLI(t, "template", "build", "mirrored", dir)
}
