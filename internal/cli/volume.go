package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"torpor/internal/base/units"
	"torpor/internal/host/bucketfs"
	"torpor/internal/web/apiv1"
)

func (a *app) volumeCommands() []*cobra.Command {
	return []*cobra.Command{group("volume", "Manage folders that sandboxes share", a.volumeCreate(), a.volumeList(), a.volumeRemove()), volumeMountCommand()}
}

func volumeMountCommand() *cobra.Command {
	return &cobra.Command{
		Use: bucketfs.Command, Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return bucketfs.Serve(args[0]) },
	}
}

func (a *app) volumeCreate() *cobra.Command {
	var request apiv1.VolumeRequest
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a volume and print its id",
		Long: `Make a volume and print its id. Mount it with "torpor create --volume NAME:PATH".
It is on the server's disk unless --s3 names a bucket. A bucket is opened with the server's AWS
credentials, so only the operator can name one.`,
		Example: `  torpor volume create datasets --size 50GiB
  torpor volume create results --s3 s3://my-bucket/results --team research`,
		Args: wantArgs("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Name = args[0]
			v, err := apiv1.Decode[apiv1.Volume](a.api.CreateVolume(cmd.Context(), request))
			if err != nil {
				return err
			}
			return a.printLine(v, v.ID)
		},
	}
	cmd.Flags().Var(sizeFlag{&request.SizeBytes}, "size", "the limit on its files, or with --s3 on those that have yet to be uploaded (default 10GiB)")
	cmd.Flags().StringVar(&request.S3, "s3", "", "keep the files at this `ADDRESS`: s3://BUCKET/PREFIX[?endpoint=URL&region=REGION]")
	cmd.Flags().StringVar(&request.Team, "team", "", "the `TEAM` that the volume belongs to (default yours)")
	return cmd
}

func (a *app) volumeList() *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List your team's volumes",
		Example: "  torpor volume ls",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := apiv1.Decode[apiv1.VolumeList](a.api.ListVolumes(cmd.Context()))
			if err != nil {
				return err
			}
			return a.print(list.Volumes, func(t *table) {
				t.row("ID", "NAME", "SIZE", "STORED", "SANDBOXES", "CREATED", "PLACE", "PROBLEM")
				for _, v := range list.Volumes {
					t.row(v.ID, v.Name, units.FormatSize(v.SizeBytes), units.FormatSize(v.StoredBytes),
						len(v.Sandboxes), ago(v.CreatedAt), cmp.Or(v.S3, "local"), v.Problem)
				}
			})
		},
	}
}

func (a *app) volumeRemove() *cobra.Command {
	var params apiv1.DeleteVolumeParams
	cmd := &cobra.Command{
		Use:   "rm VOLUME...",
		Short: "Delete volumes that no sandbox mounts",
		Long: `Delete volumes that no sandbox mounts, awake or asleep. A local volume's files are lost.
The objects of a bucket stay where they are.`,
		Example: "  torpor volume rm datasets",
		Args:    wantArgs("VOLUME..."),
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, ref := range args {
				if err := apiv1.Check(a.api.DeleteVolume(cmd.Context(), ref, &params)); err != nil {
					return err
				}
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&params.Force, "force", false, "discard files that have not reached the volume's bucket")
	return cmd
}
