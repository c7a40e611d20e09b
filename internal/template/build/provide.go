package build

import (
	"archive/tar"
	"context"
	_ "embed"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
)

//go:embed scripts/provide.sh
var provideScript string

var (
	// providedPrograms are in each of E2B's templates, and its SDKs' own steps call them.
	providedPrograms = []string{"bash", "curl", "git", "sudo"}
	certificateFiles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}
	packageManagers  = []string{"apt-get", "apk", "dnf", "microdnf", "yum", "zypper", "pacman"}
)

// provide installs what the state lacks of the programs that E2B adds to every image. A build may
// well need none of them, so a failure is only a warning.
func (b *Builder) provide(ctx context.Context, state *State) error {
	var missing []string
	var manager string
	err := b.View(*state, func(tree *layer.Tree) error {
		exists := func(name string) bool {
			_, err := tree.Stat(name)
			return err == nil
		}
		installed := func(program string) bool {
			return slices.ContainsFunc(strings.Split(defaultPath, ":"), func(dir string) bool { return exists(path.Join(dir, program)) })
		}
		missing = slices.DeleteFunc(slices.Clone(providedPrograms), installed)
		if !slices.ContainsFunc(certificateFiles, exists) {
			missing = append(missing, "ca-certificates")
		}
		if i := slices.IndexFunc(packageManagers, installed); i >= 0 {
			manager = packageManagers[i]
		}
		return nil
	})
	if err != nil || len(missing) == 0 {
		return err
	}
	list := strings.Join(missing, ", ")
	if manager == "" {
		b.Log.Notef(LevelWarn, "The image lacks %s, and has no package manager to add them with.", list)
		return nil
	}
	b.Log.Notef(LevelInfo, "Installing %s.", list)
	env := map[string]string{"MANAGER": manager, "PACKAGES": strings.Join(missing, " "), "PATH": defaultPath}
	err = b.Run(ctx, state, Command{Script: provideScript, User: Root, Dir: "/", Env: env})
	if sandbox.KindOf(err) == sandbox.Invalid {
		b.Log.Notef(LevelWarn, "Going on without %s: %v.", list, err)
		return nil
	}
	return err
}

// openUp gives DefaultUser what it has on E2B: sudo, and the right to write in /code and /usr/local. Only folders change
// their mode, which is enough to add, replace and remove files, and copies none of them into the new layer.
func (b *Builder) openUp(ctx context.Context, state *State) error {
	return b.edit(ctx, state, []any{"open up"}, func(writer *layer.Writer) error {
		if _, err := writer.Tree.Lstat(sudoersDir + DefaultUser); err != nil {
			if err := allowSudo(ctx, writer, DefaultUser); err != nil {
				return err
			}
		}
		for _, top := range []string{"/code", "/usr/local"} {
			info, err := writer.Tree.Lstat(top)
			switch {
			case err != nil:
				err = writer.Add(ctx, &tar.Header{Name: top, Typeflag: tar.TypeDir, Mode: 0o777, ModTime: time.Now()}, nil)
			case info.IsDir():
				err = writer.Tree.Walk(top, func(entry *tar.Header, _ io.Reader) error {
					if entry.Typeflag != tar.TypeDir || fs.FileMode(entry.Mode).Perm() == fs.ModePerm {
						return context.Cause(ctx)
					}
					entry.Name, entry.Mode = path.Join(top, entry.Name), entry.Mode|0o777
					return writer.Add(ctx, entry, nil)
				})
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
