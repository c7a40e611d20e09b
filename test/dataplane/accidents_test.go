package dataplane_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/filesystempb"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/sandbox"
)

// asRoot runs a shell line that must succeed.
func (b *box) asRoot(line string) string {
	b.t.Helper()
	return b.torpor("exec", "--user", "root", "--", "sh", "-ec", line)
}

// libc returns a shell line that makes a call, since the base template has no mount command.
func libc(call string) string {
	return "python3 -c 'import ctypes; assert ctypes.CDLL(None)." + call + " == 0'; "
}

func detach(path string) string {
	return libc(fmt.Sprintf("umount2(b%q, %d)", path, syscall.MNT_DETACH))
}

// wantWorking runs a command with no input, and moves a file that is too large for one request.
func (b *box) wantWorking(after string) {
	b.t.Helper()
	content := strings.Repeat(after, mib/len(after))
	b.write("/var/tmp/file", strings.NewReader(content))
	equal(b.t, "size after "+after, b.torpor("exec", "--", "sh", "-c", "cat; wc -c </var/tmp/file"), fmt.Sprint(len(content)))
	equal(b.t, "download after "+after, b.send(b.request(http.MethodGet, filesPath("/var/tmp/file"), nil)).Body == content, true)
	_, err := b.files.ListDir(b.ctx, &filesystempb.ListDirRequest{Path: "/var/tmp"})
	must(b.t, err)
}

func TestCommandsAndFilesNeedNoGuestNetwork(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.serve("0.0.0.0", 8000)
	attached := b.start("cat")
	for _, accident := range []string{
		"ip link set eth0 mtu 68",
		"ip route flush all",
		"ip address delete " + sandbox.GuestAddress + "/30 dev eth0",
		"ip link set eth0 down",
	} {
		b.asRoot(accident)
		b.wantWorking(accident)
	}
	wantStatus(t, b.visit(8000, "/state"), http.StatusOK, "")

	b.asRoot("ip link delete eth0; ip address delete 127.0.0.1/8 dev lo; ip link set lo down")
	b.wantWorking("losing every interface")
	connect := `import socket; print(socket.socket(socket.AF_UNIX).connect_ex("\0` + wire.AgentSocket[1:] + `"))`
	equal(t, "the error of a client inside", b.asRoot("python3 -c '"+connect+"'"), fmt.Sprint(int(syscall.ECONNREFUSED)))

	// A fork saves the source, whose connections must stay open through that.
	b.exec("truncate -s 32M /var/tmp/large")
	download, err := b.Do(b.request(http.MethodGet, filesPath("/var/tmp/large"), nil))
	must(t, err)
	defer download.Body.Close()
	open(t, b.server, b.torpor("fork")).wantWorking("a fork")
	size, err := io.Copy(io.Discard, download.Body)
	must(t, err)
	equal(t, "the size of a download that spans the fork", size, 32*mib)

	attached.input("one\n")
	b.torpor("hibernate")
	b.wantWorking("a hibernation")
	attached.input("two\n")
	attached.closeInput()
	attached.wantExit(0)
	equal(t, "the output of a command that was attached all along", attached.stdout.String(), "one\ntwo\n")
}

func TestCommandsAndFilesNeedNoSystemFiles(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	check := func(b *box, after string) {
		t.Helper()
		b.wantWorking(after)
		terminal := b.startWith(b.ctx, &processpb.StartRequest{
			Process: &processpb.ProcessConfig{Cmd: "/bin/sh", Args: []string{"-c", "stty size; setsid -f sh -c 'echo pid $$ .; exec sleep 1000'; sleep 1000"}},
			Pty:     &processpb.PTY{Size: &processpb.PTY_Size{Cols: 99, Rows: 33}},
		})
		terminal.await(" .")
		contains(t, "the terminal after "+after, terminal.stdout.String(), "33 99")
		terminal.signal(processpb.Signal_SIGNAL_SIGKILL)
		terminal.wantExit(-1)
		child := strings.Fields(terminal.stdout.String())[3]
		b.asRoot("while kill -0 " + child + " 2>&-; do sleep 0.1; done")
	}
	for _, accident := range []string{
		"rm /dev/null /dev/ptmx /dev/urandom",
		"echo junk >/dev/null; mkfifo /dev/ptmx; " + libc(`mount(b"none", b"/dev/pts", b"tmpfs", 0, None)`),
		"echo $$ >/sys/fs/cgroup/cgroup.procs; rmdir /sys/fs/cgroup/commands/*/ /sys/fs/cgroup/commands",
		"chmod 0 /home/user",
		detach("/sys") + detach("/dev") + detach("/proc") + "rm -rf /home/user /tmp",
		"rm /etc/passwd /etc/group /etc/hosts; mkfifo /etc/passwd /etc/hosts; truncate -s 5G /etc/group",
	} {
		b.asRoot(accident)
		check(b, accident)
	}
	check(open(t, b.server, b.torpor("fork")), "a fork")
	b.torpor("hibernate")
	check(b, "a hibernation")
}

func TestVariablesThatNoProcessCanTakeAreRefusedByName(t *testing.T) {
	t.Parallel()
	const longest = 128<<10 - len("BIG=\x00")
	b := newBox(t)
	create := func(path, template, env, value string) {
		t.Helper()
		response := b.server.HTTP(t, http.MethodPost, path, map[string]any{template: "base", env: map[string]string{"BIG": value}})
		if response.Status/100 != 4 || !strings.Contains(response.Body, "BIG") {
			t.Errorf("POST %s: %d %.200s, want a refusal that names the variable", path, response.Status, response.Body)
		}
	}
	withVariable := func(name, value string) *processpb.StartRequest {
		return &processpb.StartRequest{Process: &processpb.ProcessConfig{
			Cmd: "/bin/sh", Args: []string{"-c", "/usr/bin/printenv " + name}, Envs: map[string]string{name: value},
		}}
	}
	for _, value := range []string{strings.Repeat("x", longest+1), "a\x00b"} {
		create("/torpor/v1/sandboxes", "template", "env", value)
		create("/sandboxes", "templateID", "envVars", value)
		stream, err := b.process.Start(b.ctx, withVariable("BIG", value))
		must(t, err)
		stream.Receive()
		contains(t, "the error of a command", fmt.Sprint(stream.Err()), `"BIG"`)
	}
	for name, size := range map[string]int{"BIG": longest, "PATH": longest - 1} {
		c := b.startWith(b.ctx, withVariable(name, strings.Repeat("x", size)))
		c.wantExit(0)
		equal(t, "the size of "+name, c.stdout.Len(), size+1)
	}
}
