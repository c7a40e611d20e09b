package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"torpor/internal/template/dockerfile"
	"torpor/internal/template/oci"
	"torpor/internal/web/apiv1"
)

const standardInput = "-"

// templateSource holds the flags and arguments that say where a template's files come from.
type templateSource struct {
	from, file string
	dirs       []string
	// alwaysSendContext sends it even if the Dockerfile's own instructions read none of it.
	alwaysSendContext bool
}

// addSource tells request where the template's files come from, and sends those that are local.
func (a *app) addSource(ctx context.Context, request *apiv1.TemplateBuildRequest, source templateSource) (err error) {
	from, dirs := source.from, source.dirs
	switch named := from != "" || request.FromSandbox != ""; {
	case (named && (source.file != "" || len(dirs) > 0)) || (from != "" && request.FromSandbox != ""):
		return usagef("give either --from, --from-sandbox, or a Dockerfile and its folder")
	case named && (len(request.BuildArgs)+len(request.Secrets) > 0 || request.Target != ""):
		return usagef("--build-arg, --secret and --target need a Dockerfile")
	case request.FromSandbox != "":
		return nil
	case from == "" && len(dirs) == 0:
		return usagef("give --from IMAGE, or the folder that the Dockerfile copies from, such as .")
	case from == "":
		return a.addDockerfile(ctx, request, cmp.Or(source.file, filepath.Join(dirs[0], "Dockerfile")), dirs[0], source.alwaysSendContext)
	}
	if path, ok := localImage(from); ok {
		request.ImageUpload, err = a.uploadImage(ctx, path)
		return err
	}
	request.From, request.Credentials = from, a.credentialsFor(ctx, []string{from})
	return nil
}

var (
	// imageTransport matches how skopeo and podman name a local image.
	imageTransport = regexp.MustCompile(`^(oci|oci-archive|docker-archive):`)
	imagePath      = regexp.MustCompile(`^(-$|[./])|^[^:]*\.(tar|tgz|tar\.gz|tar\.zst)$`)
)

// localImage returns the path of the local image that from names, if it does. A folder that only shares its name
// with an image does not count.
func localImage(from string) (path string, ok bool) {
	if prefix := imageTransport.FindString(from); prefix != "" {
		return from[len(prefix):], true
	}
	_, err := os.Stat(filepath.Join(from, "oci-layout"))
	return from, err == nil || imagePath.MatchString(from)
}

func (a *app) uploadImage(ctx context.Context, path string) (string, error) {
	if path == standardInput {
		return a.upload(ctx, a.in, 0)
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	if !info.IsDir() {
		return a.upload(ctx, file, info.Size())
	}
	// The folder is checked before the upload, so that a mistyped path does not send all of it.
	if !slices.ContainsFunc([]string{"index.json", "manifest.json"}, func(name string) bool {
		_, err := os.Stat(filepath.Join(path, name))
		return err == nil
	}) {
		return "", fmt.Errorf("%s is not an OCI layout, since it has no index.json: to build a Dockerfile there, leave out --from", path)
	}
	return a.uploadDir(ctx, path, nil)
}

func (a *app) addDockerfile(ctx context.Context, request *apiv1.TemplateBuildRequest, path, dir string, alwaysSendContext bool) (err error) {
	if info, err := os.Stat(dir); err != nil {
		return err
	} else if !info.IsDir() {
		return usagef("%s is not a folder: name the Dockerfile with -f, and then the folder that it copies from", dir)
	}
	if request.Dockerfile == "" { // Standard input can be read only once.
		if request.Dockerfile, err = a.readDockerfile(path); err != nil {
			return err
		}
	}
	// The server parses the Dockerfile again. Parsing it here finds mistakes before the upload, and shows which
	// registries it uses.
	file, err := dockerfile.Parse(request.Dockerfile, dockerfile.Options{
		Args: request.BuildArgs, Target: request.Target, Secrets: request.Secrets, ContextDir: dir, AnyPlatform: true,
	})
	if err != nil {
		return err
	}
	request.Credentials = a.credentialsFor(ctx, file.Images())
	if !file.UsesContext() && !alwaysSendContext {
		return nil
	}
	ignore, err := dockerfile.ReadIgnore(path, dir)
	if err == nil {
		request.ContextUpload, err = a.uploadDir(ctx, dir, ignore)
	}
	return err
}

func (a *app) readDockerfile(path string) (string, error) {
	if path == standardInput {
		text, err := io.ReadAll(io.LimitReader(a.in, dockerfile.MaxBytes+1))
		return string(text), err
	}
	text, err := readAtMost(path, dockerfile.MaxBytes+1)
	return string(text), err
}

func readAtMost(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, limit))
}

// readSecrets reads what the --secret flags name, which are written as for `docker build`.
func readSecrets(flags []string) (map[string][]byte, error) {
	secrets := map[string][]byte{}
	for _, flag := range flags {
		fields := map[string]string{}
		for field := range strings.SplitSeq(flag, ",") {
			key, value, _ := strings.Cut(field, "=")
			if !slices.Contains([]string{"id", "src", "source", "env", "type"}, key) {
				return nil, usagef("--secret: write it like id=token,src=./token.txt or id=token,env=TOKEN")
			}
			fields[key] = value
		}
		id, path, variable := fields["id"], cmp.Or(fields["src"], fields["source"]), fields["env"]
		if _, isSet := os.LookupEnv(id); fields["type"] == "env" || (fields["type"] == "" && path == "" && isSet) {
			variable = cmp.Or(variable, path, id)
		}
		value, isSet := os.LookupEnv(variable)
		var err error
		switch {
		case id == "":
			return nil, usagef("--secret needs an id, as in id=token,src=./token.txt")
		case variable == "":
			secrets[id], err = readAtMost(cmp.Or(path, id), dockerfile.MaxSecretBytes+1)
		case isSet:
			secrets[id] = []byte(value)
		default:
			err = fmt.Errorf("the variable %s is not set", variable)
		}
		if err != nil {
			return nil, fmt.Errorf("the secret %s: %w", id, err)
		}
	}
	return secrets, nil
}

// credentialsFor asks Docker's configuration and credential helpers about each image's registry.
func (a *app) credentialsFor(ctx context.Context, images []string) (credentials []apiv1.RegistryCredential) {
	asked := map[string]bool{}
	for _, image := range images {
		registry, err := oci.RegistryOf(image)
		if err != nil || asked[registry] || a.isNoImage(ctx, image) {
			continue
		}
		asked[registry] = true
		if c, found, err := oci.LocalCredential(ctx, image); err != nil {
			a.notef("Warning: going on without signing in to %s: %v", registry, err)
		} else if found {
			credentials = append(credentials, apiv1.RegistryCredential{
				Registry: c.Registry, Username: c.Username, Password: c.Password, IdentityToken: c.IdentityToken,
			})
		}
	}
	return credentials
}

// isNoImage reports whether name is scratch or a template. Neither is pulled, so no Docker Hub password is
// sent for it.
func (a *app) isNoImage(ctx context.Context, name string) bool {
	return name == "scratch" || (!strings.Contains(name, "/") && apiv1.Check(a.api.GetTemplate(ctx, name)) == nil)
}

func (a *app) uploadDir(ctx context.Context, dir string, ignore []string) (string, error) {
	reader, writer := io.Pipe()
	defer func() { _ = reader.Close() }()
	go func() { _ = writer.CloseWithError(dockerfile.Pack(writer, dir, ignore)) }()
	return a.upload(ctx, reader, 0)
}

// upload sends a tar archive of total bytes, or 0 if that is not known.
func (a *app) upload(ctx context.Context, archive io.Reader, total int64) (string, error) {
	var meter progress
	if _, ok := terminalFD(a.err); ok {
		meter.out = a.err
	}
	upload, err := apiv1.Decode[apiv1.TemplateUpload](a.api.UploadTemplateFilesWithBody(ctx, "application/x-tar", meter.start(archive, total)))
	meter.finish(err)
	if err != nil && ctx.Err() != nil {
		return "", errors.New("the upload was interrupted")
	}
	return upload.ID, cmp.Or(meter.failure(), err)
}
