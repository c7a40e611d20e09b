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

The cases are ` + strings.Join(bench.Cases(false), ", ") + `.
With --against they are ` + strings.Join(bench.Cases(true), ", ") + `, and take about ten minutes.`,
		Example: `  torpor bench wake create
  torpor bench --dir /srv --json > results.json
  torpor bench --against /opt/old/bin/torpor`,
		ValidArgs: bench.Cases(false),
		Args:      cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			cases := bench.Cases(opts.Against != "")
			for _, name := range args {
				if !slices.Contains(cases, name) {
					return usagef("there is no case %.40q: they are %s", name, strings.Join(cases, ", "))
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
	cmd.Flags().StringVar(&opts.Against, "against", "", "compare with the build whose torpor is at `PATH`")
	cmd.Flags().IntVar(&opts.Rounds, "rounds", 0, "repeat each measurement at most `N` times")
	cmd.Flags().StringVar(&opts.TemplateCache, "template-cache", "", "take the base template from this `DIR`, and keep it there")
	return []*cobra.Command{cmd}
}

func (a *app) printBench(results []bench.Result) error {
	if a.json {
		return a.printJSON(results, "  ")
	}
	ms := func(value float64) string { return fmt.Sprintf("%.1f", value) }
	var times, figures table
	times.row("CASE", "MILLISECONDS", "P25", "P50", "P75", "P95", "P99", "SAMPLES")
	figures.row("CASE", "FIGURE", "VALUE", "SPREAD", "TARGET")
	for _, result := range results {
		for _, s := range result.Series {
			times.row(result.Case, s.Name, ms(s.P25), ms(s.P50), ms(s.P75), ms(s.P95), ms(s.P99), s.Samples)
		}
		for _, f := range result.Figures {
			spread, target := "", ""
			if f.Spread != nil {
				spread = fmt.Sprintf("%.2f to %.2f", f.Spread.Low, f.Spread.High)
			}
			if f.Limit != nil {
				target = fmt.Sprintf("at most %.4g %s: %s", *f.Limit, f.Unit, f.Verdict())
			}
			figures.row(result.Case, f.Name, fmt.Sprintf("%.2f %s", f.Value, f.Unit), spread, target)
		}
	}
	if err := times.writeTo(a.out); err != nil {
		return err
	}
	fmt.Fprintln(a.out)
	return figures.writeTo(a.out)
}
