package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"torpor/internal/base/units"
	"torpor/internal/web/apiv1"
)

func (a *app) snapshotCommands() []*cobra.Command {
	return []*cobra.Command{
		group("snapshot", "Save states of a sandbox to return to or start from", a.snapshotCreate(), a.snapshotList(), a.snapshotRemove()),
		a.forkCommand(),
		a.rollbackCommand(),
	}
}

func (a *app) snapshotCreate() *cobra.Command {
	var request apiv1.SnapshotRequest
	cmd := a.sandboxCommand("create", "Save a sandbox's files and memory while it runs on, and print the snapshot's id",
		func(cmd *cobra.Command, ref string) error {
			snapshot, err := apiv1.Decode[apiv1.Snapshot](a.api.CreateSnapshot(cmd.Context(), ref, request))
			if err != nil {
				return err
			}
			return a.printLine(snapshot, snapshot.ID)
		})
	cmd.Example = "  torpor snapshot create demo --name baseline\n  torpor snapshot create demo --files-only"
	cmd.Flags().StringVar(&request.Name, "name", "", "a `NAME` to use in place of the id; an older snapshot that has it keeps only its id")
	refuseEmpty(cmd, "name")
	cmd.Flags().BoolVar(&request.FilesOnly, "files-only", false, "leave out memory and processes")
	return cmd
}

func (a *app) snapshotList() *cobra.Command {
	var quiet bool
	cmd := &cobra.Command{
		Use:               "ls [SANDBOX]",
		Aliases:           []string{"list"},
		Short:             "List snapshots, newest first",
		Example:           "  torpor snapshot ls\n  torpor snapshot ls demo",
		Args:              wantArgs("[SANDBOX]"),
		ValidArgsFunction: completeArgs(a.completeSandboxes),
		RunE: func(cmd *cobra.Command, args []string) error {
			var params apiv1.ListSnapshotsParams
			if len(args) > 0 {
				params.Sandbox = args[0]
			}
			all, err := a.allSnapshots(cmd.Context(), params)
			if err != nil {
				return err
			}
			return a.print(all, func(t *table) {
				if !quiet {
					t.row("ID", "NAME", "SANDBOX", "MEMORY", "REASON", "CREATED")
				}
				for _, snapshot := range all {
					memory := "files only"
					if snapshot.HasMemory {
						memory = units.FormatSize(snapshot.MemoryBytes)
					}
					if quiet {
						t.row(snapshot.ID)
					} else {
						t.row(snapshot.ID, snapshot.Name, snapshot.SandboxID, memory, snapshot.Reason, ago(snapshot.CreatedAt))
					}
				}
			})
		},
	}
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the ids")
	return cmd
}

func (a *app) allSnapshots(ctx context.Context, params apiv1.ListSnapshotsParams) ([]apiv1.Snapshot, error) {
	all := []apiv1.Snapshot{}
	for params.Limit = fullPage; ; {
		page, err := apiv1.Decode[apiv1.SnapshotList](a.api.ListSnapshots(ctx, &params))
		all = append(all, page.Snapshots...)
		params.Cursor = page.NextCursor
		if err != nil || params.Cursor == "" {
			return all, err
		}
	}
}

func (a *app) snapshotRemove() *cobra.Command {
	return &cobra.Command{
		Use:               "rm SNAPSHOT...",
		Aliases:           []string{"delete"},
		Short:             "Delete snapshots; sandboxes made from them are not affected",
		Example:           "  torpor snapshot rm baseline",
		Args:              wantArgs("SNAPSHOT..."),
		ValidArgsFunction: a.completeSnapshots,
		RunE: func(cmd *cobra.Command, refs []string) error {
			return forEach(refs, func(ref string) error { return apiv1.Check(a.api.DeleteSnapshot(cmd.Context(), ref)) })
		},
	}
}

func (a *app) forkCommand() *cobra.Command {
	request := apiv1.ForkRequest{Count: 1}
	cmd := a.sandboxCommand("fork", "Copy a sandbox with its running processes, and print one id a line", func(cmd *cobra.Command, ref string) error {
		result, err := apiv1.Decode[apiv1.ForkResult](a.api.ForkSandbox(cmd.Context(), ref, request))
		if err != nil {
			return err
		}
		err = a.print(result.Sandboxes, func(t *table) {
			for _, child := range result.Sandboxes {
				t.row(child.ID)
			}
		})
		if len(result.Errors) > 0 {
			err = errors.Join(err, fmt.Errorf("%d of %d copies failed: %w", len(result.Errors), request.Count, result.Errors[0].Err()))
		}
		return err
	})
	cmd.Example += "\n  for id in $(torpor fork demo -n 8); do torpor exec $id -- ./evaluate & done; wait"
	cmd.Flags().VarP(countFlag{&request.Count}, "count", "n", "how many copies, up to 100")
	return cmd
}

func (a *app) rollbackCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rollback SANDBOX SNAPSHOT",
		Short: "Return a sandbox to a snapshot, keeping its id and URLs",
		Long: `Return a sandbox to a snapshot, keeping its id and URLs. The state that this replaces is first kept as
another snapshot, whose id is printed, so a rollback can be undone.`,
		Example:           "  torpor rollback demo baseline",
		Args:              wantArgs("SANDBOX", "SNAPSHOT"),
		ValidArgsFunction: completeArgs(a.completeSandboxes, a.completeSnapshots),
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := apiv1.Decode[apiv1.RollbackResult](a.api.RollbackSandbox(cmd.Context(), args[0], apiv1.RollbackRequest{Snapshot: args[1]}))
			if err != nil {
				return err
			}
			if !a.json && result.Kept.ID == "" {
				a.notef("Rolled back. It had no files to keep.")
				return nil
			} else if !a.json {
				a.notef("Rolled back. The state before it is kept as this snapshot:")
			}
			return a.printLine(result, result.Kept.ID)
		},
	}
}
