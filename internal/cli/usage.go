package cli

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"torpor/internal/base/units"
	"torpor/internal/web/apiv1"
)

func (a *app) usageCommands() []*cobra.Command {
	return []*cobra.Command{a.usageCommand(), a.costCommand(), a.webhookCommand()}
}

func (a *app) usageCommand() *cobra.Command {
	var (
		selection usageSelection
		format    string
		asCSV     bool
	)
	cmd := &cobra.Command{
		Use:   "usage [SANDBOX]",
		Short: "Show busy CPU, time in each state, memory, storage, wakes and traffic",
		Long: `Show what sandboxes have used, deleted ones included. The operator sees every team.
CPU is busy CPU time. DUTY is the share of its CPUs that a sandbox used while running.
MEMORY is provisioned and RESIDENT is really held, both in GiB-hours. Days and dates are UTC.`,
		Example: `  torpor usage
  torpor usage --by team --since 7d
  torpor usage --by label:project --since 2026-03-01 --until 2026-04-01 --csv > march.csv`,
		Args: wantArgs("[SANDBOX]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !slices.Contains([]string{"table", "json", "csv"}, format) {
				return usagef("there is no format %.40q: choose table, json or csv", format)
			}
			a.json, asCSV = a.json || format == "json", asCSV || format == "csv"
			if a.json && asCSV {
				return usagef("choose JSON or CSV, not both")
			}
			report, err := a.fetchUsage(cmd, selection, args)
			if err != nil {
				return err
			}
			if asCSV {
				return writeUsageCSV(a.out, report)
			}
			return a.print(report, func(t *table) { fillUsageTable(t, report) })
		},
	}
	cmd.Flags().StringVar(&selection.By, "by", "sandbox", "group by `WHAT`: sandbox, team, day or label:KEY")
	_ = cmd.RegisterFlagCompletionFunc("by", cobra.FixedCompletions([]string{"sandbox", "team", "day", "label:"}, cobra.ShellCompDirectiveNoFileComp))
	selection.addFlags(cmd.Flags())
	cmd.Flags().Var(countFlag{&selection.Top}, "top", "show only the first N rows; the total still covers all")
	cmd.Flags().StringVar(&format, "format", "table", "print in this `FORMAT`: table, json or csv")
	cmd.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	return cmd
}

// usageSelection is the part of the recorded usage that a command is asked about.
type usageSelection struct {
	apiv1.GetUsageParams

	labels map[string]string
}

func (s *usageSelection) addFlags(flags *pflag.FlagSet) {
	flags.Var(timeFlag{&s.Since}, "since", "start at this date or time, or this long ago (default the beginning)")
	flags.Var(timeFlag{&s.Until}, "until", "stop before this date or time, or this long ago (default now)")
	flags.StringVar(&s.Team, "team", "", "count only this `TEAM`")
	flags.Var(pairsFlag{&s.labels}, "label", "count only sandboxes with this label (repeatable)")
}

func (a *app) fetchUsage(cmd *cobra.Command, selection usageSelection, args []string) (apiv1.UsageReport, error) {
	if len(args) > 0 {
		selection.Sandbox = args[0]
	}
	for key, value := range selection.labels {
		selection.Label = append(selection.Label, key+"="+value)
	}
	return apiv1.Decode[apiv1.UsageReport](a.api.GetUsage(cmd.Context(), &selection.GetUsageParams))
}

// timeFlag reads a UTC date, an RFC 3339 time, or how long ago.
type timeFlag struct{ time *time.Time }

func (f timeFlag) Type() string { return "WHEN" }

func (f timeFlag) String() string {
	if f.time.IsZero() {
		return ""
	}
	return f.time.Format(time.RFC3339)
}

func (f timeFlag) Set(text string) error {
	if ago, err := units.ParseDuration(text); err == nil && ago != units.Never {
		*f.time = time.Now().Add(-ago)
		return nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339, "2006-01"} {
		if parsed, err := time.Parse(layout, strings.TrimSpace(text)); err == nil {
			*f.time = parsed
			return nil
		}
	}
	return errors.New("write it like 7d, 2026-03-01 or 2026-03-01T09:30:00Z")
}

func fillUsageTable(t *table, report apiv1.UsageReport) {
	bySandbox := report.By == "sandbox"
	add := func(row apiv1.UsageRow, name, team string) {
		cells := []any{row.Key, row.Sandboxes}
		if bySandbox {
			cells = []any{row.Key, name, team}
		}
		meanWake := ""
		if row.Wakes > 0 {
			meanWake = fmt.Sprintf("%.1fms", 1000*row.WakeSeconds/float64(row.Wakes))
		}
		size := func(bytes int64) string { return when(bytes > 0, units.FormatSize(bytes)) }
		t.row(append(cells, roughSeconds(row.CPUSeconds), roughSeconds(row.RunningSeconds), roughSeconds(row.PausedSeconds),
			roughSeconds(row.HibernatedSeconds+row.ExpiredSeconds), fmt.Sprintf("%.1f%%", 100*row.DutyCycle),
			gibHours(row.ProvisionedByteSeconds), gibHours(row.ResidentByteSeconds), size(row.StoredBytes), row.Wakes, meanWake,
			size(row.SentBytes), size(row.ReceivedBytes))...)
	}
	heads := []any{strings.ToUpper(report.By), "SANDBOXES"}
	if bySandbox {
		heads = []any{"SANDBOX", "NAME", "TEAM"}
	}
	t.row(append(heads, "CPU", "RUNNING", "PAUSED", "HIBERNATED", "DUTY", "MEMORY", "RESIDENT", "STORED", "WAKES", "MEAN WAKE", "SENT", "RECEIVED")...)
	for _, row := range report.Rows {
		if row.Sandbox != nil {
			add(row, row.Sandbox.Name, row.Sandbox.Team)
		} else {
			add(row, "", "")
		}
	}
	if report.Groups > 1 {
		report.Total.Key = "TOTAL"
		add(report.Total, "", "")
	}
}

// roughSeconds keeps two units at most, as in 0.25s, 3m20s or 2d4h.
func roughSeconds(seconds float64) string {
	if seconds < time.Minute.Seconds() {
		return strconv.FormatFloat(float64(int(seconds*100+0.5))/100, 'f', -1, 64) + "s"
	}
	const day = 24 * time.Hour
	// The sum over many sandboxes can be too long for a Duration.
	if days := seconds / day.Seconds(); days >= 100 {
		return fmt.Sprintf("%.0fd", days)
	}
	d, precision := time.Duration(seconds*float64(time.Second)), time.Second
	if d >= day {
		precision = time.Hour
	} else if d >= time.Hour {
		precision = time.Minute
	}
	return units.FormatDuration(d.Round(precision))
}

func gibHours(byteSeconds float64) string {
	return fmt.Sprintf("%.3fGiBh", byteSeconds/float64(units.GiB)/time.Hour.Seconds())
}

// writeUsageCSV writes a report as CSV. There is no total row, so that a column can be summed.
func writeUsageCSV(w io.Writer, report apiv1.UsageReport) error {
	// A formula may also begin after a semicolon, where that is the spreadsheet's separator.
	formula := regexp.MustCompile(`(^|;)([\pZ"]*[=+\-@＝＋－＠])`)
	text := func(cell string) string { return formula.ReplaceAllString(harmless(cell), "$1'$2") }

	heads := []string{text(report.By)}
	if report.By == "sandbox" {
		heads = append(heads, "name", "team", "labels")
	}
	records := [][]string{append(heads, "sandboxes", "cpu_seconds", "busy_seconds", "running_seconds", "paused_seconds",
		"hibernated_seconds", "expired_seconds", "duty_cycle", "provisioned_gib_seconds", "resident_gib_seconds",
		"stored_gib_seconds", "stored_bytes", "creations", "wakes", "wake_seconds", "sent_bytes", "received_bytes")}
	gib := float64(units.GiB)
	for _, row := range report.Rows {
		record := []string{text(row.Key)}
		if report.By == "sandbox" {
			sb := cmp.Or(row.Sandbox, &apiv1.UsageSandbox{})
			record = append(record, text(sb.Name), text(sb.Team), text(pairs(sb.Labels)))
		}
		for _, number := range []float64{
			float64(row.Sandboxes), row.CPUSeconds, row.BusySeconds, row.RunningSeconds, row.PausedSeconds,
			row.HibernatedSeconds, row.ExpiredSeconds, row.DutyCycle, row.ProvisionedByteSeconds / gib, row.ResidentByteSeconds / gib,
			row.StoredByteSeconds / gib, float64(row.StoredBytes), float64(row.Creations), float64(row.Wakes), row.WakeSeconds,
			float64(row.SentBytes), float64(row.ReceivedBytes),
		} {
			record = append(record, strings.TrimSuffix(strconv.FormatFloat(number, 'f', 4, 64), ".0000"))
		}
		records = append(records, record)
	}
	return csv.NewWriter(w).WriteAll(records)
}
