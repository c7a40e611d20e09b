package cli

import "github.com/spf13/cobra"

func (a *app) templateCommands() []*cobra.Command { return nil }
