package lifecycle

import (
	"testing"

	"torpor/test/harness"
)

// fillDisks uses up the inodes and then the blocks of both disks.
const fillDisks = `python3 -c '
import itertools, os
for top in "/home/user", "/scratch":
    os.mkdir(top + "/many")
    big = os.open(top + "/big", os.O_WRONLY | os.O_CREAT)
    try:
        for n in itertools.count():
            os.mknod(f"{top}/many/{n}")
    except OSError as error:
        print(error.strerror)
    for size in 1 << 20, 4096:
        try:
            while True:
                os.write(big, bytes(size))
        except OSError:
            os.fsync(big)
'`

func TestASandboxWithFullDisksWakesBootsForksAndRollsBack(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--disk", "64MiB")
	// One of the deleted files is the template's, and so never had room on the sandbox's disk.
	holder := s.Exec(t, id, `echo kept >note; echo held >gone; mkdir dir; exec 3<gone 4</usr/bin/tac 5<dir; md5sum <&4 >sum
		sudo rm -r gone /usr/bin/tac dir; nohup sleep infinity >/dev/null 2>&1 & echo $!`)
	held := "cat note /proc/" + holder + "/fd/3; md5sum </proc/" + holder + "/fd/4 | cmp - sum"
	s.WantOutput(t, id, fillDisks, "No space left on device\nNo space left on device")

	for range 2 {
		s.CLI(t, "hibernate", id)
		s.WantOutput(t, id, held, "kept\nheld")
	}
	snapshot, fork := s.CLI(t, "snapshot", "create", id), s.CLI(t, "fork", id)
	s.WantOutput(t, fork, held, "kept\nheld")
	s.CLI(t, "rm", fork)
	s.CLI(t, "reboot", id)
	s.WantOutput(t, id, "cat note; rm big many/1 && echo new >other && cat other", "kept\nnew")
	s.CLI(t, "rollback", id, snapshot)
	s.WantOutput(t, id, held, "kept\nheld")
}

func TestNothingThatRootDoesToItsTreeStopsAWakeOrABoot(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	// Each step after the unmount may be refused. The sandbox must come back from those that are not.
	const points = `python3 -c 'import ctypes; assert not any(ctypes.CDLL(None).umount2(p, 2) for p in b"/scratch /volumes /.torpor /sys /dev /proc".split())' || exit
		for p in /tmp /scratch /volumes /.torpor /sys /dev /proc; do mv $p $p.old || rm -rf $p; `
	const files = "for p in /etc/hosts /etc/hostname /etc/resolv.conf /etc/profile.d/00-torpor-path.sh; do rm $p; "
	for name, harm := range map[string]string{
		"mount points are gone":  points + "done; " + files + "done",
		"mount points are files": points + "echo >$p; done; " + files + "mkdir $p; done; sed -i 1i$(printf %099999d) /etc/passwd",
		"mount points are loops": points + "ln -s $p $p; done; " + files + "ln -s $p $p; done",
		"links lead astray":      points + "ln -s /nowhere/at/all $p; done; " + files + "ln -s /dev/zero $p; done",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			id := s.Create(t, "--memory", "256MiB")
			s.Exec(t, id, "echo kept >note")
			s.CLI(t, "exec", "--user", "root", id, "--", harm+"; nohup sleep infinity </etc/group 3</scratch >/log 2>&1 &")
			s.CLI(t, "hibernate", id)
			s.CLI(t, "resume", id)
			if lost := s.EventsOfType(t, id, "memory-lost"); len(lost) > 0 {
				t.Errorf("the wake lost the memory: %v", lost)
			}
			s.CLI(t, "reboot", id)
			s.WantOutput(t, id, "cat note /dev/null; test -d /proc/self -a -d /sys/kernel && echo new >/scratch/new && cat /scratch/new", "kept\nnew")
		})
	}
}
