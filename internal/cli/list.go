package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"torpor/internal/base/units"
	"torpor/internal/web/apiv1"
)

const fullPage = 1000

func (a *app) listCommand() *cobra.Command {
	var params apiv1.ListSandboxesParams
	var quiet bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List sandboxes, without waking any",
		Example: "  torpor ls\n  torpor ls --label run=42 --state running,paused\n  torpor ls --json | jq -r '.[].name'",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := a.allSandboxes(cmd.Context(), params)
			if err != nil {
				return err
			}
			return a.print(all, func(t *table) {
				if !quiet {
					t.row("ID", "NAME", "STATE", "TEMPLATE", "CPUS", "MEMORY", "LAST USED", "DELETES", "LABELS")
				}
				for _, sb := range all {
					if quiet {
						t.row(sb.ID)
						continue
					}
					t.row(sb.ID, sb.Name, sb.State, sb.Template, sb.Resources.CPUs, units.FormatSize(sb.Resources.MemoryBytes),
						ago(sb.LastUsedAt), ago(sb.DeleteAt), shorten(pairs(sb.Labels)))
				}
			})
		},
	}
	cmd.Flags().StringArrayVar(&params.Label, "label", nil, "only those with this label, as `KEY=VALUE`; repeatable")
	cmd.Flags().StringSliceVar(&params.State, "state", nil, "only those in a `STATE`: running, paused, hibernated or expired; repeatable")
	cmd.Flags().StringVar(&params.Template, "template", "", "only those made from this `TEMPLATE`")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the ids")
	refuseEmpty(cmd, "label", "state", "template")
	_ = cmd.RegisterFlagCompletionFunc("state",
		cobra.FixedCompletions([]string{"running", "paused", "hibernated", "expired"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (a *app) allSandboxes(ctx context.Context, params apiv1.ListSandboxesParams) ([]apiv1.Sandbox, error) {
	all := []apiv1.Sandbox{}
	for params.Limit = fullPage; ; {
		page, err := apiv1.Decode[apiv1.SandboxList](a.api.ListSandboxes(ctx, &params))
		all = append(all, page.Sandboxes...)
		params.Cursor = page.NextCursor
		if err != nil || params.Cursor == "" {
			return all, err
		}
	}
}

func (a *app) inspectCommand() *cobra.Command {
	var secrets bool
	cmd := a.sandboxCommand("inspect", "Describe a sandbox, without waking it", func(cmd *cobra.Command, ref string) error {
		var view struct {
			apiv1.Sandbox
			*apiv1.SandboxSecrets
		}
		var err error
		if view.Sandbox, err = apiv1.Decode[apiv1.Sandbox](a.api.GetSandbox(cmd.Context(), ref)); err != nil {
			return err
		}
		if secrets {
			if view.SandboxSecrets, err = apiv1.Decode[*apiv1.SandboxSecrets](a.api.GetSandboxSecrets(cmd.Context(), view.ID)); err != nil {
				return err
			}
		}
		return a.print(view, func(t *table) {
			describe(t, view.Sandbox)
			if secrets {
				t.row("accessToken", view.AccessToken)
				t.row("trafficToken", view.TrafficToken)
				t.row("env", pairs(view.Env))
			}
		})
	})
	cmd.Example += "\n  torpor inspect demo --json | jq -r .state"
	cmd.Flags().BoolVar(&secrets, "secrets", false, "also show its tokens and variables")
	return cmd
}

// describe lists the fields that are set, under their JSON names.
func describe(t *table, sb apiv1.Sandbox) {
	var volumes []string
	for _, mount := range sb.Volumes {
		volumes = append(volumes, mount.Volume+":"+mount.Path+when(mount.ReadOnly, ":ro"))
	}
	for _, field := range [][2]string{
		{"id", sb.ID},
		{"name", sb.Name},
		{"team", sb.Team},
		{"state", stateOf(sb)},
		{"cause", sb.Cause},
		{"problem", sb.Problem},
		{"labels", pairs(sb.Labels)},
		{"worker", sb.Worker},
		{"pool", sb.Pool},
		{"region", sb.Region},
		{"template", sb.Template},
		{"parent", sb.Parent},
		{"resources", fmt.Sprintf("%d CPUs, %s memory, %s disk, %d processes", sb.Resources.CPUs,
			units.FormatSize(sb.Resources.MemoryBytes), units.FormatSize(sb.Resources.DiskBytes), sb.Resources.Processes)},
		{"volumes", strings.Join(volumes, ", ")},
		{"publicPorts", when(sb.PublicPorts, "true")},
		{"privatePorts", when(sb.PrivatePorts, "true")},
		{"noInternet", when(sb.Egress.NoInternet, "true")},
		{"allow", strings.Join(sb.Egress.Allow, ", ")},
		{"deny", strings.Join(sb.Egress.Deny, ", ")},
		{"secrets", describeGrants(sb.Secrets)},
		{"autoPause", sb.Policy.AutoPause},
		{"hibernateAfter", sb.Policy.HibernateAfter},
		{"maxRuntime", sb.Policy.MaxRuntime},
		{"runtimeLeft", sb.RuntimeLeft},
		{"autoDelete", sb.Policy.AutoDelete},
		{"snapshotEvery", sb.Policy.SnapshotEvery + when(sb.Policy.SnapshotEvery != "never", fmt.Sprintf(", keeping %d", sb.Policy.SnapshotKeep))},
		{"onStart", sb.Hooks.OnStart},
		{"onPause", sb.Hooks.OnPause},
		{"onResume", sb.Hooks.OnResume},
		{"createdAt", moment(sb.CreatedAt)},
		{"stateSince", moment(sb.StateSince)},
		{"lastUsedAt", moment(sb.LastUsedAt)},
		{"keepAwakeUntil", moment(sb.KeepAwakeUntil)},
		{"wakeAt", moment(sb.WakeAt)},
		{"wakeFor", sb.WakeFor},
		{"timeoutAt", moment(sb.TimeoutAt)},
		{"deleteAt", cmp.Or(moment(sb.DeleteAt), "never")},
		{"archivedAt", moment(sb.ArchivedAt)},
		{"evicted", when(sb.Evicted, "true")},
		{"memoryLostAt", moment(sb.MemoryLostAt)},
		{"engine", sb.Engine},
	} {
		if field[1] != "" {
			t.row(field[0], field[1])
		}
	}
}

func stateOf(sb apiv1.Sandbox) string {
	return string(sb.State) + when(!sb.HasMemory, ", files only") + when(sb.Hold == "max-runtime", ", max runtime used up")
}

func moment(t time.Time) string {
	return when(!t.IsZero(), t.Format(time.RFC3339)+" ("+ago(t)+")")
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// shorten cuts text to fit a table's cell. --json shows all of it.
func shorten(text string) string {
	const most = 100
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-3]) + "..."
	}
	return text
}
