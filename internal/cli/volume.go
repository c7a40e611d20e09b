package cli

import "github.com/spf13/cobra"

func (a *app) volumeCommands() []*cobra.Command { return nil }
