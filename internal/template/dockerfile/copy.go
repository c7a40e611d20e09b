package dockerfile

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/url"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/dfgitutil"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"torpor/internal/sandbox"
	"torpor/internal/template/build"
)

// ErrNoContext ends a build that was sent no context, and has turned out to need one.
var ErrNoContext = sandbox.Errorf(sandbox.Invalid, "the build has no context to copy from")

func (r *run) copy(ctx context.Context, s *stage, scope variables, command *instructions.CopyCommand) error {
	step := build.Copy{
		Patterns: command.SourcePaths, To: scope.state.Path(command.DestPath), Owner: command.Chown, Mode: command.Chmod,
		Parents: command.Parents, Exclude: command.ExcludePatterns,
	}
	if err := r.copyHeredocs(ctx, scope, command.SourceContents, step); err != nil || len(step.Patterns) == 0 {
		return err
	}
	return r.copyFrom(ctx, s, scope.state, command.From, step)
}

// copyFrom copies from the stage or image of that name, or from the context if there is no name.
func (r *run) copyFrom(ctx context.Context, s *stage, state *build.State, from string, step build.Copy) error {
	if from == "" && r.options.ContextDir == "" {
		return ErrNoContext
	} else if from == "" {
		return r.builder.CopyFiles(ctx, state, r.options.ContextDir, step)
	}
	if source := s.sources[from]; source != nil {
		return r.builder.CopyFromStage(ctx, state, *r.built[source].state, step)
	}
	source, err := r.builder.From(ctx, from)
	if err != nil {
		return err
	}
	return r.builder.CopyFromStage(ctx, state, source, step)
}

func (r *run) copyHeredocs(ctx context.Context, scope variables, heredocs []instructions.SourceContent, step build.Copy) (err error) {
	for _, heredoc := range heredocs {
		if heredoc.Expand {
			if heredoc.Data, err = scope.expandText(heredoc.Data); err != nil {
				return err
			}
		}
		if err := r.builder.CopyText(ctx, scope.state, heredoc.Path, heredoc.Data, step); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) add(ctx context.Context, s *stage, scope variables, command *instructions.AddCommand) error {
	step := build.Copy{To: scope.state.Path(command.DestPath), Owner: command.Chown, Mode: command.Chmod, Exclude: command.ExcludePatterns}
	if err := r.copyHeredocs(ctx, scope, command.SourceContents, step); err != nil {
		return err
	}
	// Unless told otherwise, local archives are unpacked and downloaded ones are not.
	step.Unpack = command.Unpack != nil && *command.Unpack
	var local []string
	for _, source := range command.SourcePaths {
		err := checkSource(source, command.Checksum)
		switch {
		case err != nil:
		case isGit(source):
			err = r.builder.Clone(ctx, scope.state, r.repository(source, command), step)
		case isURL(source):
			err = r.builder.Download(ctx, scope.state, source, command.Checksum, r.httpAuthorization(source), step)
		default:
			local = append(local, source)
		}
		if err != nil {
			return err
		}
	}
	if len(local) == 0 {
		return nil
	}
	step.Patterns, step.Unpack = local, command.Unpack == nil || *command.Unpack
	return r.copyFrom(ctx, s, scope.state, "", step)
}

func isURL(source string) bool {
	return strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://")
}

func isGit(source string) bool {
	ref, isGit, _ := dfgitutil.ParseGitRef(source)
	return isGit && (ref == nil || !ref.IndistinguishableFromLocal)
}

// checkSource checks one source of an ADD.
func checkSource(source, checksum string) error {
	if !isGit(source) {
		if checksum != "" && !isURL(source) {
			return sandbox.Errorf(sandbox.Invalid, "--checksum applies only to downloads and repositories")
		}
		return nil
	}
	if _, _, err := dfgitutil.ParseGitRef(source); err != nil {
		return sandbox.Errorf(sandbox.Invalid, "the repository's address is not valid: %.200v", err)
	}
	if !isURL(source) && !strings.HasPrefix(source, "git://") {
		return sandbox.Errorf(sandbox.Invalid, "ADD cannot clone over SSH, since no agent is forwarded: use https, with the secret GIT_AUTH_TOKEN")
	}
	return nil
}

// repository reads a source that has passed checkSource.
func (r *run) repository(source string, command *instructions.AddCommand) build.Repository {
	ref, _, _ := dfgitutil.ParseGitRef(source)
	no, yes := false, true
	repository := build.Repository{
		URL: ref.Remote, Ref: ref.Ref, Subdir: ref.SubDir, Checksum: cmp.Or(command.Checksum, ref.Checksum),
		KeepGitDir: *cmp.Or(command.KeepGitDir, ref.KeepGitDir, &no), Submodules: *cmp.Or(ref.Submodules, &yes),
	}
	if ref.FetchByCommit {
		repository.Ref = repository.Checksum
	}
	for _, suffix := range []string{"." + addressOf(source).Host, ""} {
		if header := r.secretText("GIT_AUTH_HEADER" + suffix); header != "" {
			repository.Authorization = cmp.Or(repository.Authorization, header)
		} else if token := r.secretText("GIT_AUTH_TOKEN" + suffix); token != "" {
			repository.Authorization = cmp.Or(repository.Authorization, "Basic "+base64.StdEncoding.EncodeToString([]byte("x-access-token:"+token)))
		}
	}
	return repository
}

func (r *run) httpAuthorization(source string) string {
	host := addressOf(source).Hostname()
	header, token := r.secretText("HTTP_AUTH_HEADER_"+host), r.secretText("HTTP_AUTH_TOKEN_"+host)
	if header == "" && token != "" {
		return "Bearer " + token
	}
	return header
}

// secretText drops the line ending that a file usually has.
func (r *run) secretText(id string) string { return strings.TrimSpace(string(r.options.Secrets[id])) }

// addressOf is empty for an invalid address, which the step then reports.
func addressOf(source string) *url.URL {
	address, _ := url.Parse(source)
	return cmp.Or(address, &url.URL{})
}
