// Command sentry is gVisor's kernel, told the size of its sandbox.
//
// Torpor manages cgroups itself, and runsc then reports the host's memory and at least two CPUs to
// the guest. This entry point replaces those boot flags with the figures in the bundle's
// "size" file: the number of CPUs and the bytes of memory, separated by a space.
package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gvisor.dev/gvisor/runsc/cli/sentrycli"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"
)

func main() {
	applySize(os.Args)
	sentrycli.Main(&gvisorbinaries.GvisorSentry)
}

func applySize(args []string) {
	for _, arg := range args {
		bundle, found := strings.CutPrefix(arg, "--bundle=")
		if !found {
			continue
		}
		// The file is out of reach once the sentry has confined itself and started again, and by
		// then the flags are set.
		text, _ := os.ReadFile(filepath.Join(bundle, "size"))
		if size := strings.Fields(string(text)); len(size) == 2 {
			setFlag(args, "--cpu-num", size[0])
			setFlag(args, "--total-memory", size[1])
			// A tmpfs takes its default size from this.
			setFlag(args, "--total-host-memory", size[1])
		}
	}
}

func setFlag(args []string, name, value string) {
	if i := slices.Index(args, name); i >= 0 && i+1 < len(args) {
		args[i+1] = value
	}
}
