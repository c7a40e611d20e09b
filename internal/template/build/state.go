// Package build carries out the steps of a template's build. A step that changes files adds a
// layer, which later builds reuse while all that went into the step is the same.
package build

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"torpor/internal/sandbox"
	"torpor/internal/template/oci"
)

// DefaultUser runs commands where a template names nobody.
const DefaultUser = "user"

// Root is the user whom a Dockerfile starts as.
const Root = "root"

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// State is a template as it stands after some steps.
type State struct {
	Layers []string
	Env    map[string]string
	// User and Workdir are empty until something sets them.
	User, Workdir string
	// Config holds the image's command, and whatever else only describes it.
	Config oci.Config
	// Origins says, by id, where those of the layers came from that can be pulled again.
	Origins map[string]Origin

	// These are inherited from a template.
	Start, Ready string
	Resources    sandbox.Resources
}

// Clone returns a state that can be built on without changing s.
func (s State) Clone() State {
	env := map[string]string{}
	maps.Copy(env, s.Env)
	s.Env, s.Layers, s.Config = env, slices.Clip(s.Layers), *s.Config.DeepCopy()
	return s
}

func (s *State) add(layer string) {
	if layer != "" {
		s.Layers = append(slices.Clip(s.Layers), layer)
	}
}

// Variable returns a variable as a command would see it, which includes a default PATH.
func (s State) Variable(name string) (string, bool) {
	value, ok := s.Env[name]
	if !ok && name == "PATH" {
		return defaultPath, true
	}
	return value, ok
}

// Path makes name absolute. A final slash, which marks a directory, is kept or implied by a dot.
func (s State) Path(name string) string {
	whole := path.Join("/", name)
	if !path.IsAbs(name) {
		whole = path.Join("/", s.Workdir, name)
	}
	if base := path.Base(name); strings.HasSuffix(name, "/") || base == "." || base == ".." {
		return strings.TrimSuffix(whole, "/") + "/"
	}
	return whole
}

// Image returns what a sandbox needs of the state.
func (s State) Image() sandbox.Image {
	return sandbox.Image{Layers: s.Layers, Env: s.Env, User: cmp.Or(s.User, DefaultUser), Workdir: s.Workdir}
}
