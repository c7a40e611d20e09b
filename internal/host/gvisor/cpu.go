package gvisor

import (
	"os"
	"runtime"
	"slices"
	"strings"
)

// laterInstructions begin the names, in /proc/cpuinfo, of what programs may use beyond levelledFeatures.
// The file's other flags are the kernel's business, and differ even between like processors.
var laterInstructions = []string{
	"avx", "amx", "apx", "sha", "sm3", "sm4", "gfni", "vaes", "vpclmulqdq", "sse4a", "fma4", "xop", "tbm", "rtm", "mpx", "pku",
	"xsavec", "clflushopt", "clwb", "clzero", "rdpid", "movdir", "serialize", "waitpkg",
}

// guestCPU describes the processor as this host's guests see it, as in sandbox.Binaries.
func guestCPU() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	return describeCPU(runtime.GOARCH, string(info))
}

func describeCPU(architecture, info string) string {
	var features []string
	for line := range strings.Lines(info) {
		if name, value, _ := strings.Cut(line, ":"); slices.Contains([]string{"flags", "Features"}, strings.TrimSpace(name)) {
			features = strings.Fields(value)
			break
		}
	}
	if architecture == "amd64" {
		// The features that come before these in the list are in every x86-64 processor.
		_, optional, _ := strings.Cut(levelledFeatures, ",lm,")
		// gVisor hides a feature by answering CPUID itself, which it can only where that instruction faults.
		hides := slices.Contains(features, "cpuid_fault")
		features = slices.DeleteFunc(features, func(feature string) bool {
			later := slices.ContainsFunc(laterInstructions, func(prefix string) bool { return strings.HasPrefix(feature, prefix) })
			return !slices.Contains(strings.Split(optional, ","), feature) && (hides || !later)
		})
	}
	return strings.Join(append([]string{architecture}, features...), " ")
}
