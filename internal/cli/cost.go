package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"torpor/internal/base/units"
	"torpor/internal/meter/cost"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

var (
	workloadFlags  = []string{"cpus", "memory", "duty", "duration", "days", "sandboxes", "stored", "gaps", "idle-timeout"}
	selectionFlags = []string{"since", "until", "team", "label"}
)

type costOptions struct {
	selection    usageSelection
	workload     cost.Workload
	duty         string
	duration     string
	gaps         string
	idleTimeouts []string
	rates        string
	printRates   bool
}

// costAnswer is what `torpor cost --json` prints.
type costAnswer struct {
	cost.Comparison

	DutyCycle   float64           `json:"dutyCycle"`
	Suspensions []cost.Suspension `json:"suspensions,omitempty"`

	subject string
}

func (a *app) costCommand() *cobra.Command {
	o := costOptions{duration: "1h", workload: cost.Workload{
		Sandboxes: 1, Size: cost.Size{CPUs: sandbox.DefaultResources.CPUs, MemoryBytes: sandbox.DefaultResources.MemoryBytes},
	}}
	cmd := &cobra.Command{
		Use:   "cost [SANDBOX]",
		Short: "Price recorded usage, or a described workload, under several rate cards",
		Long: `Price usage under several rate cards, side by side, in US dollars.
With no description of a workload, this prices what the server has recorded, under the server's cards.
With one (--cpus, --memory, --duty, --duration and so on) it needs no server, and uses the shipped cards.
--rates replaces the cards in either case.`,
		Example: `  torpor cost --since 30d
  torpor cost --cpus 2 --memory 512MiB --duty 33% --duration 1h
  torpor cost --memory 512MiB --duty 33% --gaps 12x30s,6x90s,2x5m --idle-timeout 15m,2m,60s
  torpor cost --duration 2h --days 30 --stored 50GiB
  torpor cost --print-rates > rates.toml`,
		Args: wantArgs("[SANDBOX]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.printRates {
				_, err := io.WriteString(a.out, cost.ShippedFile)
				return err
			}
			answer, err := a.price(cmd, o, args)
			if err != nil {
				return err
			}
			if a.json {
				return a.printJSON(answer, "  ")
			}
			return answer.writeTo(a.out)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	o.selection.addFlags(flags)
	flags.Var(countFlag{&o.workload.CPUs}, "cpus", "the workload's vCPUs")
	flags.Var(sizeFlag{&o.workload.MemoryBytes}, "memory", "its memory")
	flags.StringVar(&o.duty, "duty", "100%", "the `SHARE` of its CPUs that it uses while awake")
	flags.Var(durationFlag{&o.duration}, "duration", "how long it is awake: in all, or each day with --days")
	flags.Var(countFlag{&o.workload.Days}, "days", "repeat it on N days, asleep for the rest of each")
	flags.Var(sizeFlag{&o.workload.StoredBytes}, "stored", "what it stores while asleep, with --days")
	flags.Var(countFlag{&o.workload.Sandboxes}, "sandboxes", "how many such sandboxes there are")
	flags.StringVar(&o.gaps, "gaps", "", "the `WAITS` within its duration, such as 12x30s,2x5m")
	flags.StringSliceVar(&o.idleTimeouts, "idle-timeout", nil, "suspend once a gap has lasted `D`; list several to compare (default 15s)")
	flags.StringVar(&o.rates, "rates", "", "a `FILE` of rate cards")
	flags.BoolVar(&o.printRates, "print-rates", false, "print the shipped rate cards, to copy and edit")
	return cmd
}

func (a *app) price(cmd *cobra.Command, o costOptions, args []string) (costAnswer, error) {
	cards, err := cost.Load(o.rates)
	if err != nil {
		return costAnswer{}, err
	}
	if slices.ContainsFunc(workloadFlags, cmd.Flags().Changed) {
		if len(args) > 0 || slices.ContainsFunc(selectionFlags, cmd.Flags().Changed) {
			return costAnswer{}, usagef("either describe a workload or select recorded usage (SANDBOX, --%s), not both",
				strings.Join(selectionFlags, ", --"))
		}
		answer, err := priceWorkload(o, cards)
		if err != nil {
			return costAnswer{}, usageError{err}
		}
		return answer, nil
	}

	if o.rates == "" {
		o.selection.Top = 1
	}
	report, err := a.fetchUsage(cmd, o.selection, args)
	if err != nil {
		return costAnswer{}, err
	}
	if o.rates != "" {
		report.Cost = cost.Compare(cards, recordedUsage(report))
	} else if len(report.Cost.Bills) == 0 {
		return costAnswer{}, errors.New("the server's rate cards cannot be read: its log says why, or pass your own with --rates")
	}
	total := report.Total
	return costAnswer{Comparison: report.Cost, DutyCycle: total.DutyCycle, subject: fmt.Sprintf(
		"Recorded usage of %s: awake for %s of %s, at a duty cycle of %s",
		sandboxCount(total.Sandboxes), roughSeconds(total.RunningSeconds), roughSeconds(total.WallSeconds), percent(total.DutyCycle))}, nil
}

// recordedUsage converts a report that is grouped by sandbox.
func recordedUsage(report apiv1.UsageReport) cost.Usage {
	usage := cost.Usage{PeriodSeconds: report.Until.Sub(report.Since).Seconds()}
	for _, row := range report.Rows {
		sb := cmp.Or(row.Sandbox, &apiv1.UsageSandbox{})
		usage.Lines = append(usage.Lines, cost.Line{
			Size:         cost.Size{CPUs: sb.CPUs, MemoryBytes: sb.MemoryBytes},
			AwakeSeconds: row.RunningSeconds, AsleepSeconds: row.WallSeconds - row.RunningSeconds,
			CPUSeconds: row.CPUSeconds, Creations: row.Creations, AsleepByteSeconds: row.StoredAsleepByteSeconds,
		})
	}
	return usage
}

func priceWorkload(o costOptions, cards []cost.Card) (answer costAnswer, err error) {
	w := o.workload
	if w.DutyCycle, err = cost.ParseDuty(o.duty); err != nil {
		return answer, err
	}
	if w.Duration, err = units.ParseDuration(o.duration); err != nil {
		return answer, err
	}
	if o.gaps != "" {
		if w.Gaps, err = cost.ParseGaps(o.gaps); err != nil {
			return answer, err
		}
	}
	if err := w.Validate(); err != nil {
		return answer, err
	}
	timeouts, err := parseIdleTimeouts(o)
	if err != nil {
		return answer, err
	}
	answer = costAnswer{Comparison: cost.Compare(cards, w.Usage()), DutyCycle: w.DutyCycle}
	for _, timeout := range timeouts {
		for _, card := range cards {
			answer.Suspensions = append(answer.Suspensions, card.Suspend(w, timeout))
		}
	}
	awake := units.FormatDuration(w.Duration)
	if w.Days > 0 {
		awake += " a day over " + units.FormatDuration(time.Duration(w.Days)*24*time.Hour)
	}
	answer.subject = fmt.Sprintf("%s of %d vCPU and %s: awake for %s, at a duty cycle of %s",
		sandboxCount(w.Sandboxes), w.CPUs, units.FormatSize(w.MemoryBytes), awake, percent(w.DutyCycle))
	return answer, nil
}

func parseIdleTimeouts(o costOptions) ([]time.Duration, error) {
	if o.gaps != "" && len(o.idleTimeouts) == 0 {
		return []time.Duration{sandbox.DefaultPolicy.AutoPause}, nil
	}
	var timeouts []time.Duration
	for _, text := range o.idleTimeouts {
		timeout, err := units.ParseDuration(text)
		if err != nil || timeout == units.Never {
			return nil, fmt.Errorf("--idle-timeout %.40q is not a length of time, such as 60s", text)
		}
		if o.gaps == "" {
			return nil, usagef("--idle-timeout needs the waits that it acts on, such as --gaps 12x30s,2x5m")
		}
		timeouts = append(timeouts, timeout)
	}
	return timeouts, nil
}

func (c costAnswer) writeTo(w io.Writer) error {
	var subject, bills, crossings, suspensions, sources table
	subject.row(c.subject)
	slept := slices.ContainsFunc(c.Bills, func(bill cost.Bill) bool { return bill.NeverAsleep > bill.Total })
	addBill := func(cells ...any) {
		if !slept {
			cells = cells[:len(cells)-1]
		}
		bills.row(cells...)
	}
	addBill("CARD", "COST", "BUSY", "IDLE", "STORAGE", "CREATIONS", "IF NEVER ASLEEP")
	for _, bill := range c.Bills {
		addBill(bill.Card, dollars(bill.Total), dollars(bill.Busy), dollars(bill.Idle),
			dollars(bill.Storage), dollars(bill.Creations), dollars(bill.NeverAsleep))
		if about := slices.DeleteFunc([]string{bill.Title, bill.Source, bill.Dated}, func(text string) bool { return text == "" }); len(about) > 0 {
			sources.row(bill.Card+":", strings.Join(about, ", "))
		}
	}
	for _, crossing := range c.BreakEvens {
		crossings.row(fmt.Sprintf("Break-even at a duty cycle of %.0f%%: %s is cheaper below it, %s above.",
			100*crossing.DutyCycle, crossing.CheaperBelow, crossing.CheaperAbove))
	}
	for i, s := range c.Suspensions {
		if i == 0 {
			suspensions.row("IDLE TIMEOUT", "CARD", "RESUMES", "ASLEEP", "SAVED", "WAITING")
		}
		waiting := "not stated"
		if s.WaitingSeconds != nil {
			waiting = roughSeconds(*s.WaitingSeconds)
		}
		suspensions.row(roughSeconds(s.IdleTimeoutSeconds), s.Card, s.Resumes, roughSeconds(s.AsleepSeconds), dollars(s.Saved), waiting)
	}
	var text strings.Builder
	for _, part := range []table{subject, bills, crossings, suspensions, sources} {
		if len(part.rows) > 0 {
			text.WriteByte('\n')
			if err := part.writeTo(&text); err != nil {
				return err
			}
		}
	}
	_, err := io.WriteString(w, text.String()[1:])
	return err
}

// dollars shows cents from a dollar up, and below that enough places for two significant digits.
func dollars(amount float64) string {
	const smallest = 1e-7
	switch {
	case amount < smallest:
		return "$0"
	case amount >= 1:
		return fmt.Sprintf("$%.2f", amount)
	}
	return fmt.Sprintf("$%.*f", max(3, 1-int(math.Floor(math.Log10(amount)))), amount)
}

func percent(share float64) string {
	return strings.TrimSuffix(fmt.Sprintf("%.1f", 100*share), ".0") + "%"
}

func sandboxCount(count int) string {
	if count == 1 {
		return "1 sandbox"
	}
	return fmt.Sprintf("%d sandboxes", count)
}
