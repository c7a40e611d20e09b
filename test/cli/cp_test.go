package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"torpor/test/harness"
)

// script runs bash lines in dir, with torpor on the path and the sandbox in $ID.
func script(t *testing.T, s *harness.Server, id, dir, lines string) string {
	t.Helper()
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", lines)
	cmd.Dir, cmd.Env = dir, append(s.Env(), "ID="+id, "LC_ALL=C")
	result := harness.Run(cmd)
	if result.Code != 0 {
		t.Fatalf("%s\n%v", lines, result)
	}
	return strings.TrimSpace(result.Stdout)
}

func TestCopyKeepsAFolderAsItIs(t *testing.T) {
	s, id := newSandbox(t)
	dir, other := t.TempDir(), s.Create(t)
	script(t, s, id, dir, `
		umask 022
		mkdir -p project/{empty,"a b/日本語"} back
		head -c 3M /dev/urandom > project/data; touch project/.none project/-n $'project/not\xffutf8' $'project/two\nlines'
		echo 'echo hi' > "project/a b/日本語/run.sh"; chmod 750 "project/a b/日本語/run.sh"
		ln -s data project/link; ln -s /nowhere project/dangling
		touch -d 2020-02-02 project/data
		torpor cp project $ID:
		torpor cp $ID:project `+other+`:/tmp/renamed
		torpor cp `+other+`:/tmp/renamed/. back`)
	const describe = `find . -mindepth 1 -printf '%y %m %l %p\n' | sort; find . -type f -printf '%Ts %p\n' -exec sha256sum {} + | sort`
	want(t, "the copy", script(t, s, id, filepath.Join(dir, "back"), describe), script(t, s, id, filepath.Join(dir, "project"), describe))
	want(t, "files of another owner", s.Exec(t, id, "find project ! -user user"), "")
}

func TestCopyFiles(t *testing.T) {
	s, id := newSandbox(t)
	dir := t.TempDir()
	want(t, "output", script(t, s, id, dir, `
		echo one > a; chmod 700 a; : > none; mkdir in
		torpor cp a $ID:new/folder/; torpor cp none $ID:; torpor cp a $ID:/etc/b --user root
		echo two | torpor cp - $ID:piped
		torpor exec $ID -- stat -c '%n %a %U %s' new/folder/a none /etc/b
		torpor cp $ID:piped in; torpor cp $ID:/etc/b renamed; cat in/piped renamed
		torpor cp $ID:piped -; torpor cp $ID:piped /dev/fd/1
		torpor cp $ID:new - | tar -t | sort`),
		"new/folder/a 700 user 4\nnone 644 user 0\n/etc/b 700 root 4\ntwo\none\ntwo\ntwo\n./\n./folder/\n./folder/a")

	local := filepath.Join(dir, "a")
	s.Fails(t, "neither side names a sandbox", "cp", local, dir)
	s.Fails(t, "does not exist on this machine", "cp", local+"x", id+":")
	s.Fails(t, "does not exist", "cp", id+":missing", dir)
	s.Fails(t, "no sandbox", "cp", local, "missing:")
	s.Fails(t, "cannot replace the file", "cp", dir, id+":none")
	s.Fails(t, "name the file", "cp", "-", id+":new")

	outside := t.TempDir()
	must(t, os.Symlink(outside, filepath.Join(dir, "new")))
	s.Fails(t, "is a link", "cp", id+":new", dir)
	entries, _ := os.ReadDir(outside)
	want(t, "entries behind the link", len(entries), 0)
}

func TestCopyShowsProgressInATerminal(t *testing.T) {
	s, id := newSandbox(t)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "data"), make([]byte, 2<<20), 0o644))
	p, _ := startInTerminal(t, s.Command("cp", dir, id+":"))
	want(t, "status", p.status(), 0)
	p.await("Copied 2MiB, ")
	wantIn(t, p.shown(), " of 2MiB (")
	want(t, "elsewhere", s.Try("cp", dir, id+":"), harness.Result{})
}

func TestFailedUploadsSaySoAndLeaveTheOldFile(t *testing.T) {
	s, id := newSandbox(t, "--disk", "64MiB")
	s.Exec(t, id, "echo old > f")
	cmd := s.Command("cp", "-", id+":f")
	input, err := cmd.StdinPipe()
	must(t, err)
	p := start(t, cmd)
	_, err = input.Write(make([]byte, 1<<20))
	must(t, err)
	must(t, p.Process.Signal(syscall.SIGINT))
	want(t, "status", p.status(), 1)
	wantIn(t, p.shown(), "interrupted")

	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "big"), make([]byte, 16<<20), 0o644))
	s.Exec(t, id, "fallocate -l $(( $(df -B1 --output=avail . | tail -1) - 2000000 )) filler")
	s.Fails(t, "not enough disk space", "cp", filepath.Join(dir, "big"), id+":f")
	s.Fails(t, "disk is full", "cp", dir, id+":folder")
	want(t, "file", s.Exec(t, id, "cat f"), "old")
}
