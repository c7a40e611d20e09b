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
	if libexec := os.Getenv(preflightVariable); libexec != "" {
		if err := Preflight(Host{Data: libexec, Libexec: libexec}); err != nil {
			os.Stdout.WriteString(err.Error())
		}
		return
	}
	isolate.Main(m)
}

func healthyHost(t *testing.T) Host {
	t.Helper()
	host := Host{Data: filepath.Join(t.TempDir(), "not", "made"), Libexec: t.TempDir()}
	if err := os.MkdirAll(filepath.Join(host.Libexec, "engine/gvisor-bin"), 0o755); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"engine/runsc", "engine/gvisor-bin/gvisor_sentry", "torpor-guest"} {
		if err := os.WriteFile(filepath.Join(host.Libexec, name), nil, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return host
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
	host := healthyHost(t)
	for _, finding := range Examine(host) {
		if finding.Status == Failed {
			t.Errorf("%+v", finding)
		}
	}
	if left, err := os.ReadDir(filepath.Dir(filepath.Dir(host.Data))); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestFaultsNameTheirCure(t *testing.T) {
	for cure, spoil := range map[string]func(*testing.T, *Host){
		"make build":         func(t *testing.T, h *Host) { h.Libexec = t.TempDir() },
		"is not a directory": func(_ *testing.T, h *Host) { h.Data = filepath.Join(h.Libexec, "torpor-guest", "data") },
		"remount it":         func(t *testing.T, h *Host) { h.Data = mount(t, "tmpfs", t.TempDir(), "tmpfs", unix.MS_NOEXEC, "") },
		"that is writable":   func(t *testing.T, h *Host) { h.Data = mount(t, "tmpfs", t.TempDir(), "tmpfs", unix.MS_RDONLY, "") },
		"a volume": func(t *testing.T, h *Host) {
			h.Data = mount(t, "overlay", t.TempDir(), "overlay", 0, "lowerdir="+t.TempDir()+":"+t.TempDir())
		},
		"modprobe loop":   func(t *testing.T, _ *Host) { mount(t, "tmpfs", "/dev", "tmpfs", 0, "") },
		"install the e2f": func(t *testing.T, _ *Host) { mount(t, "tmpfs", "/sbin", "tmpfs", 0, ""); t.Setenv("PATH", "") },
		"make cgroups":    func(t *testing.T, _ *Host) { mount(t, "tmpfs", "/sys/fs/cgroup", "tmpfs", unix.MS_RDONLY, "") },
		"sysctl user.max": func(t *testing.T, _ *Host) { mount(t, "tmpfs", "/proc/sys/user", "tmpfs", 0, "") },
	} {
		t.Run(cure, func(t *testing.T) {
			host := healthyHost(t)
			spoil(t, &host)
			if err := Preflight(host); err == nil || !strings.Contains(err.Error(), cure) {
				t.Errorf("Preflight() = %v", err)
			}
		})
	}
}

func TestMissingPrivileges(t *testing.T) {
	for want, wrapper := range map[string][]string{
		"use sudo":            {"unshare", "--map-user=1000"},
		"a user namespace":    {"unshare", "--map-root-user"},
		"lacks CAP_NET_ADMIN": {"setpriv", "--bounding-set=-net_admin", "--inh-caps=-net_admin"},
	} {
		cmd := exec.Command(wrapper[0], append(wrapper[1:], os.Args[0])...)
		cmd.Env = []string{preflightVariable + "=" + healthyHost(t).Libexec}
		output, err := cmd.CombinedOutput()
		if got := string(output); err != nil || !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("under %v: %q, %v; want one line with %q", wrapper, got, err, want)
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
