package bench

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const gitStatus = `[ -z "$(git -C repository status --porcelain)" ]`

// makeRepository returns a line that commits so many files, a hundred to a folder. It waits a second before the
// commit, since git would read again any file that is as new as its index.
func makeRepository(files int) string {
	return fmt.Sprintf(`python3 -c '
import os
for folder in range(%d):
    os.makedirs(f"repository/{folder}")
    for file in range(100):
        with open(f"repository/{folder}/{file}", "w") as out:
            out.write("text")' && sleep 1 && git -C repository init -q && git -C repository add . &&
git -C repository -c user.name=bench -c user.email= commit -qm files`, files/100)
}

// workloads run in the home directory. The time of prepare, which comes before each round, is left out.
var workloads = []struct {
	name, prepare, line string
	limit               float64
}{
	{name: "CPU loop", line: "./loop", limit: 1.1},
	{name: "python3, 10 starts", line: "for i in {1..10}; do python3 -c pass; done", limit: 2},
	{name: "node, 5 starts", line: "for i in {1..5}; do node -e 0; done", limit: 2},
	{
		name: "pip install", prepare: "rm -rf installed", limit: 2,
		line: "pip install -q --no-index --no-cache-dir --target installed /usr/share/python-wheels/*.whl",
	},
	{name: "gcc, 20 files", line: "for i in {1..20}; do gcc -O2 -c loop.c; done", limit: 3},
	{name: "untar 5000 files", prepare: "rm -rf unpacked && mkdir unpacked", line: "tar -xf files.tar -C unpacked", limit: 5},
	{name: "git status, 5000 files", line: gitStatus, limit: noTarget},
}

const makeLoop = `echo '#include <stdio.h>
#include <stdlib.h>
int main(void) {
    volatile unsigned x = 1;
    for (long i = 0; i < 300000000; i++) x = x * 1664525 + 1013904223;
    return EXIT_SUCCESS;
}' > loop.c && gcc -O2 -o loop loop.c`

// work compares real programs in a sandbox with the same in a chroot.
func work(r *run) {
	id := r.create(alwaysAwake)
	native, leave := r.chroot()
	defer leave()
	inSandbox := func(line string) string { return r.exec(id, line) }
	for _, shell := range []func(string) string{inSandbox, native} {
		shell(makeLoop + " && " + makeRepository(5000) + " && tar -cf files.tar --exclude .git repository && sync")
	}
	for _, load := range workloads {
		var ours, theirs samples
		step := func(shell func(string) string, into *samples) func() {
			return func() {
				shell(load.prepare + "\nsync -f .")
				*into = append(*into, r.timeInside(load.line, shell))
			}
		}
		// The first round only fills the caches.
		inTurn(0, step(inSandbox, new(samples)), step(native, new(samples)))
		for round := range r.rounds(5) {
			inTurn(round, step(inSandbox, &ours), step(native, &theirs))
		}
		r.compare(load.name+" / native", r.series(load.name, ours), r.series(load.name+", native", theirs), quotient(50), load.limit, "x")
	}
}

// timeInside returns how long a line took by the clock of the shell that ran it, which leaves out starting that.
func (r *run) timeInside(line string, shell func(line string) (stdout string)) time.Duration {
	output := shell("set -e; start=${EPOCHREALTIME/./}\n" + line + "\necho $((${EPOCHREALTIME/./} - start))")
	microseconds, err := strconv.Atoi(strings.TrimSpace(output))
	r.ok(err)
	return time.Duration(microseconds) * time.Microsecond
}

// chroot returns a shell that runs on the host's kernel, in a sandbox's template and on its kind of disk.
func (r *run) chroot() (shell func(line string) (stdout string), leave func()) {
	guest := r.newStockGuest()
	var root string
	var mounts []string
	if r.ctx.Err() == nil {
		var err error
		guest.mounts[0], err = r.stock.disks.MountRoot(r.ctx, guest.name, r.stock.layers(), r.stock.data.Run(guest.name))
		if r.ok(err) {
			root = guest.mounts[0].Path()
		}
	}
	mount := func(source, target, kind string, flags uintptr, options string) {
		if r.ok(unix.Mount(source, target, kind, flags, options)) {
			mounts = append(mounts, target)
		}
	}
	for _, device := range []string{"/dev/null", "/dev/urandom"} {
		path := filepath.Join(root, device)
		if r.ctx.Err() == nil && r.ok(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o600))) {
			mount(device, path, "", unix.MS_BIND, "")
		}
	}
	// Node finds its libraries through /proc/self/exe.
	if proc := filepath.Join(root, "proc"); r.ctx.Err() == nil && r.ok(os.MkdirAll(proc, 0o755)) {
		mount("proc", proc, "proc", unix.MS_RDONLY, "")
	}
	leave = func() {
		for _, path := range mounts {
			r.ok(unix.Unmount(path, 0))
		}
	}
	return func(line string) string { return r.runIn(root, line) }, leave
}

func (r *run) runIn(root, line string) string {
	if r.ctx.Err() != nil {
		return ""
	}
	const user, home = 1000, "/home/user"
	cmd := exec.CommandContext(r.ctx, "/bin/bash", "-c", line)
	cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "PATH=/usr/local/bin:/usr/bin:/bin"}
	for name, value := range r.stock.like.Image.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	// In a PID namespace of its own, all that it started ends with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Cloneflags: unix.CLONE_NEWPID, Credential: &syscall.Credential{Uid: user, Gid: user}}
	output, err := cmd.Output()
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		err = fmt.Errorf("a command of the chroot ended with %w: %.300s", err, exit.Stderr)
	}
	r.ok(err)
	return string(output)
}
