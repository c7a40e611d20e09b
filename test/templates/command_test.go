package templates

import (
	"errors"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"torpor/test/harness"
)

func TestImageCommand(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	config := v1.Config{
		Env: []string{"PATH=/opt/bin:/bin"}, Entrypoint: []string{"serve"}, Cmd: []string{"it's here"},
		Healthcheck: &v1.HealthConfig{Test: []string{"CMD-SHELL", "[ -e /dev/shm/up ]"}},
	}
	serve := file("opt/bin/serve", "#!/bin/sh\nsleep 1; echo \"$1 $PWD\" > /dev/shm/up; exec sleep 1000\n")
	serve.Mode = 0o755
	image := push(t, "command", newImage(t, config, busybox(t), []entry{serve, file("etc/profile", "PATH=/bin\n")}))
	build(t, s, "command", "--from", image, "--start-image")
	mentions(t, s.CLI(t, "template", "inspect", "command"), "\nENTRYPOINT   serve\nCMD          'it'\\''s here'\nHEALTHCHECK  /bin/sh -c '[ -e /dev/shm/up ]'")
	prints(t, s, s.Create(t, "--template", "command"), "cat /dev/shm/up", "it's here /")

	log := build(t, s, "described", dockerfile(t, "FROM "+image+"\nVOLUME /data\nSTOPSIGNAL SIGINT\nHEALTHCHECK NONE\nENTRYPOINT other\n"))
	mentions(t, log, "/bin/sh -c other, is kept but not run")
	if shown := s.CLI(t, "template", "inspect", "described"); !strings.HasSuffix(shown, "\nENTRYPOINT   /bin/sh -c other") {
		t.Errorf("a new ENTRYPOINT must drop the image's CMD:\n%s", shown)
	}
	s.Fails(t, "no ENTRYPOINT or CMD", "template", "build", "silent", "--from", "base", "--start-image")
}

func TestCreateFromAnImage(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	version := func(text string) string {
		return push(t, "create/app:v1", newImage(t, v1.Config{}, busybox(t), []entry{file("version", text)}))
	}
	image := version("first")
	results := together(t, s.Command("create", "--image", image), s.Command("create", "--image", image))
	mentions(t, results[0].Stderr+results[1].Stderr, "Unpacking layer 2 of 2")
	prints(t, s, strings.TrimSpace(results[1].Stdout), "cat /version", "first")
	version("second")
	prints(t, s, s.Create(t, "--image", image), "cat /version", "first")
	prints(t, s, s.Create(t, "--image", image, "--pull"), "cat /version", "second")
	s.Fails(t, "there is no image", "create", "--image", image+"-absent")
	s.Fails(t, "only one of", "create", "--image", image, "--template", "base")
}

func TestFromASandboxAndOutAgain(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	config := v1.Config{Env: []string{"KEPT=yes"}, Cmd: []string{"sh"}, WorkingDir: "/app"}
	image := push(t, "source", newImage(t, config, busybox(t), []entry{file("app/removed", ""), file("app/old/inner", "")}))
	s.CLI(t, "volume", "create", "source-data")
	source := s.Create(t, "--image", image, "--env", "PRIVATE=yes", "--volume", "source-data:/data", "--on-start", "echo boot >> /app/boots")
	s.Exec(t, source, "rm removed; mv old moved; echo new > added; touch /data/shared /scratch/passing /dev/shm/alive")
	s.As(s.CLI(t, "key", "create", "--team", "onlookers")).Fails(t, "no sandbox", "template", "build", "taken", "--from-sandbox", source)
	build(t, s, "taken", "--from-sandbox", source)
	prints(t, s, source, "touch later; ls /dev/shm", "alive")
	if left := s.List(t, "snapshot", "ls", source); len(left) > 0 {
		t.Errorf("the build left the snapshots %v", left)
	}
	s.CLI(t, "rm", source)

	const look, want = "find . /data /scratch -type f | sort | xargs; cat boots; echo $KEPT $PRIVATE", "./added ./boots ./moved/inner\nboot\nyes"
	prints(t, s, s.Create(t, "--template", "taken"), look, want)

	path := filepath.Join(t.TempDir(), "taken.tar")
	s.CLI(t, "template", "export", "taken", "-o", path)
	checkExport(t, path)
	build(t, s, "imported", "--from", path)
	prints(t, s, s.Create(t, "--template", "imported"), look, want)
	s.Fails(t, "no tag", "template", "export", "taken:absent", "-o", path)
	checkExport(t, path)
}

// checkExport reads an archive both as `docker save` writes one and as an OCI layout.
func checkExport(t *testing.T, path string) {
	t.Helper()
	saved, err := tarball.ImageFromPath(path, nil)
	must(t, err)
	config, err := saved.ConfigFile()
	must(t, errors.Join(err, validate.Image(saved)))
	if c := config.Config; !slices.Equal(c.Cmd, []string{"sh"}) || c.WorkingDir != "/app" || c.User != "root" {
		t.Errorf("the image's configuration is %+v", c)
	}
	dir := t.TempDir()
	together(t, exec.Command("sh", "-ec", `cd "$1"; tar xf "$0"; cd blobs/sha256; for blob in *; do echo "$blob  $blob"; done | sha256sum -c`, path, dir))
	index, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	listed, err := index.IndexManifest()
	must(t, err)
	image, err := index.Image(listed.Manifests[0].Digest)
	must(t, err)
	inLayout, err := image.ConfigFile()
	must(t, err)
	if !reflect.DeepEqual(inLayout, config) {
		t.Errorf("the layout holds another image: %+v", inLayout)
	}
}
