package volumes

import (
	"fmt"
	"testing"

	"torpor/test/harness"
)

// holder keeps a folder as its working directory, and files in it open, mapped and deleted. Each
// request gets a count, which shows that its memory has lasted, and what the open file reads.
const holder = `
import mmap, os, socket
os.chdir("%s/work/deep")
opened, mapped = open("opened"), open("mapped")
view = mmap.mmap(mapped.fileno(), 0, prot=mmap.PROT_READ)
link = os.open("link", os.O_PATH | os.O_NOFOLLOW)
if not os.statvfs(".").f_flag & os.ST_RDONLY:
    unlinked = open("unlinked", "w")
    os.mkfifo("pipe")
    pipe = os.open("pipe", os.O_RDWR)
    os.unlink("unlinked")
    os.unlink("pipe")
server = socket.create_server(("127.0.0.1", 9000))
for count in range(1, 100):
    client, _ = server.accept()
    client.sendall(b"%%d %%s" %% (count, os.pread(opened.fileno(), 100, 0)))
    client.close()
`

const askHolder = "until cat < /dev/tcp/127.0.0.1/9000; do sleep 0.1; done 2>/dev/null"

func makeFiles(t *testing.T, s *harness.Server, id, root string) {
	t.Helper()
	s.Exec(t, id, "mkdir -p "+root+"/work/deep && cd $_ && echo kept > opened && echo x > mapped && ln -s opened link")
}

func startHolder(t *testing.T, s *harness.Server, id, root string) {
	t.Helper()
	s.Exec(t, id, fmt.Sprintf("nohup python3 -c '"+holder+"' > out 2>&1 &", root))
	prints(t, s, id, askHolder, "1 kept")
}

func TestFilesDeletedWhileTheirHolderSleeps(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	name := newVolume(t, s)
	deleter := s.Create(t, "--volume", name+":/data")
	makeFiles(t, s, deleter, "/data")
	holders := []string{s.Create(t, "--volume", name+":/data"), s.Create(t, "--volume", name+":/data:ro")}
	for _, id := range holders {
		startHolder(t, s, id, "/data")
		s.CLI(t, "hibernate", id)
	}
	s.Exec(t, deleter, "rm -r /data/work/deep && echo file > /data/work/deep")
	for _, id := range holders {
		prints(t, s, id, askHolder, "2 ")
		prints(t, s, id, "cat /data/work/deep; ls -A /data/work /volumes/*/ | wc -l", "file\n5")
		s.CLI(t, "hibernate", id)
		prints(t, s, id, askHolder, "3 ")
	}
}

func TestFilesDeletedWhileTheirHolderRuns(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	name := newVolume(t, s)
	deleter := s.Create(t, "--volume", name+":/data")
	makeFiles(t, s, deleter, "/data")
	holders := []string{s.Create(t, "--volume", name+":/data"), s.Create(t, "--volume", name+":/data:ro")}
	for _, id := range holders {
		startHolder(t, s, id, "/data")
	}
	s.Exec(t, deleter, "rm -r /data/work")
	for _, id := range holders {
		if id == holders[0] { // one has noticed that they are gone, and one has not
			prints(t, s, id, "test -e /data/work/deep/opened || echo gone", "gone")
		}
		for count := 2; count <= 3; count++ {
			s.CLI(t, "hibernate", id)
			prints(t, s, id, askHolder, fmt.Sprint(count, " kept"))
		}
	}
}

func TestAVolumeFilledWhileAHolderSleeps(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	name := newVolume(t, s, "--size", "32MiB")
	holder, filler := s.Create(t, "--volume", name+":/data"), s.Create(t, "--volume", name+":/data")
	s.Exec(t, holder, "yes | head -c 5000000 > /data/temp; exec 3< /data/temp; rm /data/temp; nohup sleep 1000 > /dev/null 2>&1 &")
	s.CLI(t, "hibernate", holder)
	s.Fails(t, "No space", "exec", filler, "--", "head -c 40M /dev/zero > /data/big")
	prints(t, s, holder, "grep -c y /proc/$(pgrep -x sleep)/fd/3", "2500000")
}

func TestADeletedPipeOnTheSandboxsOwnDisk(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	makeFiles(t, s, id, "/home/user")
	startHolder(t, s, id, "/home/user")
	s.CLI(t, "hibernate", id)
	prints(t, s, id, askHolder, "2 kept")
}

func TestHeldFilesThatWereLinkedOrMovedStayTheSameFiles(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	name := newVolume(t, s)
	holder, mover := s.Create(t, "--volume", name+":/data"), s.Create(t, "--volume", name+":/data")
	pid := s.Exec(t, holder, `mkdir /data/old; cd /data/old; exec 3>/scratch/part 4>/data/part 5>log
		for dir in /scratch /data; do ln $dir/part $dir/final; rm $dir/part; done; nohup sleep infinity >/dev/null 2>&1 & echo $!`)
	s.Exec(t, mover, "mv /data/old /data/new")
	for _, word := range []string{"once", "twice"} {
		s.CLI(t, "hibernate", holder)
		s.Exec(t, holder, fmt.Sprintf("cd /proc/%s; echo %s | tee fd/3 fd/4 fd/5 cwd/made", pid, word))
		prints(t, s, holder, "cat /scratch/final /data/final /data/new/log /data/new/made | grep -c "+word, "4")
	}
}

func TestScratch(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	makeFiles(t, s, id, "/scratch")
	startHolder(t, s, id, "/scratch")
	s.CLI(t, "hibernate", id)
	prints(t, s, id, askHolder, "2 kept")

	snapshot, fork := s.CLI(t, "snapshot", "create", id), s.CLI(t, "fork", id)
	prints(t, s, id, askHolder, "3 kept")
	s.CLI(t, "hibernate", id, "--files-only")
	prints(t, s, id, "cat /scratch/work/deep/opened", "kept")

	s.CLI(t, "rollback", id, snapshot)
	for _, copied := range []string{fork, s.Create(t, "--snapshot", snapshot), id} {
		prints(t, s, copied, askHolder, "3 ")
		prints(t, s, copied, "ls -A /scratch; mkdir /scratch/work && echo new | tee /scratch/work/file", "new")
	}
	s.CLI(t, "hibernate", fork)
	prints(t, s, fork, askHolder, "4 ")
	prints(t, s, fork, "cat /scratch/work/file", "new")
	s.CLI(t, "rm", fork)
}

func TestABootMountsAVolumeWhosePathWasTaken(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	name := newVolume(t, s)
	s.Fails(t, "cannot mount a volume at /etc/passwd", "create", "--volume", name+":/etc/passwd")
	id := s.Create(t, "--volume", name+":/srv/project/data")
	s.Exec(t, id, "echo shared >/srv/project/data/file; sudo sh -c 'mv /srv/project /srv/old; echo mine >/srv/project'")
	s.CLI(t, "reboot", id)
	prints(t, s, id, "cat /srv/project/data/file /srv/project.moved-*", "shared\nmine")
}
