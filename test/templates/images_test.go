package templates

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"torpor/test/harness"
)

func TestLayersOfAnImageWithoutBash(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	owned := file("app/owned", "linked\n")
	owned.Uid, owned.Gid, owned.Mode = 70000, 34, 0o4750
	image := newImage(t, v1.Config{Env: []string{"GREETING=a=b"}, WorkingDir: "/app"}, busybox(t),
		[]entry{file("app/gone", ""), file("app/tree/deep/gone", ""), file("app/opaque/old", ""), file("app/kind/inner", "")},
		[]entry{
			file("app/.wh.gone", ""), file("app/.wh.tree", ""), file("app/opaque/new", ""), file("app/opaque/.wh..wh..opq", ""),
			file("app/kind", "now a file"), owned, link(tar.TypeLink, "app/twin", "app/owned"),
		})
	build(t, s, "layers", "--from", push(t, "layers:v1", image), "--memory", "256MiB")

	id := s.Create(t, "--template", "layers")
	prints(t, s, id, "find . | sort", ".\n./kind\n./opaque\n./opaque/new\n./owned\n./twin")
	prints(t, s, id, `stat -c '%u:%g %a %h' twin; [ owned -ef twin ] && echo $GREETING $PWD $(id -un)`, "70000:34 4750 2\na=b /app root")
	s.CLI(t, "hibernate", id)
	if got := s.CLI(t, "exec", id, "--user", "user", "--", "echo hi > ~/note && cat /home/user/note"); got != "hi" {
		t.Errorf("the added user printed %q", got)
	}
	if got := s.Inspect(t, id).Number("resources.memoryBytes"); got != 256<<20 {
		t.Errorf("the sandbox has %.0f bytes of memory, want the template's", got)
	}
}

func TestMuslImageWithoutAShell(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	compiled := filepath.Join(t.TempDir(), "attribute")
	if result := harness.Run(exec.Command("musl-gcc", "-o", compiled, "testdata/attribute.c")); result.Code != 0 {
		t.Fatal(result)
	}
	loaders, _ := filepath.Glob("/lib/ld-musl-*.so.1")
	marked := file("marked", "")
	marked.PAXRecords = map[string]string{"SCHILY.xattr.user.colour": "green"}
	image := newImage(t, v1.Config{User: "65532"}, []entry{program(t, loaders[0], loaders[0]), program(t, "usr/bin/attribute", compiled), marked})
	build(t, s, "musl", "--from", push(t, "musl", image))
	id := s.Create(t, "--template", "musl")
	if got := s.CLI(t, "exec", id, "--", "attribute", "/marked", "user.colour"); got != "green" {
		t.Errorf("the attribute is %q", got)
	}
	s.Fails(t, `cannot run "/bin/sh"`, "exec", id, "--", "echo a line needs an interpreter")
	s.Fails(t, `RUN true: cannot run "/bin/sh"`, "template", "build", "on-musl", dockerfile(t, "FROM musl\nRUN true\n"))
}

func TestImagesFromFiles(t *testing.T) {
	t.Parallel()
	s, dir := harness.Shared(t), t.TempDir()
	marked := func(text string) v1.Image { return newImage(t, v1.Config{}, busybox(t), []entry{file("mark", text)}) }
	path, err := layout.Write(filepath.Join(dir, "layout"), empty.Index)
	must(t, err)
	must(t, path.AppendImage(marked("layout")))
	build(t, s, "layout", "--from", string(path))
	prints(t, s, s.Create(t, "--template", "layout"), "cat /mark", "layout")

	var saved bytes.Buffer
	must(t, tarball.Write(name.MustParseReference("app:1"), marked("saved"), &saved))
	files{"app.tar": saved.String(), "cut.tar": saved.String()[:saved.Len()/2]}.write(t, dir)
	build(t, s, "saved", "--from", filepath.Join(dir, "app.tar"))
	prints(t, s, s.Create(t, "--template", "saved"), "cat /mark", "saved")

	piped := s.Command("template", "build", "piped", "--from", "-")
	piped.Stdin = &saved
	mentions(t, harness.Run(piped).Stderr, "Layer 2 of 2 is here already.", "Built piped")
	s.Fails(t, "not a whole tar archive", "template", "build", "cut", "--from", filepath.Join(dir, "cut.tar"))
}

func TestCredentialHelper(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	image := strings.Replace(pushBusybox(t), openRegistry, privateRegistry, 1)
	s.Fails(t, "docker login "+privateRegistry, "template", "build", "private", "--from", image)

	dir := files{
		"config.json":            fmt.Sprintf(`{"credHelpers": {%q: "mock"}}`, privateRegistry),
		"docker-credential-mock": fmt.Sprintf("#!/bin/sh\necho '{\"Username\": %q, \"Secret\": %q}'\n", username, password),
	}.write(t, t.TempDir())
	cmd := s.Command("template", "build", "private", "--from", image)
	cmd.Env = append(cmd.Env, "DOCKER_CONFIG="+dir, "PATH="+dir)
	mentions(t, harness.Run(cmd).Stderr, "Built private")
	if strings.Contains(s.Log()+s.CLI(t, "template", "inspect", "private", "--json"), password) {
		t.Error("the password was kept")
	}
}

func TestEntriesStayInTheirTree(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	outside := files{"kept": "the host's"}.write(t, t.TempDir())
	image := newImage(t, v1.Config{}, busybox(t),
		[]entry{link(tar.TypeSymlink, "absolute", outside), link(tar.TypeSymlink, "relative", strings.Repeat("../", 20)+outside)},
		[]entry{file("absolute/one", "1"), file("relative/two", "2"), file("absolute/.wh.kept", "")})
	build(t, s, "links", "--from", push(t, "links", image))
	prints(t, s, s.Create(t, "--template", "links"), "cat "+outside+"/*", "12")

	climbing := newImage(t, v1.Config{}, []entry{file(strings.Repeat("../", 20)+outside+"/three", "3")})
	s.Fails(t, "points outside", "template", "build", "links", "--from", push(t, "links:climbing", climbing))
	hard := newImage(t, v1.Config{}, []entry{link(tar.TypeSymlink, "out", outside), link(tar.TypeLink, "twin", "out/kept")})
	s.Fails(t, `cannot write "twin"`, "template", "build", "links", "--from", push(t, "links:hard", hard))
	if left, _ := os.ReadDir(outside); len(left) != 1 || left[0].Name() != "kept" {
		t.Errorf("the host's folder now holds %v", left)
	}
}

func TestTeams(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	image := pushBusybox(t)
	build(t, s, "ours", "--from", image)
	stranger := s.As(s.CLI(t, "key", "create", "--team", "strangers", "--role", "admin"))
	stranger.Fails(t, "not found", "create", "--template", "default/ours")
	stranger.Fails(t, "not found", "template", "rm", "ours")
	stranger.Fails(t, "closed to builds", "template", "build", "theirs", "--from", image)
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	image := pushBusybox(t)
	s.Fails(t, "there is no image", "template", "build", "bad", "--from", image+":absent")
	s.Fails(t, "no finished build", "create", "--template", "bad")
	s.Fails(t, "not the name of an image", "template", "build", "bad", "--from", "Not An Image")
	s.Fails(t, "cannot name a template", "template", "build", "a b", "--from", image)
	s.Fails(t, "built-in", "template", "build", "base", "--from", image)
	s.Fails(t, "built-in", "template", "rm", "base")
	s.Fails(t, "line 3: RUN --device is not supported", "template", "build", "bad", dockerfile(t, "FROM base\n\nRUN --device=gpu true\n"))
	s.Fails(t, `"absent" is not in the build context`, "template", "build", "bad", dockerfile(t, "FROM base\nCOPY absent /\n"))
}
