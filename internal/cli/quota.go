package cli

import (
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"torpor/internal/base/units"
	"torpor/internal/web/apiv1"
)

func (a *app) quotaCommand() *cobra.Command {
	return group("quota", "See and set what each team may use", a.quotaList(), a.quotaSet())
}

func (a *app) quotaList() *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "Show your team's use and quota, or every team's if you are the operator",
		Example: "  torpor quota ls",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := apiv1.Decode[apiv1.TeamList](a.api.ListTeams(cmd.Context()))
			if err != nil {
				return err
			}
			return a.print(list.Teams, func(t *table) { teamRows(t, list.Teams...) })
		},
	}
}

func (a *app) quotaSet() *cobra.Command {
	var change apiv1.QuotaChange
	cmd := &cobra.Command{
		Use:   "set TEAM",
		Short: "Change a team's quota",
		Long: `Change a team's quota, which only the operator may do. "none" lifts a limit, and those that you leave
out stay as they are. What the team already runs is left alone.`,
		Example: "  torpor quota set research --awake 20 --cpus 32 --memory 64GiB --storage 500GiB\n  torpor quota set research --rate 100 --cpus none",
		Args:    wantArgs("TEAM"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if change == (apiv1.QuotaChange{}) {
				return usagef("give a flag that says what to change")
			}
			team, err := apiv1.Decode[apiv1.Team](a.api.UpdateQuota(cmd.Context(), args[0], change))
			if err != nil {
				return err
			}
			return a.print(team, func(t *table) { teamRows(t, team) })
		},
	}
	count := func(n *int) pflag.Value { return countFlag{n} }
	size := func(n *int64) pflag.Value { return sizeFlag{n} }
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Func("awake", "at most `N` running sandboxes", limitSetter(&change.Awake, count))
	flags.Func("cpus", "at most `N` CPUs in running sandboxes", limitSetter(&change.CPUs, count))
	flags.Func("memory", "at most this `SIZE` of memory in running and paused sandboxes", limitSetter(&change.MemoryBytes, size))
	flags.Func("storage", "nothing new once this `SIZE` is stored", limitSetter(&change.StorageBytes, size))
	flags.Func("rate", "at most `N` API requests a second", limitSetter(&change.RequestRate, count))
	return cmd
}

// limitSetter reads "none" as the API's zero, and anything else as the flag would.
func limitSetter[T any](limit **T, flag func(*T) pflag.Value) func(string) error {
	return func(text string) error {
		*limit = new(T)
		if text == "none" {
			return nil
		}
		return flag(*limit).Set(text)
	}
}

func teamRows(t *table, teams ...apiv1.Team) {
	t.row("TEAM", "AWAKE", "CPUS", "MEMORY", "STORAGE", "RATE LIMIT")
	for _, team := range teams {
		use, quota := team.Use, team.Quota
		t.row(team.Name,
			share(use.Awake, quota.Awake, strconv.Itoa), share(use.CPUs, quota.CPUs, strconv.Itoa),
			share(use.MemoryBytes, quota.MemoryBytes, units.FormatSize), share(use.StorageBytes, quota.StorageBytes, units.FormatSize),
			when(quota.RequestRate > 0, strconv.Itoa(quota.RequestRate)+"/s"))
	}
}

func share[T int | int64](used, limit T, format func(T) string) string {
	return format(used) + when(limit > 0, " of "+format(limit))
}
