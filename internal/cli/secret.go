package cli

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"torpor/internal/sandbox"
	"torpor/internal/secret"
	"torpor/internal/web/apiv1"
)

func (a *app) secretCommand() *cobra.Command {
	return group("secret", "Keep tokens that sandboxes use and never see", a.secretSet(), a.secretList(), a.secretRemove())
}

func (a *app) secretSet() *cobra.Command {
	return &cobra.Command{
		Use:     "set NAME",
		Aliases: []string{"rotate"},
		Short:   "Make a secret, or give it a new value, from standard input",
		Long: `Make a secret, or give it a new value, from standard input or a prompt. The value cannot be shown again.
Give it to a sandbox with --secret. A new value is used from each sandbox's next request.`,
		Example: `  printf %s "$TOKEN" | torpor secret set github`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 || len(args) == 1 && strings.Contains(args[0], "=") { // The usual error would quote the value.
				return usagef("give only the secret's name: its value comes on standard input, so that no list of processes shows it")
			}
			return wantArgs("NAME")(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := sandbox.ValidateSecretName(sandbox.SecretName(args[0])); err != nil {
				return err
			}
			value, err := a.readSecret()
			if err != nil {
				return err
			}
			set, err := apiv1.Decode[apiv1.Secret](a.api.SetSecret(cmd.Context(), args[0], apiv1.SecretValue{Value: value}))
			if err != nil {
				return err
			}
			return a.printLine(set, fmt.Sprintf("%s is at version %d", set.Name, set.Version))
		},
	}
}

func (a *app) readSecret() (string, error) {
	var value []byte
	var err error
	if fd, isTerminal := terminalFD(a.in); isTerminal {
		fmt.Fprint(a.err, "Value (not shown): ")
		value, err = term.ReadPassword(fd)
		fmt.Fprintln(a.err)
	} else {
		// The server refuses what is too long, so a little more than that is enough.
		value, err = io.ReadAll(io.LimitReader(a.in, 2*secret.MaxValueBytes))
	}
	if err == nil && !utf8.Valid(value) { // JSON would change such bytes in silence.
		err = sandbox.Errorf(sandbox.Invalid, "the secret's value is not UTF-8 text")
	}
	return string(value), err
}

func (a *app) secretList() *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List secrets, without their values",
		Example: "  torpor secret ls",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			// One page holds all that a team may have.
			list, err := apiv1.Decode[apiv1.SecretList](a.api.ListSecrets(cmd.Context(), &apiv1.ListSecretsParams{Limit: fullPage}))
			if err != nil {
				return err
			}
			return a.print(list.Secrets, func(t *table) {
				t.row("NAME", "VERSION", "UPDATED", "PROBLEM")
				for _, s := range list.Secrets {
					t.row(s.Name, s.Version, ago(s.UpdatedAt), when(s.Locked, "encrypted with a key that the server lacks: set it again"))
				}
			})
		},
	}
}

func (a *app) secretRemove() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME",
		Short:   "Remove a secret",
		Example: "  torpor secret rm github",
		Args:    wantArgs("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return apiv1.Check(a.api.DeleteSecret(cmd.Context(), args[0]))
		},
	}
}

// addSecretFlag takes the texts as they are and leaves them to parseGrants, since pflag's errors would quote one.
func addSecretFlag(cmd *cobra.Command, texts *[]string) {
	cmd.Flags().StringArrayVar(texts, "secret", nil,
		"put a placeholder in a variable, and the secret in its place in HTTPS requests to these hosts, as `VARIABLE=NAME@HOST,HOST`; repeatable")
}

func parseGrants(texts []string) ([]apiv1.SecretGrant, error) {
	grants := []apiv1.SecretGrant{}
	for _, text := range texts {
		variable, rest, _ := strings.Cut(strings.TrimSpace(text), "=")
		name, list, _ := strings.Cut(rest, "@")
		hosts := strings.Fields(strings.ReplaceAll(list, ",", " "))
		if variable == "" || name == "" || len(hosts) == 0 {
			return nil, usagef("write --secret like GH_TOKEN=github@api.github.com,github.com: a variable, a secret's name, and the hosts that may have it")
		}
		grants = append(grants, apiv1.SecretGrant{Variable: variable, Secret: name, Hosts: hosts})
	}
	return grants, nil
}

func describeGrants(grants []apiv1.SecretGrant) string {
	texts := make([]string, len(grants))
	for i, g := range grants {
		texts[i] = g.Variable + "=" + g.Secret + "@" + strings.Join(g.Hosts, ",")
	}
	return strings.Join(texts, " ")
}
