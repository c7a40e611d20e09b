package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"torpor/internal/host/doctor"
)

func (a *app) doctorCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:   "doctor",
		Short: "Check that this machine can run sandboxes",
		Long: `Check that this machine can run sandboxes, and say how to cure what is amiss.

It needs no server and leaves nothing behind. The exit status is 1 if a check failed; warnings do not count.`,
		Example: "  sudo torpor doctor\n  sudo torpor doctor --data /mnt/ssd/torpor --json",
		Args:    wantArgs(),
		RunE:    func(*cobra.Command, []string) error { return a.doctor() },
	}}
}

func (a *app) doctor() error {
	data, err := a.dataDir()
	if err != nil {
		return err
	}
	findings := doctor.Examine(string(data))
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
