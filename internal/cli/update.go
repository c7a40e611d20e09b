package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"torpor/internal/web/apiv1"
)

func (a *app) updateCommand() *cobra.Command {
	var (
		change         apiv1.SandboxChange
		labels, env    map[string]string
		unlabel, unset []string
		egress         apiv1.Egress
		openAgain      bool
		public         bool
		secrets        []string
		noSecrets      bool
	)
	cmd := a.sandboxCommand("update", "Change a sandbox's size, place, name, variables, hooks, labels, clocks, ports or outbound rules",
		func(cmd *cobra.Command, ref string) error {
			flags := cmd.Flags()
			given := false
			cmd.LocalNonPersistentFlags().VisitAll(func(flag *pflag.Flag) { given = given || flag.Changed })
			if !given {
				return usagef("give a flag that says what to change")
			}
			change.Labels, change.Env = pairChanges(labels, unlabel), pairChanges(env, unset)
			change.Name, change.Hooks.OnStart = textIfGiven(flags, "name"), textIfGiven(flags, "on-start")
			change.Hooks.OnPause, change.Hooks.OnResume = textIfGiven(flags, "on-pause"), textIfGiven(flags, "on-resume")
			change.Pool, change.Region = textIfGiven(flags, "pool"), textIfGiven(flags, "region")
			if flags.Changed("public-ports") {
				change.PublicPorts = &public
			}
			if noSecrets || len(secrets) > 0 {
				grants, err := parseGrants(secrets)
				if err != nil {
					return err
				}
				change.Secrets = &grants
			}
			restricted := egress.NoInternet || len(egress.Allow)+len(egress.Deny) > 0
			switch {
			case openAgain && restricted:
				return usagef("--clear-rules cannot go with other outbound rules")
			case openAgain || restricted:
				change.Egress = &egress
			case flags.Changed("no-internet"):
				return usagef("--no-internet=false changes nothing: to remove the outbound rules, use --clear-rules")
			}
			return a.printState(a.api.UpdateSandbox(cmd.Context(), ref, change))
		})
	cmd.Long = `Change a sandbox's settings without waking it. What you leave out stays as it is, except that --no-internet,
--allow and --deny together replace all of the outbound rules, and --secret all of the secrets.

A resize keeps the sandbox's id, URLs, files and processes. One that is live is hibernated for a moment, which
ends its connections to the outside. Memory can go down as far as its processes allow, and the disk can only grow.

In a cluster, --region and --pool move it in the same way, by way of the archive.`
	cmd.Example = `  torpor update demo --disk 50GiB --memory 8GiB --cpus 4
  torpor update demo --auto-pause 1m --auto-delete 30d
  torpor update demo --name review-7 --label stage=review --remove-label draft
  torpor update demo -e LOG_LEVEL=debug --on-pause ''
  torpor update demo --no-internet
  torpor update demo --region us`
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(countFlag{&change.Resources.CPUs}, "cpus", "how many CPUs")
	flags.Var(sizeFlag{&change.Resources.MemoryBytes}, "memory", "how much memory")
	flags.Var(sizeFlag{&change.Resources.DiskBytes}, "disk", "how much it may write")
	flags.Var(countFlag{&change.Resources.Processes}, "processes", "how many processes and threads")
	flags.String("region", "", "in a cluster, move it to this `REGION`; '' lets it run in any")
	flags.String("pool", "", "in a cluster, move it to this `POOL`; '' is the team's default")
	flags.String("name", "", "a `NAME` to use in place of the id")
	flags.VarP(variablesFlag{&env}, "env", "e", "set a variable for the commands to come, to your own value of it if none is given; repeatable")
	flags.StringArrayVar(&unset, "remove-env", nil, "remove the variable with this `NAME`; repeatable")
	flags.Var(pairsFlag{&labels}, "label", "set a label; repeatable")
	flags.StringArrayVar(&unlabel, "remove-label", nil, "remove the label with this `KEY`; repeatable")
	addPolicyFlags(flags, &change.Policy)
	addEgressFlags(flags, &egress)
	flags.BoolVar(&public, "public-ports", false, "open its ports to whoever knows its id; with =false, give open ports secret URLs")
	flags.BoolVar(&openAgain, "clear-rules", false, "remove all of its outbound rules")
	addSecretFlag(cmd, &secrets)
	flags.BoolVar(&noSecrets, "clear-secrets", false, "take away all of its secrets")
	cmd.MarkFlagsMutuallyExclusive("secret", "clear-secrets")
	flags.String("on-start", "", "run `CMD` at every boot from disk; '' removes the hook")
	flags.String("on-pause", "", "run `CMD` before a pause by user or timeout, a hibernation or a delete; '' removes the hook")
	flags.String("on-resume", "", "run `CMD` after a wake or a fork; '' removes the hook")
	flags.Var(durationFlag{&change.Hooks.Timeout}, "hook-timeout", "how long each hook may run")
	refuseEmpty(cmd, "name", "remove-env", "remove-label", "allow", "deny")
	return cmd
}

// pairChanges returns what the API takes for labels and variables: a value to set, or nil to remove.
func pairChanges(set map[string]string, remove []string) map[string]*string {
	changes := map[string]*string{}
	for _, key := range remove {
		changes[key] = nil
	}
	for key, value := range set {
		changes[key] = &value
	}
	return changes
}

// textIfGiven tells a flag that is empty from one that was left out.
func textIfGiven(flags *pflag.FlagSet, name string) *string {
	if !flags.Changed(name) {
		return nil
	}
	return new(flags.Lookup(name).Value.String())
}
