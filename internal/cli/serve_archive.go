package cli

import (
	"github.com/spf13/cobra"

	"torpor/internal/server"
)

func addArchiveFlags(*cobra.Command, *server.ArchiveConfig) {}
