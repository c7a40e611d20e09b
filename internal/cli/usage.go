package cli

import "github.com/spf13/cobra"

func (a *app) usageCommands() []*cobra.Command { return nil }
