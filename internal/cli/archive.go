package cli

import (
	"github.com/spf13/cobra"

	"torpor/internal/web/apiv1"
)

func (a *app) archiveCommands() []*cobra.Command {
	status := &cobra.Command{
		Use:     "status",
		Short:   "Show how far the archive lags, and what is failing",
		Example: "  torpor archive status",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.printArchive(apiv1.Decode[apiv1.ArchiveStatus](a.api.GetArchive(cmd.Context())))
		},
	}
	sync := &cobra.Command{
		Use:   "sync",
		Short: "Copy all that has changed now, and wait for it",
		Long: `Copy all that has changed now, the files of awake sandboxes included. It succeeds only once the
archive has everything as it was when the command began.`,
		Example: "  torpor hibernate my-agent && torpor archive sync",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.printArchive(apiv1.Decode[apiv1.ArchiveStatus](a.api.SyncArchive(cmd.Context())))
		},
	}
	return []*cobra.Command{group("archive", "Watch the copy that `serve --archive` keeps", status, sync)}
}

func (a *app) printArchive(status apiv1.ArchiveStatus, err error) error {
	if err != nil {
		return err
	}
	return a.print(status, func(t *table) {
		t.row("url", status.URL)
		t.row("current", status.Current)
		t.row("evicted", status.Evicted)
		t.row("awake", status.Awake)
		t.row("waiting", status.Waiting)
		t.row("oldestCopyAt", moment(status.OldestCopyAt))
		for _, problem := range status.Problems {
			t.row("problem", problem)
		}
	})
}
