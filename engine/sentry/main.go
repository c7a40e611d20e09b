// Command sentry is gVisor's kernel, told the size of its sandbox.
//
// Torpor manages cgroups itself, and runsc then reports the host's memory and at least two CPUs to
// the guest. This entry point replaces those boot flags with the figures in the bundle's
// "size" file: the number of CPUs and the bytes of memory, separated by a space. It also has the kernel
// watch the shared root's "crowd" file: see patches/spin.patch.
package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gvisor.dev/gvisor/pkg/sentry/platform/systrap"
	"gvisor.dev/gvisor/runsc/cli/sentrycli"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"
)

func main() {
	for _, arg := range os.Args {
		// These files are out of reach once the sentry has confined itself.
		if bundle, found := strings.CutPrefix(arg, "--bundle="); found {
			applySize(os.Args, filepath.Join(bundle, "size"))
		}
		if shared, found := strings.CutPrefix(arg, "--shared-root="); found {
			systrap.WatchCrowds(filepath.Join(shared, "crowd"))
		}
	}
	sentrycli.Main(&gvisorbinaries.GvisorSentry)
}

func applySize(args []string, path string) {
	text, _ := os.ReadFile(path)
	if size := strings.Fields(string(text)); len(size) == 2 {
		setFlag(args, "--cpu-num", size[0])
		setFlag(args, "--total-memory", size[1])
		// A tmpfs takes its default size from this.
		setFlag(args, "--total-host-memory", size[1])
	}
}

func setFlag(args []string, name, value string) {
	if i := slices.Index(args, name); i >= 0 && i+1 < len(args) {
		args[i+1] = value
	}
}
