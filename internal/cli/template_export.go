package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"torpor/internal/web/apiv1"
)

func (a *app) templateExport() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "export TEMPLATE[:TAG]",
		Short: "Write a template as an OCI archive, which Docker loads",
		Long: `Write a template as an OCI archive, which Docker loads. The image has the template's files in one layer, with its
variables, user, working directory and image command. Saved processes and a --start command are not in it.`,
		Example:           "  torpor template export web -o web.tar\n  torpor template export web:v2 | docker load",
		Args:              wantArgs("TEMPLATE"),
		ValidArgsFunction: completeArgs(a.completeTemplates),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, isTerminal := terminalFD(a.out); isTerminal && path == "" {
				return usagef("an archive is not for a terminal: name a file with -o, or pipe it to `docker load`")
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			archive, err := apiv1.Open(a.api.ExportTemplate(ctx, args[0]))
			if err != nil {
				return err
			}
			defer archive.Close()
			if path == "" || path == standardInput {
				_, err = io.Copy(a.out, archive)
			} else {
				err = writeWhole(path, archive)
			}
			if err != nil {
				return fmt.Errorf("export %s: %w", args[0], err)
			}
			return nil
		},
	}
	cmd.Flags().StringVarP(&path, "output", "o", "", "write to this `FILE` (default standard output)")
	refuseEmpty(cmd, "output")
	return cmd
}

// writeWhole replaces a file only once all of its contents have arrived.
func writeWhole(path string, contents io.Reader) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = io.Copy(file, contents)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
