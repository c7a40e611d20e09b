package dataplane_test

import (
	"strconv"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire/processpb"
	"torpor/test/harness"
)

// A shell that was started ahead differs from a new one only in the order of pids, which is how these tests know it.

// warmUp leaves a shell waiting for requests like this one, and returns a pid that is higher than the shell's.
func (b *box) warmUp(like func(string) *processpb.StartRequest) (mark uint32) {
	b.t.Helper()
	harness.Until(b.t, "a shell is started ahead", func() bool {
		b.output(like("true"))
		mark = b.nextPID()
		_, pid := b.output(like("true"))
		return pid < mark
	})
	b.output(like("true"))
	b.nextPID()
	return b.nextPID()
}

func (b *box) nextPID() uint32 {
	b.t.Helper()
	_, pid := b.output(program("/bin/true"))
	return pid
}

func program(name string, args ...string) *processpb.StartRequest {
	return &processpb.StartRequest{Process: &processpb.ProcessConfig{Cmd: name, Args: args}}
}

// output returns a command's two streams and its exit code.
func (b *box) output(request *processpb.StartRequest) (text string, pid uint32) {
	b.t.Helper()
	c := b.startWith(b.ctx, request)
	c.readUntil(func() bool { return c.end != nil })
	return c.stdout.String() + c.stderr.String() + "exit " + strconv.Itoa(int(c.end.GetExitCode())), c.pid
}

// alter runs a line with no bash, which would change the kind of shell that waits.
func (b *box) alter(line string) {
	b.t.Helper()
	text, _ := b.output(program("sudo", "sh", "-ec", line))
	equal(b.t, line, text, "exit 0")
}

func (b *box) wantFromSpare(mark uint32, request *processpb.StartRequest, want string) {
	b.t.Helper()
	text, pid := b.output(request)
	equal(b.t, "output", text, want)
	if pid > mark {
		b.t.Errorf("pid %d was not started ahead of %d", pid, mark)
	}
}

func plainShell(line string) *processpb.StartRequest { return program("/bin/bash", "-c", line) }

func TestASpareShellIsLikeANewOne(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	// The shell reads its own status, since it changes its signal mask and handlers while it starts and awaits a child.
	lines := []string{
		`echo $0 $# $- $_ $SHLVL $LINENO $PPID $BASH_SUBSHELL "$BASH_EXECUTION_STRING"; tr '\0' '|' </proc/$$/cmdline
		shopt -p; set +o; trap; ulimit -a; umask; id; pwd; env; ls /proc/$$/fd; stat -Lc '%F %U' /proc/$$/fd/[012]
		mapfile status </proc/$$/status; printf %s "${status[@]}" | grep '^Sig[BIC]\|^Cap\|^Groups'
		cut -d/ -f1,2 /proc/$$/cgroup; [ $(ps -o sid= $$) = $$ ]`,
		"echo first\nnothing-of-this-name\nif", "cat /proc/self/cmdline", "", "--version", "echo " + strings.Repeat("x", 16<<10-5),
	}
	for _, kind := range []func(string) *processpb.StartRequest{shell, plainShell} {
		for _, line := range lines {
			mark := b.warmUp(kind)
			// Only a shell by the usual name is started ahead. This one has the same arguments.
			fresh, _ := b.output(program("env", append([]string{"/bin/bash"}, kind(line).GetProcess().GetArgs()...)...))
			b.wantFromSpare(mark, kind(line), fresh)
		}
	}
	b.warmUp(shell)
	long, _ := b.output(shell("echo " + strings.Repeat("x", 16<<10) + " | wc -c"))
	equal(t, "output of a line too long for it", long, "16385\nexit 0")
}

func TestASpareShellSeesEveryChange(t *testing.T) {
	t.Parallel()
	parent := newBox(t)
	// Each change is made while a shell waits, and undone afterwards.
	for _, test := range []struct{ name, change, line, want, undo string }{
		{"profile", "echo 'echo hello' > /etc/profile.d/x.sh", "true", "hello\n", "rm /etc/profile.d/x.sh"},
		{"PATH", "ln -s /bin/echo /usr/local/bin/id", "id shadowed", "shadowed\n", "rm /usr/local/bin/id"},
		{"groups", "groupadd late; usermod -aG late user", "id -Gn | grep -o late", "late\n", "groupdel late"},
		{"home", "sed -i s,:/home/user:,:/tmp:, /etc/passwd", "echo ~ $PWD", "/tmp /tmp\n", "sed -i s,:/tmp:,:/home/user:, /etc/passwd"},
		{"directory", "mv /home/user /home/old; mkdir /home/user; touch /home/user/new", "ls", "new\n", "rm -r /home/user; mv /home/old /home/user"},
		{"bash replaced", "mv /bin/bash /bin/old; cp /bin/echo /bin/bash", "x", "-l -c x\n", "mv /bin/old /bin/bash"},
		{"bash overwritten", "cp /bin/bash /bin/old; cat /bin/echo > /bin/bash", "x", "-l -c x\n", "mv /bin/old /bin/bash"},
		{"bash covered", libc(`mount(b"/bin/echo", b"/bin/bash", 0, 4096, 0)`), "x", "-l -c x\n", libc(`umount(b"/bin/bash")`)},
		{
			"a library", `lib=$(realpath /lib/*/libtinfo.so.6); cp $lib /lib/new; mv /lib/new $lib`,
			`grep libtinfo /proc/$$/maps | grep -c deleted; true`, "0\n", "true",
		},
		{"a preloaded library", "realpath /lib/*/libm.so.6 > /etc/ld.so.preload", `grep -om1 libm.so /proc/$$/maps; true`, "libm.so\n", "rm /etc/ld.so.preload"},
		{"the locale", "mv /usr/lib/locale /usr/lib/old", "x=é; echo ${#x}", "2\n", "mv /usr/lib/old /usr/lib/locale"},
		{"an inherited limit", "prlimit --pid 1 --msgqueue=1234:", "ulimit -q", "1234\n", "true"},
		{"a stop sent to all", "kill -STOP -1", "echo runs", "runs\n", "true"},
		{"a kill sent to all", "kill -KILL -1", "echo runs", "runs\n", "true"},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := open(t, parent.server, parent.id)
			b.warmUp(shell)
			if strings.HasPrefix(test.change, "kill") {
				b.output(program("sh", "-c", test.change))
			} else {
				b.alter(test.change)
			}
			got, _ := b.output(shell(test.line))
			equal(t, "output", got, test.want+"exit 0")
			b.alter(test.undo)
		})
	}

	t.Run("the request's directory, variables and user", func(t *testing.T) {
		b := open(t, parent.server, parent.id)
		b.alter("mkdir -m 700 /mnt/a /mnt/closed; " + libc(`mount(b"none", b"/mnt/a", b"tmpfs", 0, 0)`))
		in := func(dir string) func(string) *processpb.StartRequest {
			return func(line string) *processpb.StartRequest {
				request := shell(line)
				request.Process.Cwd = &dir
				return request
			}
		}
		mark := b.warmUp(in("/mnt/a"))
		b.alter(libc(`umount(b"/mnt/a")`))
		b.wantFromSpare(mark, in("/etc")("pwd"), "/etc\nexit 0")
		b.warmUp(shell)
		wantCode(t, b.refusal(in("/mnt/closed")("true")), connect.CodeInvalidArgument, "permission denied")

		b.warmUp(shell)
		request := shell("echo $PATH")
		request.Process.Envs = map[string]string{"PATH": "/bin:/other"}
		got, _ := b.output(request)
		equal(t, "PATH", got, "/bin:/other\nexit 0")
		b.exec("true")
		b.exec("true")
		equal(t, "user", b.torpor("exec", "--user", "root", "--", "id -un"), "root")
	})
}

// Each of these programs stands in for bash, and does at once what must wait for its command.
func TestASpareShellWaitsBeforeItActs(t *testing.T) {
	t.Parallel()
	parent := newBox(t)
	inTmp := func(line string) *processpb.StartRequest {
		request := plainShell(line)
		request.Process.Cwd = new("/tmp")
		return request
	}
	for _, test := range []struct{ name, body, meanwhile, line, want string }{
		{"its line", `char first = *argv[2]; putchar(first)`, "true", "x", "x"},
		{"a path in its line", `printf("%d", open(argv[2], O_RDONLY))`, "true", "/etc/passwd", "3"},
		{
			"the clock", `time_t now = time(0); struct stat s; printf("%d", !stat(argv[2], &s) && now >= s.st_mtime - 1)`,
			"sleep 3; touch /tmp/late", "/tmp/late", "1",
		},
		{"its directory", `printf("%d", access("late", F_OK))`, "touch /tmp/late", "", "0"},
		{"a write", `printf("%d", open("/tmp/made", O_RDONLY | O_CREAT | O_EXCL, 0600))`, "rm /tmp/made", "", "3"},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := open(t, parent.server, parent.id)
			const headers = "-include stdio.h -include fcntl.h -include unistd.h -include time.h -include sys/stat.h"
			b.alter("echo 'int main(int argc, char **argv) { " + test.body + "; }' | gcc -xc -o /bin/new " + headers + " -; mv /bin/new /bin/bash; rm -f /tmp/late")
			mark := b.warmUp(inTmp)
			b.alter(test.meanwhile)
			b.wantFromSpare(mark, inTmp(test.line), test.want+"exit 0")
		})
	}
}

func (b *box) refusal(request *processpb.StartRequest) error {
	b.t.Helper()
	stream, err := b.process.Start(b.ctx, request)
	must(b.t, err)
	defer stream.Close()
	stream.Receive()
	return stream.Err()
}

func TestASpareShellCannotBeSeen(t *testing.T) {
	t.Parallel()
	const limit = 16
	b := newBox(t, "--processes", strconv.Itoa(limit))
	mark := b.warmUp(shell)
	seen, _ := b.output(program("sh", "-c", `ps -eo comm=; wc -l < /sys/fs/cgroup/cgroup.procs
		for pid in $(seq 2 `+strconv.Itoa(int(mark))+`); do [ -e /proc/$pid -a ! -e /proc/1/task/$pid ] && echo $pid; done; sleep 6`))
	equal(t, "processes", seen, "torpor-guest\nsh\nps\n1\nexit 0")
	b.wantFromSpare(mark, shell(`[ $SECONDS -lt 6 ] && [ $(ps -o etimes= $$) -lt 6 ]`), "exit 0")

	// It takes no place in the table, and gets none when the table is full.
	b.warmUp(shell)
	var sleepers []*command
	for range limit {
		sleepers = append(sleepers, b.startWith(b.ctx, program("sleep", "1000")))
	}
	wantCode(t, b.refusal(shell("true")), connect.CodeResourceExhausted, "limit on processes")
	sleepers[0].signal(processpb.Signal_SIGNAL_SIGKILL)
	sleepers[0].wantExit(-1)
	last, _ := b.output(plainShell("echo fits"))
	equal(t, "output", last, "fits\nexit 0")
}

func TestASpareShellAcrossSleepAndForks(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	mark := b.warmUp(shell)
	b.torpor("hibernate")
	b.wantFromSpare(mark, shell(`echo $(ps -eo comm= | grep -c '#') $E2B_SANDBOX_ID`), "0 "+b.id+"\nexit 0")

	b.warmUp(shell)
	seen := map[string]bool{}
	for _, id := range append(strings.Fields(b.torpor("fork", "-n", "2")), b.id) {
		t.Cleanup(func() { b.server.Try("rm", id) })
		text, _ := open(t, b.server, id).output(shell(`echo $E2B_SANDBOX_ID $RANDOM-$RANDOM-$RANDOM $(grep -o '^[^ ]*.*stack' /proc/$$/maps | cut -d- -f1); true`))
		fields := strings.Fields(text)
		equal(t, "identity", fields[0], id)
		for _, random := range fields[1:3] {
			if seen[random] {
				t.Errorf("two sandboxes share %s", random)
			}
			seen[random] = true
		}
	}
	equal(t, "random values", len(seen), 6)
}
