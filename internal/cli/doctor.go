package cli

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"torpor/internal/host/doctor"
	"torpor/internal/host/network"
	"torpor/internal/server"
)

// doctorOptions are flags of `torpor serve` too.
type doctorOptions struct {
	archive, database string
	guard             []string
}

func (a *app) doctorCommands() []*cobra.Command {
	var options doctorOptions
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run sandboxes",
		Long: `Check that this machine can run sandboxes, and say how to cure what is amiss. Given a bucket or a database,
it writes to each. In a pod, it checks that the guards cover the cluster's addresses.

It needs no server and leaves nothing behind. The exit status is 1 if a check failed; warnings do not count.`,
		Example: "  sudo torpor doctor\n  sudo torpor doctor --data /mnt/ssd/torpor --json\n  sudo -E torpor doctor --archive s3://BUCKET/torpor",
		Args:    wantArgs(),
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.doctor(cmd.Context(), options) },
	}
	flags := cmd.Flags()
	flags.StringVar(&options.archive, "archive", "", "check the bucket at this `URL`")
	flags.StringVar(&options.database, "database", "", "check the PostgreSQL at this `URL` (default $"+server.DatabaseVariable+")")
	flags.StringSliceVar(&options.guard, "guard", nil, "a `RANGE` that the server is given with this flag (repeatable)")
	return []*cobra.Command{cmd}
}

func (a *app) doctor(ctx context.Context, options doctorOptions) error {
	data, err := a.dataDir()
	if err != nil {
		return err
	}
	reach, err := network.NewReach(nil, options.guard)
	if err != nil {
		return usagef("%v", err)
	}
	findings := slices.Concat(doctor.Examine(string(data)), doctor.ExamineRanges(reach),
		checkService(ctx, "bucket", options.archive, checkBucket),
		checkService(ctx, "database", cmp.Or(options.database, os.Getenv(server.DatabaseVariable)), checkDatabase))
	err = a.print(findings, func(t *table) {
		t.row("CHECK", "STATUS", "DETAIL")
		for _, finding := range findings {
			t.row(finding.Check, finding.Status, finding.Detail)
		}
	})
	if err == nil && slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Failed }) {
		return exitCode(exitFailure)
	}
	return err
}
