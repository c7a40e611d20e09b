package build

import (
	"archive/tar"
	"cmp"
	"context"
	"path"
	"strings"
	"time"

	"torpor/internal/guest/agentclient"
	"torpor/internal/sandbox"
	"torpor/internal/template/builtin"
	"torpor/internal/template/layer"
	"torpor/internal/template/oci"
)

// e2bImages are the images that E2B's programs start from, and the templates that stand for them.
var e2bImages = map[string]string{"e2bdev/base": builtin.Base, "e2bdev/code-interpreter": "code-interpreter-v1"}

// From starts from the template of that name, if there is one, and otherwise from the image.
func (b *Builder) From(ctx context.Context, name string) (State, error) {
	if state, found, err := b.fromTemplate(ctx, name, true); found || err != nil {
		return state, err
	}
	return b.FromImage(ctx, name)
}

// FromTemplate starts from a template.
func (b *Builder) FromTemplate(ctx context.Context, name string) (State, error) {
	state, found, err := b.fromTemplate(ctx, name, false)
	if !found && err == nil {
		err = sandbox.Errorf(sandbox.NotFound, "template %.140q not found, or it has no finished build", name)
	}
	return state, err
}

func (b *Builder) fromTemplate(ctx context.Context, name string, orImage bool) (State, bool, error) {
	state, found, err := b.Template(ctx, name, orImage)
	if found {
		b.Log.Notef(LevelInfo, "Using the template %s.", name)
	}
	return state.Clone(), found, err
}

// FromImage starts from an image in a registry, or from nothing if its name is "scratch".
func (b *Builder) FromImage(ctx context.Context, name string) (State, error) {
	if template, ok := e2bImages[strings.TrimSuffix(name, ":latest")]; ok {
		return b.FromTemplate(ctx, template)
	}
	if name == "scratch" {
		return b.unpack(ctx, &oci.Image{})
	}
	image, err := b.Registries.Pull(ctx, name)
	if err != nil {
		return State{}, err
	}
	return b.unpack(ctx, image)
}

// FromFiles starts from the image in an OCI layout or an unpacked `docker save` file.
func (b *Builder) FromFiles(ctx context.Context, dir string) (State, error) {
	files, err := layer.Open(dir)
	if err != nil {
		return State{}, err
	}
	defer files.Close()
	image, err := oci.Load(files)
	if err != nil {
		return State{}, err
	}
	return b.unpack(ctx, image)
}

func (b *Builder) unpack(ctx context.Context, image *oci.Image) (State, error) {
	state := State{Env: image.Env, User: cmp.Or(image.User, Root), Config: image.Config}.Clone()
	if image.Workdir != "" {
		state.Workdir = path.Join("/", image.Workdir)
	}
	if err := b.addImage(ctx, &state, image); err != nil {
		return state, err
	}
	err := b.edit(ctx, &state, []any{"guest files", builtin.GuestFiles(), state.Workdir}, func(writer *layer.Writer) error {
		if err := addGuestFiles(ctx, writer); err != nil {
			return err
		}
		return writer.MakeDirs(ctx, state.Workdir)
	})
	return state, err
}

// FromSnapshot starts from the files of a snapshot that was taken of a sandbox on the state's layers.
func (b *Builder) FromSnapshot(ctx context.Context, state *State, snapshotID string) error {
	id, err := b.makeLayer(func(work string) error {
		return b.inSandbox(ctx, sandbox.Request{Snapshot: snapshotID}, func(*agentclient.Client) error { return nil }, func(id string) error {
			return b.Sandboxes.ExportChanges(ctx, id, func(upperDir string) error { return b.keepChanges(ctx, upperDir, work) })
		})
	})
	if err != nil {
		return err
	}
	state.add(id)
	return b.makeRoom(ctx, state)
}

func addGuestFiles(ctx context.Context, writer *layer.Writer) error {
	if !writer.Tree.IsDir("tmp") {
		if err := writer.Add(ctx, &tar.Header{Name: "tmp", Typeflag: tar.TypeDir, Mode: 0o1777, ModTime: time.Now()}, nil); err != nil {
			return err
		}
	}
	for name, text := range builtin.GuestFiles() {
		if err := writer.WriteFile(ctx, name, 0o644, text); err != nil {
			return err
		}
	}
	return nil
}
