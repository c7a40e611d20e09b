package template

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"

	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
	"torpor/internal/template/build"
	"torpor/internal/template/layer"
	"torpor/internal/template/oci"
)

// Export writes the files and configuration of a template as an OCI archive. It calls begin, for the
// stream to write to, once only a fault can stop it.
func (s *Service) Export(ctx context.Context, ref string, begin func() io.Writer) error {
	if err := auth.RequireMember(ctx); err != nil { // A read-only key may not read a sandbox's files either.
		return err
	}
	b, release, err := s.pinBuild(ctx, sandbox.ActorOf(ctx).Team, ref, nil)
	if err != nil {
		return err
	}
	defer release()
	image := oci.Export{Name: b.Image.Name, Tag: parseReference(ref).tag, Created: b.FinishedAt, Config: b.Config}
	if image.Tag == "" || image.Tag == DefaultTag {
		image.Tag = "latest"
	}
	image.Config.User, image.Config.WorkingDir = cmp.Or(b.Image.User, build.DefaultUser), b.Image.Workdir
	for _, name := range slices.Sorted(maps.Keys(b.Image.Env)) {
		image.Config.Env = append(image.Config.Env, name+"="+b.Image.Env[name])
	}
	return (&build.Builder{Layers: s.layers}).View(b.State(), func(tree *layer.Tree) error {
		image.Pack = func(to io.Writer) error { return tree.Pack(untilDone{ctx, to}) }
		return image.Write(begin())
	})
}

// untilDone fails once its context has ended.
type untilDone struct {
	ctx context.Context
	to  io.Writer
}

func (w untilDone) Write(data []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.to.Write(data)
}
