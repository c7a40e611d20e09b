package e2b

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/template"
	"torpor/internal/web/httpx"
)

func (h *Handler) templateRoutes() []Route {
	return []Route{
		{"GET /templates", Read, h.listTemplates},
		{"GET /v2/templates", Read, h.pageTemplates},
		{"GET /templates/{id}", Read, h.templateInfo},
		{"GET /v2/templates/{id}", Read, h.templateInfo},
		{"PATCH /templates/{id}", Write, h.publishTemplate},
		{"PATCH /v2/templates/{id}", Write, h.publishTemplate},
		{"DELETE /templates/{id}", Write, h.deleteTemplate},
		{"GET /templates/{id}/{part}", Read, h.templatePart},
		{"POST /templates/tags", Write, h.assignTags},
		{"DELETE /templates/tags", Write, h.removeTags},

		{"POST /v3/templates", Write, h.requestBuild},
		{"GET /templates/{id}/files/{hash}", Write, h.uploadAddress},
		{"PUT " + uploadPath + "{ticket}", OwnToken, h.receiveUpload},
		{"POST /v2/templates/{id}/builds/{build}", Write, h.startBuild},
		{"GET /templates/{id}/builds/{build}/status", Read, h.buildStatus},
		{"POST /templates", Write, refuseDockerBuild},
		{"POST /templates/{id}", Write, refuseDockerBuild},
	}
}

// templateSize is the size of a template or a build. Clients need numbers, so Torpor's defaults are filled in.
type templateSize struct {
	CPUCount    int    `json:"cpuCount"`
	MemoryMB    int64  `json:"memoryMB"`
	DiskSizeMB  int64  `json:"diskSizeMB"`
	EnvdVersion string `json:"envdVersion"`
}

type templateBuild struct {
	templateSize
	BuildID    string    `json:"buildID"`
	Status     string    `json:"status"`
	Tags       []string  `json:"tags"`
	CreatedAt  time.Time `json:"createdAt"`
	UpdatedAt  time.Time `json:"updatedAt"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
}

// templateInfo has the fields of every version of the route.
type templateInfo struct {
	templateSize
	TemplateID   string          `json:"templateID"`
	Names        []string        `json:"names"`
	Aliases      []string        `json:"aliases"`
	Public       bool            `json:"public"`
	IsDefault    bool            `json:"isDefault"`
	BuildID      string          `json:"buildID"`
	BuildStatus  string          `json:"buildStatus"`
	BuildCount   int             `json:"buildCount"`
	DefaultBuild *templateBuild  `json:"defaultBuild,omitempty"`
	Builds       []templateBuild `json:"builds"`
	CreatedAt    time.Time       `json:"createdAt"`
	UpdatedAt    time.Time       `json:"updatedAt"`

	// Torpor keeps none of these, but clients want them to be there.
	CreatedBy     *struct{}  `json:"createdBy"`
	LastSpawnedAt *time.Time `json:"lastSpawnedAt"`
	SpawnCount    int        `json:"spawnCount"`
}

func buildStatusOf(b template.Build) string {
	switch {
	case b.Status == template.Failed:
		return "error"
	case b.Status == template.Waiting && b.Started: // To E2B's clients, a build waits only for them.
		return string(template.Building)
	}
	return string(b.Status)
}

func templateBuildOf(t template.Template, b template.Build) templateBuild {
	size := b.Resources.Or(sandbox.DefaultResources)
	return templateBuild{
		templateSize: templateSize{
			CPUCount: size.CPUs, MemoryMB: size.MemoryBytes / units.MiB, DiskSizeMB: size.DiskBytes / units.MiB, EnvdVersion: envdVersion,
		},
		BuildID: b.ID, Status: buildStatusOf(b), Tags: append([]string{}, t.TagsOf(b.ID)...),
		CreatedAt: b.CreatedAt, UpdatedAt: cmp.Or(b.FinishedAt, b.CreatedAt), FinishedAt: b.FinishedAt,
	}
}

func namesOf(t template.Template) []string {
	if t.BuiltIn() {
		return []string{t.Name}
	}
	return []string{t.Team + "/" + t.Name}
}

func templateInfoOf(t template.Template) templateInfo {
	current, hasDefault := t.Tagged(template.DefaultTag)
	if !hasDefault {
		current = t.Latest()
	}
	view := templateBuildOf(t, current)
	info := templateInfo{
		templateSize: view.templateSize, TemplateID: t.ID, Names: namesOf(t), Aliases: []string{t.Name}, Public: t.Public, IsDefault: t.BuiltIn(),
		BuildID: view.BuildID, BuildStatus: view.Status, BuildCount: t.BuildCount, Builds: []templateBuild{},
		CreatedAt: t.CreatedAt, UpdatedAt: t.UpdatedAt,
	}
	if hasDefault {
		info.DefaultBuild = &view
	}
	for _, b := range slices.Backward(t.Builds) {
		info.Builds = append(info.Builds, templateBuildOf(t, b))
	}
	return info
}

// listTemplates has no pages. It leaves out the built-in templates, as E2B leaves out its own.
func (h *Handler) listTemplates(w http.ResponseWriter, r *http.Request) error {
	var infos []templateInfo
	for cursor := ""; ; {
		page, next, err := h.Templates.ListNewest(r.Context(), httpx.MaxPage, cursor)
		if err != nil {
			return err
		}
		infos, cursor = append(infos, httpx.Map(page, templateInfoOf)...), next
		if cursor == "" {
			return writePage(w, infos, "")
		}
	}
}

func (h *Handler) pageTemplates(w http.ResponseWriter, r *http.Request) error {
	limit, cursor, err := queryPage(r)
	if err != nil {
		return err
	}
	page, next, err := h.Templates.ListNewest(r.Context(), limit, cursor)
	if err != nil {
		return err
	}
	return writePage(w, httpx.Map(page, templateInfoOf), next)
}

// writeNewestFirst writes the page that the request asks for. The token holds the position of the
// last item, so that a page is right even after that item was deleted.
func writeNewestFirst[T any](w http.ResponseWriter, r *http.Request, items []T, key func(T) (created time.Time, id string)) error {
	limit, cursor, err := queryPage(r)
	if err != nil {
		return err
	}
	position := func(item T) string {
		created, id := key(item)
		return created.UTC().Format("20060102150405.000000000") + id
	}
	items = slices.DeleteFunc(items, func(item T) bool { return cursor != "" && position(item) >= cursor })
	slices.SortFunc(items, func(a, b T) int { return cmp.Compare(position(b), position(a)) })
	if len(items) <= limit {
		return writePage(w, items, "")
	}
	return writePage(w, items[:limit], position(items[limit-1]))
}

func (h *Handler) templateInfo(w http.ResponseWriter, r *http.Request) error {
	t, err := h.Templates.Get(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, templateInfoOf(t))
}

// templatePart serves /templates/aliases/NAME, /templates/ID/tags and /templates/ID/builds, whose
// patterns overlap in a way that ServeMux refuses.
func (h *Handler) templatePart(w http.ResponseWriter, r *http.Request) error {
	ref, part := r.PathValue("id"), r.PathValue("part")
	if ref == "aliases" {
		return h.findAlias(w, r, part)
	}
	t, err := h.Templates.Get(r.Context(), ref)
	switch {
	case err != nil:
		return err
	case part == "tags":
		return listTags(w, t)
	case part == "builds":
		return listBuilds(w, r, t)
	}
	return sandbox.Errorf(sandbox.NotFound, "Torpor has no route GET %.200q", r.URL.Path)
}

func (h *Handler) findAlias(w http.ResponseWriter, r *http.Request, alias string) error {
	t, err := h.Templates.Get(r.Context(), alias)
	if err != nil {
		return err
	}
	if _, tag, ok := strings.Cut(alias, ":"); ok {
		if _, ok := t.Tagged(strings.ToLower(tag)); !ok {
			return sandbox.Errorf(sandbox.NotFound, "template %s has no tag %.140q", t.Name, tag)
		}
	}
	return writeJSON(w, http.StatusOK, map[string]any{"templateID": t.ID, "public": t.Public})
}

func listTags(w http.ResponseWriter, t template.Template) error {
	type tagInfo struct {
		Tag       string    `json:"tag"`
		BuildID   string    `json:"buildID"`
		CreatedAt time.Time `json:"createdAt"`
	}
	var tags []tagInfo
	for name, tag := range t.Tags {
		tags = append(tags, tagInfo{Tag: name, BuildID: tag.BuildID, CreatedAt: tag.CreatedAt})
	}
	slices.SortFunc(tags, func(a, b tagInfo) int { return cmp.Compare(a.Tag, b.Tag) })
	return writePage(w, tags, "")
}

func listBuilds(w http.ResponseWriter, r *http.Request, t template.Template) error {
	passes := func(parameter string, values ...string) bool {
		wanted := strings.Split(strings.Join(r.URL.Query()[parameter], ","), ",")
		return !r.URL.Query().Has(parameter) || slices.ContainsFunc(values, func(v string) bool { return slices.Contains(wanted, v) })
	}
	builds := slices.DeleteFunc(templateInfoOf(t).Builds, func(b templateBuild) bool {
		return !passes("statuses", b.Status) || !passes("tags", b.Tags...)
	})
	return writeNewestFirst(w, r, builds, func(b templateBuild) (time.Time, string) { return b.CreatedAt, b.BuildID })
}

func (h *Handler) publishTemplate(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Public *bool `json:"public"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	if body.Public == nil {
		return sandbox.Errorf(sandbox.Invalid, "public is required")
	}
	t, err := h.Templates.SetPublic(r.Context(), r.PathValue("id"), *body.Public)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, map[string]any{"names": namesOf(t)})
}

// deleteTemplate also deletes snapshots, since clients use this route for both. A snapshot's id always has a tag,
// so a ref with that tag is tried as a snapshot first, and a template of the same name survives.
func (h *Handler) deleteTemplate(w http.ResponseWriter, r *http.Request) error {
	ref := r.PathValue("id")
	first, second := h.Templates.Delete, h.Sandboxes.DeleteSnapshot
	if strings.HasSuffix(ref, sandbox.SnapshotTag) {
		first, second = second, first
	}
	err := first(r.Context(), ref)
	if sandbox.KindOf(err) == sandbox.NotFound {
		if other := second(r.Context(), ref); sandbox.KindOf(other) != sandbox.NotFound {
			err = other
		}
	}
	return httpx.NoContent(w, err)
}

func (h *Handler) assignTags(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Target string   `json:"target"`
		Tags   []string `json:"tags"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	b, err := h.Templates.AddTags(r.Context(), body.Target, body.Tags)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, map[string]any{"buildID": b.ID, "tags": b.Tags})
}

func (h *Handler) removeTags(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	return httpx.NoContent(w, h.Templates.RemoveTags(r.Context(), body.Name, body.Tags))
}
