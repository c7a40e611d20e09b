package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"torpor/internal/base/units"
	"torpor/internal/web/apiv1"
)

func (a *app) workersCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "workers",
		Short:   "List the workers of a cluster, and how full they are",
		Example: "  torpor workers",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := apiv1.Decode[apiv1.WorkerList](a.api.ListWorkers(cmd.Context()))
			if err != nil {
				return err
			}
			return a.print(list.Workers, func(t *table) {
				t.row("NAME", "POOL", "REGION", "STATE", "SANDBOXES", "BUSY CPUS", "FREE MEMORY", "LOAD", "VERSION")
				for _, w := range list.Workers {
					t.row(w.Name, w.Pool, w.Region, w.State, w.Sandboxes, fmt.Sprintf("%.1f of %g", w.BusyCPUs, w.CPUs),
						units.FormatSize(w.FreeBytes), fmt.Sprintf("%.0f%%", 100*w.Load), w.Version)
				}
			})
		},
	}
}
