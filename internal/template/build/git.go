package build

import (
	"context"
	_ "embed"
	"fmt"
	"net/url"
	"path"
	"strconv"

	"torpor/internal/sandbox"
	"torpor/internal/template/builtin"
)

//go:embed scripts/clone.sh
var cloneScript string

// Repository says what to check out of a git repository.
type Repository struct {
	URL string
	// Ref is a branch, a tag or a commit, and Subdir the one folder to copy. Both may be empty.
	Ref, Subdir string
	// Checksum, if set, is how the commit's hash must begin.
	Checksum               string
	KeepGitDir, Submodules bool
	// Authorization is sent to the repository's host, as that header.
	Authorization string
}

// Clone copies a repository's files, and ignores c.Patterns. git runs in a sandbox of the base template, behind the
// same guards as any step. Every build clones, and the step runs again if the files have changed.
func (b *Builder) Clone(ctx context.Context, state *State, repository Repository, c Copy) error {
	address, err := url.Parse(repository.URL)
	if err != nil {
		return sandbox.Errorf(sandbox.Invalid, "the repository's address is not valid")
	}
	tools, _, err := b.Template(ctx, builtin.Base, false)
	if err != nil {
		return err
	}
	address.User = nil
	const dir = "/.torpor-clone"
	env := map[string]string{
		"DIR": dir, "REMOTE": repository.URL, "PLAIN_REMOTE": address.String(), "REF": repository.Ref, "CHECKSUM": repository.Checksum,
		"KEEP_GIT_DIR": strconv.FormatBool(repository.KeepGitDir), "SUBMODULES": strconv.FormatBool(repository.Submodules),
	}
	if repository.Authorization != "" {
		env["GIT_CONFIG_COUNT"], env["GIT_CONFIG_KEY_0"] = "1", fmt.Sprintf("http.%s://%s/.extraheader", address.Scheme, address.Host)
		env["GIT_CONFIG_VALUE_0"] = "Authorization: " + repository.Authorization
	}
	id, err := b.makeLayer(func(work string) error {
		return b.fillByRunning(ctx, tools, Command{Script: cloneScript, User: Root, Dir: "/", Env: env}, work)
	})
	if err != nil {
		return err
	}
	c.Patterns = []string{path.Join(dir, path.Join("/", repository.Subdir))}
	return b.copyFrom(ctx, state, b.Layers.Dir(id), "the repository", c)
}
