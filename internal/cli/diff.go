package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"torpor/internal/web/apiv1"
)

func (a *app) diffCommand() *cobra.Command {
	var params apiv1.DiffSandboxParams
	cmd := &cobra.Command{
		Use:   "diff SANDBOX [SNAPSHOT]",
		Short: "List the files that a sandbox has added, changed and removed",
		Long: `List the files that a sandbox has added (A), changed (C) and removed (R) since its template, or since a
snapshot. It is not woken. A file has changed if its content, type, permissions or owner has. /scratch and
volumes are left out.`,
		Example:           "  torpor diff demo\n  torpor diff demo before-upgrade --path /etc",
		Args:              wantArgs("SANDBOX", "[SNAPSHOT]"),
		ValidArgsFunction: completeArgs(a.completeSandboxes, a.completeSnapshots),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				params.Snapshot = args[1]
			}
			diff, err := apiv1.Decode[apiv1.Diff](a.api.DiffSandbox(cmd.Context(), args[0], &params))
			if err != nil {
				return err
			}
			err = a.print(diff, func(t *table) {
				for _, file := range diff.Changes {
					t.row(strings.ToUpper(file.Change[:min(1, len(file.Change))]), file.Path+when(file.Type == "folder", "/"))
				}
			})
			if err == nil && diff.Incomplete {
				return errors.New("the list is incomplete, since there are too many changes or folders nest too deep: narrow it with --path")
			}
			return err
		},
	}
	cmd.Flags().StringVar(&params.Path, "path", "", "only this file or folder, given by its absolute `PATH`")
	refuseEmpty(cmd, "path")
	return cmd
}
