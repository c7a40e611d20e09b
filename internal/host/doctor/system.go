package doctor

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"torpor/internal/base/units"
	"torpor/internal/host/cgroup"
	"torpor/internal/host/gvisor"
	"torpor/internal/sandbox"
)

var neededCapabilities = []struct {
	name string
	bit  uint
}{
	{"SYS_ADMIN", unix.CAP_SYS_ADMIN},
	{"NET_ADMIN", unix.CAP_NET_ADMIN},
	{"NET_RAW", unix.CAP_NET_RAW},
	{"SYS_CHROOT", unix.CAP_SYS_CHROOT},
	{"SYS_PTRACE", unix.CAP_SYS_PTRACE},
	{"MKNOD", unix.CAP_MKNOD},
}

func checkPrivileges(string) (Status, string) {
	if os.Geteuid() != 0 {
		return failf("torpor serve must run as root, since it makes mounts, cgroups and network links: run it with sudo")
	}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return failf("cannot read this process's capabilities: %v", err)
	}
	var missing []string
	for _, capability := range neededCapabilities {
		if sets[0].Effective&(1<<capability.bit) == 0 {
			missing = append(missing, "CAP_"+capability.name)
		}
	}
	if len(missing) > 0 {
		return failf("root lacks %s here: run the server on the host itself, or in a privileged container", strings.Join(missing, ", "))
	}
	if mapping := setting("/proc/self/uid_map"); mapping != "" && mapping != "0 0 4294967295" {
		return failf("root of a user namespace cannot mount disk images: run the server on the host itself, or in a virtual machine")
	}
	return okf("root")
}

// setting reads a file of /proc with its spacing made regular. A missing file is empty.
func setting(path string) string {
	text, _ := os.ReadFile(path)
	return strings.Join(strings.Fields(string(text)), " ")
}

func checkKernel(string) (Status, string) { return judgeKernel(setting("/proc/sys/kernel/osrelease")) }

func judgeKernel(release string) (Status, string) {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return warnf("cannot tell the version of Linux from %q; 5.10 or later is needed", release)
	}
	if slices.Compare([]int{major, minor}, []int{5, 10}) < 0 {
		return failf("Linux %s is too old: upgrade to 5.10 or later", release)
	}
	return okf("Linux %s on %s", release, runtime.GOARCH)
}

func checkEngine(string) (Status, string) {
	libexec, err := gvisor.Libexec()
	if err != nil {
		return failf("%v", err)
	}
	for _, name := range []string{"engine/gvisor-bin/gvisor_sentry", "torpor-guest"} {
		if path := filepath.Join(libexec, name); unix.Access(path, unix.R_OK) != nil {
			return failf("%s is missing: run `make build`, or install the whole tarball", path)
		}
	}
	return okf("gVisor and the guest agent are in %s", libexec)
}

// checkIsolation looks at the settings with which hardened hosts stop gVisor.
func checkIsolation(string) (Status, string) {
	switch {
	case !strings.Contains(setting("/proc/self/status"), "Seccomp:"):
		return failf("gVisor needs seccomp: boot a kernel that has CONFIG_SECCOMP_FILTER")
	case strings.Trim(setting("/proc/sys/user/max_user_namespaces"), "0") == "":
		return failf("gVisor needs user namespaces: run `sysctl user.max_user_namespaces=65536`")
	case setting("/proc/sys/kernel/yama/ptrace_scope") == "3":
		return failf("gVisor needs ptrace to start its processes: set kernel.yama.ptrace_scope below 3 and reboot")
	}
	return okf("seccomp, ptrace and user namespaces are available")
}

func checkCgroups(string) (Status, string) {
	version, err := cgroup.Check()
	if err != nil {
		return failf("%v", err)
	}
	return okf("v%d", version)
}

func checkMemory(string) (Status, string) {
	total, available, err := cgroup.HostMemory()
	if err != nil {
		return warnf("cannot measure it: %v", err)
	}
	if usual := sandbox.DefaultResources.MemoryBytes; total < usual {
		return warnf("%s is less than a sandbox's default of %s: create them with a smaller --memory", roughly(total), units.FormatSize(usual))
	}
	return okf("%s available of %s, and %d CPUs", roughly(available), roughly(total), runtime.NumCPU())
}

// wantedMemoryMaps is what gVisor asks for. Its kernel maps a guest's memory in many pieces, and dies if one is refused.
const wantedMemoryMaps = 4194304

func checkMemoryMaps(string) (Status, string) {
	count, _ := strconv.Atoi(setting("/proc/sys/vm/max_map_count"))
	if count < wantedMemoryMaps {
		return warnf("a sandbox with many mappings may crash at %d: run `sysctl vm.max_map_count=%d`", count, wantedMemoryMaps)
	}
	return okf("%d for each process", count)
}

func checkTemplateTools(string) (Status, string) {
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		return warnf("the first start builds the base template with mmdebstrap: install it, or pass --template-cache")
	}
	return okf("mmdebstrap is installed")
}

func roughly(bytes int64) string { return fmt.Sprintf("%.1fGiB", float64(bytes)/float64(units.GiB)) }
