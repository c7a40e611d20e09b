package doctor

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"torpor/test/isolate"
)

const preflightVariable = "DOCTOR_TEST_PREFLIGHT"

func TestMain(m *testing.M) {
	if data := os.Getenv(preflightVariable); data != "" {
		if err := Preflight(data); err != nil {
			os.Stdout.WriteString(err.Error())
		}
		return
	}
	isolate.Main(m)
}

// healthyHost provides an engine, and returns a data directory that is not yet made.
func healthyHost(t *testing.T) string {
	t.Helper()
	libexec := t.TempDir()
	t.Setenv("TORPOR_LIBEXEC", libexec)
	if err := os.MkdirAll(filepath.Join(libexec, "engine/gvisor-bin"), 0o755); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"engine/runsc", "engine/gvisor-bin/gvisor_sentry", "torpor-guest"} {
		if err := os.WriteFile(filepath.Join(libexec, name), nil, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(t.TempDir(), "not", "made")
}

func mount(t *testing.T, source, dir, kind string, flags uintptr, options string) string {
	t.Helper()
	if err := unix.Mount(source, dir, kind, flags, options); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

func TestAHealthyHostPassesAndIsLeftAlone(t *testing.T) {
	data := healthyHost(t)
	for _, finding := range Examine(data) {
		if finding.Status == Failed {
			t.Errorf("%+v", finding)
		}
	}
	if left, err := os.ReadDir(filepath.Dir(filepath.Dir(data))); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestFaultsNameTheirCure(t *testing.T) {
	cgroupCure := "make cgroups"
	if isolate.Top().V2() {
		cgroupCure = "delegate them"
	}
	for cure, spoil := range map[string]func(*testing.T, *string){
		"make build":         func(t *testing.T, _ *string) { t.Setenv("TORPOR_LIBEXEC", t.TempDir()) },
		"is not a directory": func(_ *testing.T, data *string) { *data = "/etc/passwd/data" },
		"remount it":         func(t *testing.T, data *string) { *data = mount(t, "tmpfs", t.TempDir(), "tmpfs", unix.MS_NOEXEC, "") },
		"that is writable":   func(t *testing.T, data *string) { *data = mount(t, "tmpfs", t.TempDir(), "tmpfs", unix.MS_RDONLY, "") },
		"a volume": func(t *testing.T, data *string) {
			*data = mount(t, "overlay", t.TempDir(), "overlay", 0, "lowerdir="+t.TempDir()+":"+t.TempDir())
		},
		"modprobe loop":   func(t *testing.T, _ *string) { mount(t, "tmpfs", "/dev", "tmpfs", 0, "") },
		"install the e2f": func(t *testing.T, _ *string) { mount(t, "tmpfs", "/sbin", "tmpfs", 0, ""); t.Setenv("PATH", "") },
		cgroupCure:        func(t *testing.T, _ *string) { mount(t, "tmpfs", "/sys/fs/cgroup", "tmpfs", unix.MS_RDONLY, "") },
		"sysctl user.max": func(t *testing.T, _ *string) { mount(t, "tmpfs", "/proc/sys/user", "tmpfs", 0, "") },
	} {
		t.Run(cure, func(t *testing.T) {
			data := healthyHost(t)
			spoil(t, &data)
			if err := Preflight(data); err == nil || !strings.Contains(err.Error(), cure) {
				t.Errorf("Preflight() = %v", err)
			}
		})
	}
}

func TestMissingPrivileges(t *testing.T) {
	for want, wrapper := range map[string][]string{
		"with sudo":           {"unshare", "--map-user=1000"},
		"a user namespace":    {"unshare", "--map-root-user"},
		"lacks CAP_NET_ADMIN": {"setpriv", "--bounding-set=-net_admin", "--inh-caps=-net_admin"},
	} {
		cmd := exec.Command(wrapper[0], append(wrapper[1:], os.Args[0])...)
		data := healthyHost(t)
		cmd.Env = append(os.Environ(), preflightVariable+"="+data)
		output, err := cmd.CombinedOutput()
		if got := string(output); err != nil || !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("under %v: %q, %v; want one line with %q", wrapper, got, err, want)
		}
	}
}

func TestMemoryMaps(t *testing.T) {
	settings := mount(t, "tmpfs", "/proc/sys/vm", "tmpfs", 0, "")
	for count, want := range map[string]Status{"65530": Warning, "4194304": OK} {
		if err := os.WriteFile(filepath.Join(settings, "max_map_count"), []byte(count+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, detail := checkMemoryMaps(""); got != want {
			t.Errorf("%s: %s (%s), want %s", count, got, detail, want)
		}
	}
}

func TestKernelVersions(t *testing.T) {
	for release, want := range map[string]Status{"4.19.0-26": Failed, "5.4.0": Failed, "5.10.0": OK, "6.1.0-18-amd64": OK, "odd": Warning} {
		if got, detail := judgeKernel(release); got != want {
			t.Errorf("%s: %s (%s), want %s", release, got, detail, want)
		}
	}
}
