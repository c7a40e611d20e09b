package gvisor

import (
	"os"
	"runtime"
	"slices"
	"strings"
)

// guestCPU describes the processor as this host's guests see it, as in sandbox.Binaries.
func guestCPU() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	var features []string
	for line := range strings.Lines(string(info)) {
		if name, value, _ := strings.Cut(line, ":"); slices.Contains([]string{"flags", "Features"}, strings.TrimSpace(name)) {
			features = strings.Fields(value)
			break
		}
	}
	if runtime.GOARCH == "amd64" {
		// The features that come before these in the list are in every x86-64 processor.
		_, optional, _ := strings.Cut(levelledFeatures, ",lm,")
		features = slices.DeleteFunc(features, func(feature string) bool { return !slices.Contains(strings.Split(optional, ","), feature) })
	}
	return strings.Join(append([]string{runtime.GOARCH}, features...), " ")
}
