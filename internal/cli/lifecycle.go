package cli

import (
	"context"
	"errors"
	"net/http"

	"github.com/spf13/cobra"

	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

func (a *app) lifecycleCommands() []*cobra.Command {
	pause := a.sandboxCommand("pause", "Freeze a sandbox in memory until it is next used", func(cmd *cobra.Command, ref string) error {
		return a.printState(a.api.PauseSandbox(cmd.Context(), ref))
	})
	resume := a.sandboxCommand("resume", "Wake a sandbox, and renew its max runtime", func(cmd *cobra.Command, ref string) error {
		return a.printState(a.api.ResumeSandbox(cmd.Context(), ref))
	})
	reboot := a.sandboxCommand("reboot", "End every process and boot from the disk, under the newest engine", func(cmd *cobra.Command, ref string) error {
		return a.printState(a.api.RebootSandbox(cmd.Context(), ref))
	})
	bringBack := a.sandboxCommand("recover", "Bring back an expired sandbox", func(cmd *cobra.Command, ref string) error {
		return a.printState(a.api.RecoverSandbox(cmd.Context(), ref))
	})
	return []*cobra.Command{pause, a.hibernateCommand(), resume, reboot, bringBack, a.extendCommand(), a.keepAwakeCommand()}
}

func (a *app) hibernateCommand() *cobra.Command {
	var request apiv1.HibernateRequest
	cmd := a.sandboxCommand("hibernate", "Save a sandbox to disk and free its memory until it is next used", func(cmd *cobra.Command, ref string) error {
		return a.printState(a.api.HibernateSandbox(cmd.Context(), ref, request))
	})
	cmd.Example += "\n  torpor hibernate demo --files-only"
	cmd.Flags().BoolVar(&request.FilesOnly, "files-only", false, "keep the files and drop the processes; it boots afresh when it wakes")
	return cmd
}

func (a *app) extendCommand() *cobra.Command {
	var request apiv1.ExtendRequest
	cmd := a.sandboxCommand("extend", "Add to a sandbox's max runtime", func(cmd *cobra.Command, ref string) error {
		if request.By == "" {
			return usagef("--by is missing: say how much to add, such as --by 1h")
		}
		return a.printState(a.api.ExtendSandbox(cmd.Context(), ref, request))
	})
	cmd.Use += " --by D"
	cmd.Example += " --by 1h"
	cmd.Flags().Var(durationFlag{&request.By}, "by", "how much running time to add")
	return cmd
}

func (a *app) keepAwakeCommand() *cobra.Command {
	var request apiv1.KeepAwakeRequest
	cmd := a.sandboxCommand("keep-awake", "Keep a sandbox from sleeping for a time, however idle it is", func(cmd *cobra.Command, ref string) error {
		if request.For == "" {
			return usagef("--for is missing: say how long, such as --for 2h")
		}
		return a.printState(a.api.KeepSandboxAwake(cmd.Context(), ref, request))
	})
	cmd.Use += " --for D"
	cmd.Example += " --for 2h\n  torpor keep-awake demo --for 0s"
	cmd.Flags().Var(durationFlag{&request.For}, "for", "how long from now; 0s ends it")
	return cmd
}

func (a *app) removeCommand() *cobra.Command {
	var force bool
	var labelled apiv1.ListSandboxesParams
	cmd := &cobra.Command{
		Use:     "rm SANDBOX... | --label KEY=VALUE",
		Aliases: []string{"delete"},
		Short:   "Delete sandboxes for good",
		Long: `Delete sandboxes for good, in whatever state. Their snapshots, events and usage stay. With --label, the ids
of those deleted are printed, and it is no error if there are none.`,
		Example: "  torpor rm demo\n  torpor rm --label run=42",
		Args: func(cmd *cobra.Command, refs []string) error {
			if len(labelled.Label) == 0 {
				return wantArgs("SANDBOX...")(cmd, refs)
			} else if len(refs) > 0 {
				return usagef("give sandboxes or --label, not both")
			}
			return nil
		},
		ValidArgsFunction: a.completeSandboxes,
		RunE: func(cmd *cobra.Command, refs []string) error {
			if len(refs) == 0 {
				return a.removeLabelled(cmd.Context(), labelled)
			}
			return forEach(refs, func(ref string) error {
				err := apiv1.Check(a.api.DeleteSandbox(cmd.Context(), ref))
				if force && sandbox.KindOf(err) == sandbox.NotFound {
					return nil
				}
				return err
			})
		},
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "ignore sandboxes that do not exist")
	cmd.Flags().StringArrayVar(&labelled.Label, "label", nil, "delete all that have this label, as `KEY=VALUE`; if repeated, they must have each")
	refuseEmpty(cmd, "label")
	return cmd
}

func (a *app) removeLabelled(ctx context.Context, labelled apiv1.ListSandboxesParams) error {
	all, err := a.allSandboxes(ctx, labelled)
	if err != nil {
		return err
	}
	deleted := []string{}
	for _, sb := range all {
		if failure := apiv1.Check(a.api.DeleteSandbox(ctx, sb.ID)); failure == nil {
			deleted = append(deleted, sb.ID)
		} else if sandbox.KindOf(failure) != sandbox.NotFound {
			err = errors.Join(err, failure)
		}
	}
	return errors.Join(err, a.print(deleted, func(t *table) {
		for _, id := range deleted {
			t.row(id)
		}
	}))
}

// sandboxCommand returns a command whose one argument is a sandbox.
func (a *app) sandboxCommand(name, short string, run func(cmd *cobra.Command, ref string) error) *cobra.Command {
	return &cobra.Command{
		Use:               name + " SANDBOX",
		Short:             short,
		Example:           "  torpor " + name + " demo",
		Args:              wantArgs("SANDBOX"),
		ValidArgsFunction: completeArgs(a.completeSandboxes),
		RunE:              func(cmd *cobra.Command, args []string) error { return run(cmd, args[0]) },
	}
}

// printState takes the results of a call that changed a sandbox, and says how it now stands.
func (a *app) printState(response *http.Response, err error) error {
	changed, err := apiv1.Decode[apiv1.Sandbox](response, err)
	if err != nil {
		return err
	}
	return a.printLine(changed, changed.ID+" "+stateOf(changed)+
		when(changed.RuntimeLeft != "" && changed.Hold != "max-runtime", ", "+changed.RuntimeLeft+" of runtime left")+
		when(!changed.KeepAwakeUntil.IsZero() && changed.State == apiv1.StateRunning, ", kept awake until "+moment(changed.KeepAwakeUntil)))
}

// forEach calls act for each ref. It goes on after a failure, and reports each one.
func forEach(refs []string, act func(ref string) error) error {
	var failures []error
	for _, ref := range refs {
		failures = append(failures, act(ref))
	}
	return errors.Join(failures...)
}
