package build

import (
	"cmp"
	"encoding/json"
	"path"

	"torpor/internal/base/units"
	"torpor/internal/guest/wire"
	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
)

// maxConfigBytes keeps a template's record small.
const maxConfigBytes = 512 * units.KiB

// mountPoints are covered by a mount in every sandbox.
var mountPoints = []string{"/dev", "/proc", "/sys", sandbox.AgentDir, sandbox.ScratchDir, sandbox.VolumesDir}

// checkBootable finds what would keep a sandbox from starting a command as that user.
func checkBootable(tree *layer.Tree, who string) error {
	for _, point := range mountPoints {
		if info, err := tree.Lstat(point); err == nil && !info.IsDir() {
			return sandbox.Errorf(sandbox.Invalid, "%s must be a folder or absent, since every sandbox has a mount there", point)
		}
	}
	_, err := lookup(tree, who)
	return err
}

// Check makes sure that sandboxes can be made from the state, and warns of files that they would
// silently ignore.
func (b *Builder) Check(state State) error {
	if err := sandbox.ValidateEnv(state.Env); err != nil {
		return err
	}
	if config, err := json.Marshal(state.Config); err != nil || int64(len(config)) > maxConfigBytes {
		return cmp.Or(err, sandbox.Errorf(sandbox.TooLarge, "the image's labels and commands come to more than %s", units.FormatSize(maxConfigBytes)))
	}
	return b.View(state, func(tree *layer.Tree) error {
		if err := checkBootable(tree, state.Image().User); err != nil {
			return err
		}
		for _, point := range []string{sandbox.ScratchDir, sandbox.VolumesDir} {
			if names, _ := tree.Names(point); len(names) > 0 {
				b.Log.Notef(LevelWarn, "The files in %s are hidden by the mount that every sandbox has there.", point)
			}
		}
		for _, dir := range []string{wire.BootScripts, wire.ForkScripts} {
			names, _ := tree.Names(dir) // most templates have neither folder
			for _, name := range names[:min(len(names), tailLines)] {
				if info, err := tree.Stat(path.Join(dir, name)); err == nil && info.Mode()&0o111 == 0 {
					b.Log.Notef(LevelWarn, "%.200q is not executable, so it will not run: copy it with --chmod=755.", path.Join(dir, name))
				}
			}
		}
		return nil
	})
}
