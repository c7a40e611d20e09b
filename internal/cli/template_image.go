package cli

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"torpor/internal/template"
	"torpor/internal/web/apiv1"
)

var notInName = regexp.MustCompile(`[^a-z0-9_.]+`)

// imageTemplateName returns the name of the template that stands for an image. It ends in a digest,
// since two images may differ only in what a name cannot hold.
func imageTemplateName(image string) string {
	const longest = 80
	readable := strings.Trim(notInName.ReplaceAllString(strings.ToLower(image), "-"), "-.")
	return fmt.Sprintf("image-%s-%.4x", readable[:min(len(readable), longest)], sha256.Sum256([]byte(image)))
}

// useImage carries out the --image of a create, if it has one.
func (a *app) useImage(ctx context.Context, request *apiv1.SandboxRequest, image string, pull bool) (err error) {
	switch {
	case image == "" && pull:
		return usagef("--pull needs --image")
	case image == "":
		return nil
	case request.Template != "" || request.Snapshot != "":
		return usagef("give only one of --image, --template and --snapshot")
	}
	request.Template, err = a.templateOfImage(ctx, image, pull)
	return err
}

// templateOfImage builds an image's template unless there is one, and returns its name. With pull, or for an image
// in a file, it builds in any case. An interrupted command leaves the build running, since others may wait for it.
func (a *app) templateOfImage(ctx context.Context, image string, pull bool) (string, error) {
	name := imageTemplateName(image)
	var b apiv1.TemplateBuild
	if _, isLocal := localImage(image); !pull && !isLocal {
		existing, _ := apiv1.Decode[apiv1.Template](a.api.GetTemplate(ctx, name)) // Whatever else fails this also fails the build.
		if existing.Ready {
			return name, nil
		}
		if i := slices.IndexFunc(existing.Builds, func(b apiv1.TemplateBuild) bool { return !template.Status(b.Status).Final() }); i >= 0 {
			b = existing.Builds[i]
		}
	}
	if b.ID == "" {
		var request apiv1.TemplateBuildRequest
		err := a.addSource(ctx, &request, templateSource{from: image})
		if err == nil {
			b, err = apiv1.Decode[apiv1.TemplateBuild](a.api.BuildTemplate(ctx, name, request))
		}
		if err != nil {
			return "", err
		}
	}
	_, err := a.awaitBuild(context.WithoutCancel(ctx), func() {}, b)
	return name, err
}
