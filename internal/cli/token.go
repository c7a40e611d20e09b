package cli

import (
	"github.com/spf13/cobra"

	"torpor/internal/web/apiv1"
)

func (a *app) tokenCommand() *cobra.Command {
	rotate := a.sandboxCommand("rotate", "Renew all of a sandbox's tokens, and the secrets in its ports' URLs", func(cmd *cobra.Command, ref string) error {
		return apiv1.Check(a.api.RotateSandboxTokens(cmd.Context(), ref))
	})
	rotate.Long = rotate.Short + `.
The old tokens, signed URLs and secret URLs end at once, and so do the streams that they opened. Processes
go on, and a sleeping sandbox is not woken. E2B's clients get the new tokens with Sandbox.connect(ID).`
	rotate.Example = "  torpor token rotate demo && torpor url demo 8000"
	return group("token", "Manage a sandbox's tokens", rotate)
}
