package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDiff(t *testing.T) {
	s, id := newSandbox(t, "--auto-pause", "never")
	wantDiff := func(lines string, args ...string) {
		t.Helper()
		want(t, "diff "+strings.Join(args, " "), s.CLI(t, append([]string{"diff", id}, args...)...), strings.ReplaceAll(lines, " | ", "\n"))
	}
	asRoot := func(line string) { s.CLI(t, "exec", id, "-u", "root", "--", "set -e; "+line) }
	wantDiff("")

	asRoot(`mkdir -p /work/{same,old/deep,remade,moved}; cd /work; touch same/a old/deep/b remade/{c,d} moved/e $'two\nlines'
		echo one > edited; echo one > rewritten; touch mode typed; ln -s /etc link; truncate -s 1T sparse
		rm /etc/debian_version; echo '10.0.0.1 db' >> /etc/hosts; touch /etc/passwd /scratch/ignored`)
	wantDiff("R  /etc/debian_version | C  /etc/hosts", "--path", "/etc/")
	wantDiff(`A  /work/link`, "--path", "/work/link")
	wantDiff(`A  /work/old/ | A  /work/old/deep/ | A  /work/old/deep/b`, "--path", "/work/old")
	wantIn(t, s.CLI(t, "diff", id), `A  /work/two\nlines`)
	snapshot := s.CLI(t, "snapshot", "create", id, "--files-only")
	wantDiff("", snapshot)

	// The edit keeps the size and the time of modification. The rewrite keeps the content.
	asRoot(`cd /work; cp -p edited /dev/shm; echo two > edited; touch -r /dev/shm/edited edited; rm rewritten; echo one > rewritten
		chmod +x mode; rm typed; mkdir typed; ln -sfn /var link; touch sparse; rm -r old remade; mkdir remade; touch remade/c; mv moved renamed
		mv /etc/skel /etc/skel2; mv /etc/skel2 /etc/skel; rm -r /etc/ld.so.conf.d; mkdir /etc/ld.so.conf.d`)
	s.CLI(t, "hibernate", id)
	const changes = "C  /work/edited | C  /work/link | C  /work/mode | R  /work/moved/ | R  /work/moved/e | R  /work/old/ | R  /work/old/deep/ | " +
		"R  /work/old/deep/b | R  /work/remade/d | A  /work/renamed/ | A  /work/renamed/e | C  /work/typed/"
	wantDiff(changes, snapshot, "--path", "/work")
	wantDiff("", snapshot, "--path", "/etc/skel")
	wantIn(t, s.CLI(t, "diff", id, snapshot), "R  /etc/ld.so.conf.d/libc.conf")
	wantIn(t, s.CLI(t, "diff", id, "--path", "/work/edited", "--json"), `"change": "added"`, `"type": "file"`, `"size": 4`)
	s.WantState(t, id, "hibernated")

	// A folder of the template that is renamed takes along files that were never written.
	asRoot(`mv /etc/skel /srv/skel; mkdir -p /deep$(printf '/d%.0s' {1..300})`)
	wantIn(t, s.CLI(t, "diff", id, "--path", "/srv"), "A  /srv/skel/.bashrc")
	wantIn(t, s.CLI(t, "diff", id, "--path", "/etc"), "R  /etc/skel/.bashrc")
	s.Fails(t, "the list is incomplete", "diff", id)
	s.Fails(t, "no snapshot", "diff", id, "missing")
	s.Fails(t, "not an absolute path", "diff", id, "--path", "work")
	s.CLI(t, "snapshot", "rm", snapshot)
}

func TestRemoveByLabel(t *testing.T) {
	s, kept := newSandbox(t, "--label", "rm-run=1", "--label", "rm-role=judge")
	doomed := s.Create(t, "--label", "rm-run=1", "--label", "rm-role=worker")
	s.CLI(t, "hibernate", doomed)
	s.Fails(t, "not both", "rm", kept, "--label", "rm-run=1")
	s.Fails(t, "is empty", "rm", "--label", "")
	s.Fails(t, "KEY=VALUE", "rm", "--label", "rm-run")
	for _, deleted := range []string{doomed, ""} {
		want(t, "deleted", s.CLI(t, "rm", "--label", "rm-run=1", "--label", "rm-role=worker"), deleted)
	}
	want(t, "left", s.CLI(t, "ls", "-q", "--label", "rm-run=1"), kept)
}

func TestCopyingTheRootLeavesOutTheKernelsFiles(t *testing.T) {
	s, id := newSandbox(t, "--template", "slim")
	// A folder with only bash and tar covers /usr, which would take long to copy.
	s.CLI(t, "exec", id, "-u", "root", "--", `mkdir -p /srv/proc && echo kept > /srv/proc/note &&
		cp --parents -L /bin/{bash,tar} $(ldd /bin/{bash,tar} | grep -o '/lib[^ ]*' | sort -u) /mnt &&
		python3 -c 'import ctypes; MS_BIND = 4096; exit(ctypes.CDLL(None).mount(b"/mnt", b"/usr", None, MS_BIND, None))'`)
	dir := t.TempDir()
	want(t, "beneath them", script(t, s, id, dir, `torpor cp $ID:/ - | tar -t | grep -E '^\./(proc|sys|dev|\.torpor|volumes|srv)/' | sort`),
		"./dev/\n./proc/\n./srv/\n./srv/proc/\n./srv/proc/note\n./sys/")
	s.CLI(t, "cp", id+":/srv", dir)
	_, err := os.Stat(filepath.Join(dir, "srv/proc/note"))
	must(t, err)
}
