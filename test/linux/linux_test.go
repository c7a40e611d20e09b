// Package linux runs the same programs on the host and in a sandbox, and wants the same output.
package linux

import (
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"torpor/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const guestScripts = "/home/user/testdata/"

func newSandbox(t *testing.T) (*harness.Server, string) {
	t.Helper()
	s := harness.Shared(t)
	id := s.Create(t)
	s.CLI(t, "cp", "testdata", id+":"+strings.TrimSuffix(guestScripts, "/"))
	return s, id
}

// mountLine is a shell line, since the template has no mount program.
func mountLine(kind, point, options string) string {
	return fmt.Sprintf(`sudo python3 -c 'import ctypes; assert not ctypes.CDLL(None).mount(b"none", b"%s", b"%s", 0, b"%s")'`, point, kind, options)
}

const layers = "lowerdir=/layers/lower,upperdir=/layers/upper,workdir=/layers/work"

func onHost(t *testing.T, script string, args ...string) []string {
	t.Helper()
	result := harness.Run(exec.Command("python3", append([]string{"-B", "testdata/" + script}, args...)...))
	if result.Code != 0 || result.Stdout == "" {
		t.Fatalf("on the host: %v", result)
	}
	return strings.Split(strings.TrimSpace(result.Stdout), "\n")
}

// differences describes the lines in which a guest's output is not the host's.
func differences(host []string, output string) (found []string) {
	guest := strings.Split(output, "\n")
	if len(guest) != len(host) {
		return []string{"the outputs differ in length:\n" + output}
	}
	for i := range host {
		if host[i] != guest[i] {
			found = append(found, "host:  "+host[i]+"\nguest: "+guest[i])
		}
	}
	return found
}

func report(t *testing.T, found []string) {
	t.Helper()
	if len(found) > 0 {
		t.Errorf("%d differences, such as:\n%s", len(found), strings.Join(found[:min(len(found), 20)], "\n\n"))
	}
}

func TestTheLineDiscipline(t *testing.T) {
	t.Parallel()
	s, id := newSandbox(t)
	guest := s.Exec(t, id, "python3 "+guestScripts+"terminal.py")
	// Linux handles what is typed in a worker thread, which a busy host may let the script overtake.
	var found []string
	for range 3 {
		if found = differences(onHost(t, "terminal.py"), guest); found == nil {
			break
		}
	}
	report(t, found)
}

func TestFiles(t *testing.T) {
	t.Parallel()
	s, id := newSandbox(t)
	host := onHost(t, "files.py", t.TempDir())
	s.Exec(t, id, "sudo mkdir -p /on/{disk,tmpfs,overlay} /layers/{lower,upper,work} /scratch/on && "+
		mountLine("tmpfs", "/on/tmpfs", "mode=755")+" && "+mountLine("overlay", "/on/overlay", layers))
	for _, dir := range []string{"/on/disk", "/on/tmpfs", "/on/overlay", "/scratch/on"} {
		t.Run(dir, func(t *testing.T) {
			report(t, differences(host, s.Exec(t, id, "sudo python3 "+guestScripts+"files.py "+dir)))
		})
	}
}

func TestAnOverlayOnTheDiskRemembersDeletions(t *testing.T) {
	t.Parallel()
	s, id := newSandbox(t)
	mount := mountLine("overlay", "/layers/top", layers) + "; cd /layers; "
	const (
		list = "cd /layers; find top -mindepth 1 | sort | xargs; find upper -type c | xargs stat -c '%n %t:%T'"
		want = "top/kept top/replaced\nupper/deleted 0:0"
	)
	s.Exec(t, id, `sudo sh -ec 'mkdir /layers; cd /layers; mkdir -p lower/replaced upper work top; touch lower/kept lower/deleted lower/replaced/old'`)
	s.WantOutput(t, id, mount+"sudo sh -ec 'rm -r top/deleted top/replaced; mkdir top/replaced; chmod 600 upper/deleted'; "+list, want)
	s.CLI(t, "hibernate", id)
	s.WantOutput(t, id, list, want)
	s.CLI(t, "reboot", id)
	s.WantOutput(t, id, mount+list, want)
}

func TestCapabilitiesAndACLsOutlastABuild(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	s.CLI(t, "template", "build", "attributes", "-f", "testdata/attributes.Dockerfile", "testdata")
	s.WantOutput(t, s.Create(t, "--template", "attributes"), "getcap /reader; /reader /secret; cat /shared", "/reader cap_dac_read_search=ep\nsecret\nshared")
}

func TestNodeSeesTheEndOfTypedInput(t *testing.T) {
	t.Parallel()
	s, id := newSandbox(t)
	s.WantOutput(t, id, `python3 -c 'import os, subprocess; master, replica = os.openpty(); os.write(master, b"line\n\x04")
subprocess.run(["node", "-e", "process.stdin.on(\"end\", () => console.log(\"ended\")).resume()"], stdin=replica, timeout=60)'`, "ended")
}

func TestWatchpointsAreRefused(t *testing.T) {
	t.Parallel()
	s, id := newSandbox(t)
	want := map[string]string{"amd64": "ENOSPC", "arm64": "EIO"}[runtime.GOARCH]
	s.WantOutput(t, id, `python3 -c 'import ctypes, errno, os, signal
ptrace, TRACEME, POKEUSER, DR0 = ctypes.CDLL(None, use_errno=True).ptrace, 0, 6, ctypes.c_long(848)
if not (pid := os.fork()): ptrace(TRACEME, 0, 0, 0); signal.raise_signal(signal.SIGSTOP); os._exit(0)
os.wait(); ptrace(POKEUSER, pid, DR0, ctypes.c_long(4096)); print(errno.errorcode.get(ctypes.get_errno())); os.kill(pid, 9)'`, want)
}

func TestReadOnlyMemoryStaysSo(t *testing.T) {
	t.Parallel()
	s, id := newSandbox(t)
	report(t, differences(onHost(t, "protection.py"), s.Exec(t, id, "python3 "+guestScripts+"protection.py")))
}

func TestTheEndOfInputWakesAWaitForItAlone(t *testing.T) {
	t.Parallel()
	s, id := newSandbox(t)
	report(t, differences(onHost(t, "hangups.py"), s.Exec(t, id, "python3 "+guestScripts+"hangups.py")))
}

func TestAnEmptyWriteNeedsNoRoom(t *testing.T) {
	t.Parallel()
	s, id := newSandbox(t)
	report(t, differences(onHost(t, "empty_writes.py"), s.Exec(t, id, "python3 "+guestScripts+"empty_writes.py")))
}
