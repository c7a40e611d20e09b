package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"torpor/internal/web/apiv1"
)

func (a *app) keyCommands() []*cobra.Command {
	return []*cobra.Command{group("key", "Manage API keys", a.keyCreate(), a.keyList(), a.keyRevoke()), a.tokenCommand(), a.quotaCommand()}
}

func (a *app) keyCreate() *cobra.Command {
	var request apiv1.KeyRequest
	cmd := &cobra.Command{
		Use:   "create [NAME]",
		Short: "Make an API key and print its secret",
		Long: `Make an API key and print its secret, which cannot be shown again. NAME says who or what will use it.
This needs an admin key. Only the operator, an admin of team "default", can make keys for other teams,
and a team exists from its first key on.`,
		Example: `  torpor key create ci
  torpor key create lead --team research --role admin
  torpor key create wallboard --role read-only`,
		Args: wantArgs("[NAME]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				request.Name = args[0]
			}
			key, err := apiv1.Decode[apiv1.Key](a.api.CreateKey(cmd.Context(), request))
			if err != nil {
				return err
			}
			return a.printLine(key, key.Secret)
		},
	}
	cmd.Flags().StringVar(&request.Name, "name", "", "the key's `NAME`, in place of the argument")
	cmd.Flags().StringVar(&request.Team, "team", "", "the `TEAM` that the key belongs to (default yours)")
	cmd.Flags().StringVar((*string)(&request.Role), "role", "member", "the key's `ROLE`: admin, member or read-only")
	refuseEmpty(cmd, "team", "role")
	_ = cmd.RegisterFlagCompletionFunc("role", cobra.FixedCompletions([]string{"admin", "member", "read-only"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (a *app) keyList() *cobra.Command {
	var params apiv1.ListKeysParams
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List your team's keys, or every team's if you are the operator",
		Example: "  torpor key ls\n  torpor key ls --team research",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := apiv1.Decode[apiv1.KeyList](a.api.ListKeys(cmd.Context(), &params))
			if err != nil {
				return err
			}
			return a.print(list.Keys, func(t *table) {
				t.row("ID", "NAME", "TEAM", "ROLE", "SECRET", "CREATED", "REVOKED")
				for _, key := range list.Keys {
					t.row(key.ID, key.Name, key.Team, key.Role, "..."+key.Hint, ago(key.CreatedAt), ago(key.RevokedAt))
				}
			})
		},
	}
	cmd.Flags().StringVar(&params.Team, "team", "", "list only this `TEAM`'s keys")
	return cmd
}

func (a *app) keyRevoke() *cobra.Command {
	return &cobra.Command{
		Use:     "revoke KEY-ID",
		Short:   "End a key at once, with the tokens and secret URLs that it was shown",
		Example: "  torpor key revoke key3fz7kq2m4xw6bd5nhtc",
		Args:    wantArgs("KEY-ID"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if secret, ok := strings.CutPrefix(args[0], "e2b_"); ok { // A key's secret must not go into a URL.
				return usagef("that is a key's secret: give the id that `torpor key ls` shows beside ...%s", secret[max(len(secret)-4, 0):])
			}
			return apiv1.Check(a.api.RevokeKey(cmd.Context(), args[0]))
		},
	}
}
