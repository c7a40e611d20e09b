package gvisor

import (
	"bytes"
	"encoding/json"
	"runtime"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"torpor/internal/sandbox"
)

// Launch is how a guest was booted. A checkpoint restores only under the same flags and spec, so
// each memory image stores its Launch. The CPUs and memory may differ at a restore.
type Launch struct {
	Flags       []string   `json:"flags"`
	Spec        specs.Spec `json:"spec"`
	CPUs        int        `json:"cpus"`
	MemoryBytes int64      `json:"memoryBytes"`
}

// Paths are the host's side of a guest's mounts and network. They may differ at each restore.
type Paths struct {
	Root, Agent, Scratch, Volumes, Network string
}

const guestOpenFiles = 1 << 16

// levelledFeatures is x86-64-v3 with its cryptographic instructions. Guests see no more than
// this, so that memory saved on one server processor restores on another.
const levelledFeatures = "fpu,vme,de,pse,tsc,msr,pae,mce,cx8,apic,sep,mtrr,pge,mca,cmov,pat,pse36,clflush,mmx,fxsr,sse,sse2," +
	"syscall,nx,rdtscp,lm,pni,pclmulqdq,ssse3,fma,cx16,sse4_1,sse4_2,movbe,popcnt,aes,xsave,osxsave,avx,f16c,rdrand," +
	"lahf_lm,abm,fsgsbase,bmi1,avx2,bmi2,rdseed,adx,xsaveopt"

// Root in a guest is root of gVisor's kernel, not of the host's.
var capabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_FSETID",
	"CAP_IPC_LOCK", "CAP_IPC_OWNER", "CAP_KILL", "CAP_MKNOD", "CAP_NET_ADMIN", "CAP_NET_BIND_SERVICE",
	"CAP_NET_RAW", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_ADMIN", "CAP_SYS_CHROOT",
	"CAP_SYS_NICE", "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE",
}

// NewLaunch describes a boot under this build's engine.
func NewLaunch(size sandbox.Resources) Launch {
	spec := specs.Spec{
		Version:  "1.2.0",
		Hostname: sandbox.GuestHostname,
		Process: &specs.Process{
			Args:         []string{sandbox.AgentPath},
			Cwd:          "/",
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
			Rlimits:      []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: guestOpenFiles, Hard: guestOpenFiles}},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"nosuid", "noexec", "ro"}},
			// With no size, a tmpfs holds half of the memory, also after a resize.
			{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{"nosuid", "mode=1777"}},
			{Destination: sandbox.AgentDir, Type: "bind", Options: []string{"bind", "ro"}},
			{Destination: sandbox.ScratchDir, Type: "bind", Options: []string{"bind", "rw"}},
			// A cached file stays open on the host: it would not be uploaded, nor its room freed when another sandbox deletes it.
			{Destination: sandbox.VolumesDir, Type: "bind", Options: []string{"rbind", "rw", "dcache=0"}},
		},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{
			{Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
			{Type: specs.MountNamespace}, {Type: specs.NetworkNamespace},
		}},
	}
	spec.Annotations = map[string]string{skipsHolesAnnotation: "true", packsPagesAnnotation: "true"}
	if runtime.GOARCH == "amd64" {
		spec.Annotations["dev.gvisor.internal.cpufeatures"] = levelledFeatures
	}
	return Launch{
		Flags: []string{
			"--platform=systrap", "--network=sandbox", "--overlay2=none", "--ignore-cgroups", "--host-settings=ignore",
			"--allow-suid", "--allow-connected-on-save", "--in-sandbox-cgroup=v2", "--signal-unkillable-policy=linux",
			// Docker needs raw sockets. The guards lie outside the guest, and check every packet.
			"--net-raw", "--allow-packet-socket-write",
		},
		Spec: spec, CPUs: size.CPUs, MemoryBytes: size.MemoryBytes,
	}
}

const skipsHolesAnnotation = "dev.torpor.skips-holes"

// SkipsHoles reports whether the guest's engine saves a deleted file without its holes.
func (l Launch) SkipsHoles() bool { return l.Spec.Annotations[skipsHolesAnnotation] != "" }

// WithoutSpinning makes the guest's kernel and processes sleep while they wait for each other.
func (l Launch) WithoutSpinning() Launch {
	l.Flags = append(slices.Clip(l.Flags), "--systrap-disable-fast-path")
	return l
}

// Equal compares the stored forms, in which an empty list is the same as none.
func (l Launch) Equal(other Launch) bool {
	first, firstErr := json.Marshal(l)
	second, secondErr := json.Marshal(other)
	return firstErr == nil && secondErr == nil && bytes.Equal(first, second)
}

// At returns the spec with the host's paths filled in.
func (l Launch) At(paths Paths) specs.Spec {
	spec, linux := l.Spec, *l.Spec.Linux
	spec.Root, spec.Linux = &specs.Root{Path: paths.Root}, &linux
	sources := map[string]string{sandbox.AgentDir: paths.Agent, sandbox.ScratchDir: paths.Scratch, sandbox.VolumesDir: paths.Volumes}
	spec.Mounts, linux.Namespaces = slices.Clone(spec.Mounts), slices.Clone(linux.Namespaces)
	for i, mount := range spec.Mounts {
		if mount.Type == "bind" {
			spec.Mounts[i].Source = sources[mount.Destination]
		}
	}
	for i, namespace := range linux.Namespaces {
		if namespace.Type == specs.NetworkNamespace {
			linux.Namespaces[i].Path = paths.Network
		}
	}
	return spec
}
