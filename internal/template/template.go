// Package template keeps the templates that sandboxes start from, and runs their builds.
//
// A template is a name with builds. A finished build is a stack of immutable layers and a little
// configuration, which each sandbox copies into its own record. Tags say which build a name means.
//
// The JSON names of Template and the types within it are a stored format: add fields, but never
// rename or reuse one.
package template

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/template/build"
	"torpor/internal/template/builtin"
	"torpor/internal/template/oci"
)

// DefaultTag is the tag that a bare name means.
const DefaultTag = "default"

const recordVersion = 1

// Template is the one record of a template.
type Template struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	// Team is empty for a built-in template.
	Team string `json:"team"`
	Name string `json:"name"`
	// Public lets every team start sandboxes from it.
	Public    bool           `json:"public,omitempty"`
	CreatedAt time.Time      `json:"createdAt"`
	UpdatedAt time.Time      `json:"updatedAt"`
	Tags      map[string]Tag `json:"tags,omitempty"`
	// Builds holds, oldest first, those that are tagged or unfinished, and a few more for their logs.
	Builds     []Build `json:"builds,omitempty"`
	BuildCount int     `json:"buildCount"`

	// stored is the record as it was read, and empty if there was none.
	stored string
}

// Tag names a finished build.
type Tag struct {
	BuildID   string    `json:"buildID"`
	CreatedAt time.Time `json:"createdAt"`
}

// Status says how far a build has come.
type Status string

// The statuses. Only Ready and Failed are final.
const (
	Waiting  Status = "waiting"
	Building Status = "building"
	Ready    Status = "ready"
	Failed   Status = "failed"
)

// Final reports whether a build in this status has ended.
func (s Status) Final() bool { return s == Ready || s == Failed }

// Build is one attempt to make a template.
type Build struct {
	ID         string    `json:"id"`
	Status     Status    `json:"status"`
	CreatedAt  time.Time `json:"createdAt"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
	// Tags are moved to this build if it succeeds.
	Tags []string `json:"tags,omitempty"`
	// Worker takes the build's uploads and runs it. It is empty on one machine.
	Worker string `json:"worker,omitempty"`
	// Started means that the client has started the build. It stays Waiting while the team has too many running.
	Started bool `json:"started,omitempty"`
	// StopReason asks Worker to fail the build.
	StopReason string `json:"stopReason,omitempty"`
	// Step and StepText are the id and the text of the last step that began.
	Step     string `json:"step,omitempty"`
	StepText string `json:"stepText,omitempty"`
	Error    string `json:"error,omitempty"`
	// Output is the last that a failed step wrote.
	Output string `json:"output,omitempty"`

	Image     sandbox.Image     `json:"image,omitzero"`
	Resources sandbox.Resources `json:"resources,omitzero"`
	Bytes     int64             `json:"bytes,omitempty"`
	// Start and Ready are the user's own commands, which a template built on this one inherits.
	Start      string `json:"start,omitempty"`
	Ready      string `json:"ready,omitempty"`
	SnapshotID string `json:"snapshotID,omitempty"`
	// Cache holds the layer that each step made, by a digest of all that went into the step.
	Cache map[string]string `json:"cache,omitempty"`
	// LayerBytes holds the size of each layer in Image and Cache.
	LayerBytes map[string]int64 `json:"layerBytes,omitempty"`
	// Config holds the image's command, and whatever else only describes it.
	Config oci.Config `json:"config,omitzero"`
	// Origins says how those of Image's layers can be pulled again that came from a registry.
	Origins map[string]build.Origin `json:"origins,omitempty"`
	// Recipe is a digest of how a built-in template was made.
	Recipe string `json:"recipe,omitempty"`
}

// waits reports whether the build's client has yet to start it.
func (b Build) waits() bool { return b.Status == Waiting && !b.Started }

// State returns what a build on this one starts from.
func (b Build) State() build.State {
	if recipe, ok := builtin.Find(b.Image.TemplateID); ok {
		b.Ready = recipe.Ready // Its boot scripts start what this waits for.
	}
	return build.State{
		Layers: b.Image.Layers, Env: b.Image.Env, User: b.Image.User, Workdir: b.Image.Workdir, Config: b.Config, Origins: b.Origins,
		Start: b.Start, Ready: b.Ready, Resources: b.Resources,
	}
}

// BuiltIn reports whether the template comes with Torpor.
func (t Template) BuiltIn() bool { return t.Team == "" }

// Build returns the build with that id.
func (t Template) Build(id string) (Build, bool) {
	if i := t.indexOf(id); i >= 0 {
		return t.Builds[i], true
	}
	return Build{}, false
}

func (t Template) indexOf(buildID string) int {
	return slices.IndexFunc(t.Builds, func(b Build) bool { return b.ID == buildID })
}

// Tagged returns the build that a tag names. As in E2B, a tag may also be a tagged build's id.
func (t Template) Tagged(tag string) (Build, bool) {
	if t.isTagged(tag) {
		return t.Build(tag)
	}
	return t.Build(t.Tags[tag].BuildID)
}

// Latest returns the newest build in any status. A built-in template is Waiting until first used.
func (t Template) Latest() Build {
	if len(t.Builds) == 0 {
		return Build{Status: Waiting}
	}
	return t.Builds[len(t.Builds)-1]
}

// TagsOf returns the tags that name a build, in order.
func (t Template) TagsOf(buildID string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t.Tags)), func(tag string) bool { return t.Tags[tag].BuildID != buildID })
}

func (t Template) isTagged(buildID string) bool { return len(t.TagsOf(buildID)) > 0 }

// Layers returns the layers of the tagged builds: all that the template needs in order to work.
func (t Template) Layers() []string {
	var layers []string
	for _, b := range t.Builds {
		if t.isTagged(b.ID) {
			layers = append(layers, b.Image.Layers...)
		}
	}
	slices.Sort(layers)
	return slices.Compact(layers)
}

// clone returns a copy whose tags and list of builds may be changed. The maps and slices within a
// Build are only ever replaced.
func (t Template) clone() Template {
	tags := map[string]Tag{}
	maps.Copy(tags, t.Tags)
	t.Tags, t.Builds = tags, slices.Clone(t.Builds)
	return t
}

var (
	namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,127}$`)
	tagPattern  = regexp.MustCompile(`^[a-z0-9_][a-z0-9_.-]{0,127}$`)
)

// reference is [TEAM/]NAME[:TAG], where NAME may also be an id. Names and tags ignore case.
type reference struct{ team, name, tag string }

func parseReference(text string) reference {
	var ref reference
	text, tag, _ := strings.Cut(text, ":")
	if team, name, ok := strings.Cut(text, "/"); ok {
		ref.team, text = team, name
	}
	ref.name, ref.tag = strings.ToLower(text), strings.ToLower(tag)
	return ref
}

func (r reference) tagOrDefault() string {
	if r.tag == "" {
		return DefaultTag
	}
	return r.tag
}
