package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"torpor/internal/cli/bench"
)

func (a *app) benchCommands() []*cobra.Command {
	var opts bench.Options
	cmd := &cobra.Command{
		Use:   "bench [CASE...]",
		Short: "Measure sleep, wake and create on this machine",
		Long: `Measure sleep, wake and create on this machine, against the same guest under plain runsc commands.

It runs as root, starts a server of its own in a temporary directory, and removes it afterwards. All
the cases together want 16 GiB of memory, 20 GB of disk and half an hour of a quiet machine.

The cases are ` + strings.Join(bench.Cases(), ", ") + `.`,
		Example: `  torpor bench wake create
  torpor bench --dir /srv --json > results.json`,
		ValidArgs: bench.Cases(),
		Args:      cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, name := range args {
				if !slices.Contains(bench.Cases(), name) {
					return usagef("there is no case %.40q: they are %s", name, strings.Join(bench.Cases(), ", "))
				}
			}
			if opts.Rounds < 0 {
				return usagef("--rounds cannot be negative")
			}
			opts.Cases, opts.Progress = args, func(name string) { a.notef("Measuring %s", name) }
			ctx, stop := untilStopped(cmd.Context())
			defer stop()
			results, err := bench.Run(ctx, opts)
			if len(results) == 0 {
				return err
			}
			return errors.Join(err, a.printBench(results))
		},
	}
	cmd.Flags().StringVar(&opts.Dir, "dir", "/var/tmp", "work beneath `DIR`, whose disk is then the one measured")
	cmd.Flags().IntVar(&opts.Rounds, "rounds", 0, "repeat each measurement at most `N` times")
	cmd.Flags().StringVar(&opts.TemplateCache, "template-cache", "", "take the base template from this `DIR`, and keep it there")
	return []*cobra.Command{cmd}
}

func (a *app) printBench(results []bench.Result) error {
	if a.json {
		return a.printJSON(results, "  ")
	}
	var times, figures table
	times.row("CASE", "MILLISECONDS", "P50", "P95", "P99", "SAMPLES")
	figures.row("CASE", "FIGURE", "VALUE", "TARGET")
	for _, result := range results {
		for _, s := range result.Series {
			times.row(result.Case, s.Name, fmt.Sprintf("%.1f", s.P50), fmt.Sprintf("%.1f", s.P95), fmt.Sprintf("%.1f", s.P99), s.Samples)
		}
		for _, f := range result.Figures {
			target := ""
			if f.Limit != nil {
				target = fmt.Sprintf("at most %g %s: %s", *f.Limit, f.Unit, map[bool]string{true: "met", false: "MISSED"}[*f.Met])
			}
			figures.row(result.Case, f.Name, fmt.Sprintf("%.2f %s", f.Value, f.Unit), target)
		}
	}
	if err := times.writeTo(a.out); err != nil {
		return err
	}
	fmt.Fprintln(a.out)
	return figures.writeTo(a.out)
}
