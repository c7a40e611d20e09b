package template

import (
	"context"

	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
	"torpor/internal/template/build"
)

// planFromSandbox copies a sandbox's files as they are now, and returns a build of them. The copy is
// kept until release is called. In a cluster, the request goes on at the sandbox's worker.
func (s *Service) planFromSandbox(ctx context.Context, ref string) (_ build.Plan, release func(), err error) {
	sb, err := s.sandboxes.Get(ctx, ref)
	if err != nil {
		return nil, nil, err
	}
	unpin := s.layers.Pin(sb.ID) // The collector removes the snapshot once this is gone.
	release = func() {
		unpin()
		s.collectSoon()
	}
	snapshot, err := s.sandboxes.Snapshot(ctx, sb.ID, lifecycle.SnapshotOptions{FilesOnly: true, Reason: sandbox.ReasonTemplate})
	if err != nil {
		release()
		return nil, nil, err
	}
	return func(ctx context.Context, builder *build.Builder) (build.State, error) {
		builder.Log.Step(build.FirstStep, "Copy the files of "+sb.ID)
		t, err := s.byID(ctx, snapshot.Image.TemplateID)
		if err != nil && sandbox.KindOf(err) != sandbox.NotFound {
			return build.State{}, err
		}
		from, found := t.Build(snapshot.Image.BuildID)
		if !found {
			builder.Log.Notef(build.LevelWarn, "The build that the sandbox was made from is gone, so its start command and its image's command are not inherited.")
		}
		if len(snapshot.Env)+len(snapshot.Mounts) > 0 {
			builder.Log.Notef(build.LevelInfo, "The sandbox's own variables and its volumes are left out.")
		}
		from.Image, from.Resources = snapshot.Image, snapshot.Resources
		state := from.State().Clone()
		err = builder.FromSnapshot(ctx, &state, snapshot.ID)
		return state, err
	}, release, nil
}
