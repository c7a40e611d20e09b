package cli

import (
	"net/http"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

func (a *app) createCommand() *cobra.Command {
	var request apiv1.SandboxRequest
	var volumes, secrets []string
	var image string
	var pull bool
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Create a sandbox and print its id",
		Long: `Create a sandbox and print its id. If a sandbox already has the --name, its id is printed and nothing
is changed, so the command is safe to repeat. Sizes that you leave out come from the template.`,
		Example: `  torpor create
  torpor create --name agent-7 --label run=42 --memory 4GiB --auto-delete 7d
  torpor create --on-start 'python3 -m http.server 8000 &' --public-ports
  torpor create --no-internet --allow pypi.org --allow '*.pythonhosted.org'
  torpor create --image python:3.13
  torpor create --secret GH_TOKEN=github@api.github.com,github.com
  torpor create --snapshot baseline --volume datasets:/data:ro`,
		Args: func(cmd *cobra.Command, args []string) error {
			if err := wantArgs()(cmd, args); err != nil {
				return usagef("%w: a name goes after --name, and a template after --template", err)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, text := range volumes {
				mount, err := parseMount(text)
				if err != nil {
					return err
				}
				request.Volumes = append(request.Volumes, mount)
			}
			var err error
			if request.Secrets, err = parseGrants(secrets); err != nil {
				return err
			}
			if err := a.useImage(cmd.Context(), &request, image, pull); err != nil {
				return err
			}
			response, err := a.api.CreateSandbox(cmd.Context(), request)
			created, err := apiv1.Decode[apiv1.Sandbox](response, err)
			if err != nil {
				return err
			}
			if _, visible := terminalFD(a.err); visible && response.StatusCode == http.StatusOK {
				a.notef("%s already exists, and was left as it is.", created.Name)
			}
			return a.printLine(created, created.ID)
		},
	}
	flags, size := cmd.Flags(), sandbox.DefaultResources
	flags.SortFlags = false
	flags.StringVar(&request.Template, "template", "", "start from this `TEMPLATE` (default base, or the server's --default-template)")
	flags.StringVar(&image, "image", "", "start from this `IMAGE`, whose template is built unless there is one")
	flags.BoolVar(&pull, "pull", false, "with --image, first ask the registry for a newer one")
	flags.StringVar(&request.Snapshot, "snapshot", "", "start from this `SNAPSHOT`, with its processes")
	flags.StringVar(&request.Name, "name", "", "a `NAME` to use in place of the id")
	flags.Var(pairsFlag{&request.Labels}, "label", "a label to find it by; repeatable")
	flags.VarP(variablesFlag{&request.Env}, "env", "e", "a variable for every command, with your own value of it if none is given; repeatable")
	flags.Var(countFlag{&request.Resources.CPUs}, "cpus", withDefault("how many CPUs", size.CPUs))
	flags.Var(sizeFlag{&request.Resources.MemoryBytes}, "memory", withDefault("how much memory", units.FormatSize(size.MemoryBytes)))
	flags.Var(sizeFlag{&request.Resources.DiskBytes}, "disk", withDefault("how much it may write", units.FormatSize(size.DiskBytes)))
	flags.Var(countFlag{&request.Resources.Processes}, "processes", withDefault("how many processes and threads", size.Processes))
	addPolicyFlags(flags, &request.Policy)
	flags.StringArrayVar(&volumes, "volume", nil, "mount a volume, as `NAME:PATH`, with :ro to make it read-only; repeatable")
	addEgressFlags(flags, &request.Egress)
	addSecretFlag(cmd, &secrets)
	flags.BoolVar(&request.PublicPorts, "public-ports", false, "open its ports to whoever knows its id, with no secret in their URLs")
	flags.BoolVar(&request.PrivatePorts, "private-ports", false, "open its ports only to its traffic token, and to no URL alone")
	flags.StringVar(&request.Pool, "pool", "", "in a cluster, run it only on the workers of this `POOL`")
	flags.StringVar(&request.Region, "region", "", "in a cluster, run it only in this `REGION`")
	flags.StringVar(&request.Hooks.OnStart, "on-start", "", "run `CMD` at every boot from disk")
	flags.StringVar(&request.Hooks.OnPause, "on-pause", "", "run `CMD` before a pause by user or timeout, a hibernation or a delete")
	flags.StringVar(&request.Hooks.OnResume, "on-resume", "", "run `CMD` after a wake or a fork")
	flags.Var(durationFlag{&request.Hooks.Timeout}, "hook-timeout",
		withDefault("how long each hook may run", units.FormatDuration(sandbox.DefaultHookTimeout)))
	refuseEmpty(cmd, "template", "image", "snapshot", "name", "allow", "deny")
	return cmd
}

func addPolicyFlags(flags *pflag.FlagSet, policy *apiv1.Policy) {
	usual := sandbox.DefaultPolicy
	flags.Var(durationFlag{&policy.AutoPause}, "auto-pause",
		withDefault("pause when idle this long", units.FormatDuration(usual.AutoPause)))
	flags.Var(durationFlag{&policy.HibernateAfter}, "hibernate-after",
		withDefault("hibernate when idle this long", units.FormatDuration(usual.HibernateAfter)))
	flags.Var(durationFlag{&policy.MaxRuntime}, "max-runtime",
		withDefault("pause after this much running time", units.FormatDuration(usual.MaxRuntime)))
	flags.Var(durationFlag{&policy.AutoDelete}, "auto-delete",
		withDefault("delete when unused this long", units.FormatDuration(usual.AutoDelete)))
	flags.Var(durationFlag{&policy.SnapshotEvery}, "snapshot-every",
		withDefault("snapshot this often, if anything changed", units.FormatDuration(usual.SnapshotEvery)))
	flags.Var(countFlag{&policy.SnapshotKeep}, "snapshot-keep", withDefault("how many of those snapshots to keep", usual.SnapshotKeep))
}

func addEgressFlags(flags *pflag.FlagSet, egress *apiv1.Egress) {
	flags.BoolVar(&egress.NoInternet, "no-internet", false, "block all outbound traffic but what --allow names")
	flags.StringSliceVar(&egress.Allow, "allow", nil, "let it reach this `HOST`: an address, range, domain or *.domain, with :PORT for only that; repeatable")
	flags.StringSliceVar(&egress.Deny, "deny", nil, "block this address or `RANGE`, with :PORT for only that; repeatable")
}

func parseMount(text string) (apiv1.VolumeMount, error) {
	place, readOnly := strings.CutSuffix(text, ":ro")
	if !readOnly {
		place = strings.TrimSuffix(place, ":rw")
	}
	name, path, _ := strings.Cut(place, ":")
	if name == "" || !strings.HasPrefix(path, "/") || strings.Contains(path, ":") {
		return apiv1.VolumeMount{}, usagef("--volume %.80q: write it like data:/mnt/data or data:/mnt/data:ro", text)
	}
	return apiv1.VolumeMount{Volume: name, Path: path, ReadOnly: readOnly}, nil
}
