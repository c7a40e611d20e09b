package cli

import (
	"time"

	"github.com/spf13/cobra"

	"torpor/internal/archive"
	"torpor/internal/base/units"
	"torpor/internal/server"
)

func addArchiveFlags(serve *cobra.Command, config *server.ArchiveConfig) {
	flags, c := serve.Flags(), &config.Archive
	c.Every, c.CollectEvery = archive.DefaultEvery, archive.DefaultCollectEvery
	flags.StringVar(&c.URL, "archive", "",
		"copy sandboxes, snapshots and templates to this `URL`, and recover them from it: s3://BUCKET/PREFIX[?endpoint=URL&region=REGION] or file:///PATH")
	flags.Var(intervalFlag{&c.Every}, "archive-every", "copy what has changed in the files of awake sandboxes this often")
	flags.Var(intervalFlag{&c.CollectEvery}, "archive-collect-every",
		"delete unused objects from the archive this often, once they are this old")
	flags.Var(sizeFlag{&c.EvictBelow}, "archive-evict-below",
		"remove archived files from this host while less than this is free (default a tenth of the disk, up to 20GiB, above --keep-free-percent)")
}

// intervalFlag reads a duration, or never.
type intervalFlag struct{ value *time.Duration }

func (f intervalFlag) Type() string   { return "D" }
func (f intervalFlag) String() string { return units.FormatDuration(*f.value) }

func (f intervalFlag) Set(text string) (err error) {
	*f.value, err = units.ParseDuration(text)
	return err
}
