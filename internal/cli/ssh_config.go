package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"torpor/internal/base/shell"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/sshd"
)

// sshHostSuffix makes a sandbox's id or name into a host for ssh.
const sshHostSuffix = ".torpor"

// The host key is not checked, since the ProxyCommand has already reached the server by its URL and key.
// %n is the host as it was typed: %h would be in lower case.
const sshConfig = `
Host %s
    ProxyCommand %s ssh --stdio '%%n'
    User %s
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel ERROR
`

func (a *app) sshConfigCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ssh-config [SANDBOX...]",
		Short: "Print the lines with which ssh, scp, sftp, rsync, git and editors reach sandboxes",
		Long: `Print lines for ~/.ssh/config that make each sandbox a host, named by its id or name and ".torpor". With no
SANDBOX they cover all, also those made later. Name sandboxes to have them listed in an editor.

The lines hold no key. They run this program, which finds the server and the key as it always does.`,
		Example: `  torpor ssh-config >> ~/.ssh/config
  ssh demo.torpor
  rsync -a project/ demo.torpor:project/
  code --remote ssh-remote+demo.torpor /home/user`,
		Args:              wantArgs("[SANDBOX...]"),
		ValidArgsFunction: a.completeSandboxes,
		RunE: func(cmd *cobra.Command, refs []string) error {
			var hosts []string
			for _, ref := range refs {
				if err := apiv1.Check(a.api.GetSandbox(cmd.Context(), ref)); err != nil {
					return err
				}
				hosts = append(hosts, ref+sshHostSuffix)
			}
			if len(hosts) == 0 {
				hosts = []string{"*" + sshHostSuffix}
			}
			program, err := a.ownCommandLine()
			if err != nil {
				return err
			}
			config := fmt.Sprintf(sshConfig, strings.Join(hosts, " "), strings.ReplaceAll(program, "%", "%%"), sshd.DefaultUser)
			if a.json {
				return a.printJSON(map[string]any{"hosts": hosts, "config": config}, "  ")
			}
			_, err = fmt.Fprint(a.out, config)
			return err
		},
	}
}

// ownCommandLine returns a shell line that runs this program against the same data directory, from anywhere.
func (a *app) ownCommandLine() (string, error) {
	program, err := os.Executable()
	if err != nil || (a.data == "" && (os.Getenv("TORPOR_DATA") == "" || os.Getenv("TORPOR_URL") != "")) {
		return shell.Quote(program), err
	}
	dir, err := a.dataDir()
	return shell.Join([]string{program, "--data", string(dir)}), err
}
