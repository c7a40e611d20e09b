package cli

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"torpor/test/harness"
)

// openSSH returns the system's ssh, with what `torpor ssh-config` prints as its only configuration.
func openSSH(t *testing.T, s *harness.Server, args ...string) *exec.Cmd {
	config := filepath.Join(t.TempDir(), "config")
	must(t, os.WriteFile(config, []byte(s.CLI(t, "ssh-config")+"\n"), 0o600))
	cmd := exec.Command("ssh", append([]string{"-F", config}, args...)...)
	cmd.Env = s.Command().Env
	return cmd
}

func wantWakes(t *testing.T, s *harness.Server, id string, wakes int) {
	t.Helper()
	want(t, "wakes", len(s.EventsOfType(t, id, "wake")), wakes)
}

func TestPeoplesOwnToolsReachAHibernatedSandbox(t *testing.T) {
	s, id := newSandbox(t, "--name", "Own.Tools", "--auto-pause", "never")
	want(t, "sshd", s.Exec(t, id, "ls /usr/sbin/sshd /usr/lib/openssh/sftp-server 2>/dev/null; true"), "")
	want(t, "output", script(t, s, id, t.TempDir(), `
		torpor ssh-config > config
		box=Own.Tools.torpor
		asleep() { torpor hibernate $ID > /dev/null; "$@"; }
		mkdir -p tree/"a b"; head -c 5M /dev/urandom > tree/data; echo 'echo hi' > "tree/a b/run.sh"; chmod 750 "tree/a b/run.sh"

		asleep ssh -n -F config $box 'echo $USER $PWD $SHELL; echo oops >&2; exit 7' 2> errors || echo "status $? $(cat errors)"
		ssh -n -F config root@$ID.torpor 'echo $USER $PWD'

		asleep scp -F config -rp tree $box:copied
		asleep scp -F config -r $box:copied back
		diff -r tree back; torpor exec $ID -- stat -c '%U %a' "copied/a b/run.sh"
		scp -F config tree/data $box:/etc/ 2>&1 | grep -o 'Permission denied' || true

		printf '%s\n' 'mkdir up' 'put tree/data up/one' 'rename up/one up/two' 'ln -s two up/link' 'get up/link fetched' > batch
		asleep sftp -q -F config -b batch $box > /dev/null
		cmp tree/data fetched; torpor exec $ID -- 'echo up/*'

		asleep rsync -a -e 'ssh -F config' tree/ $box:synced/
		rm tree/data; asleep rsync -a --delete -e 'torpor ssh' tree/ $ID:synced/
		torpor exec $ID -- 'find synced -type f'

		export GIT_SSH_COMMAND="ssh -F $PWD/config"
		torpor exec $ID -- git init -q --bare -b main repo.git
		git init -q -b main tree; git -C tree add .; git -C tree -c user.name=A -c user.email=a@example.com commit -qm 'First commit'
		asleep git -C tree push -q $box:repo.git main
		asleep git clone -q $box:repo.git cloned; git -C cloned log --format=%s`),
		"user /home/user /bin/bash\nstatus 7 oops\nroot /root\nuser 750\nPermission denied\nup/link up/two\nsynced/a b/run.sh\nFirst commit")
	wantWakes(t, s, id, 8)
	awaitNoCommands(t, s, id)
}

func TestAnIdleSSHSessionLetsItsSandboxSleepAndGoesOn(t *testing.T) {
	for name, connect := range map[string]func(*testing.T, *harness.Server, string) *exec.Cmd{
		"OpenSSH": func(t *testing.T, s *harness.Server, id string) *exec.Cmd {
			// With the default count, ssh would leave if a busy host kept it waiting for three seconds.
			return openSSH(t, s, "-o", "ServerAliveInterval=1", "-o", "ServerAliveCountMax=60", id+".torpor")
		},
		"torpor": func(_ *testing.T, s *harness.Server, id string) *exec.Cmd { return s.Command("ssh", id) },
	} {
		t.Run(name, func(t *testing.T) {
			s, id := newSandbox(t, "--auto-pause", "1s", "--hibernate-after", "3s")
			shell, _ := startInTerminal(t, connect(t, s, id))
			shell.press("kept=$((6*7)); echo size $(stty size)\n")
			shell.await("size 31 101")
			s.WaitState(t, id, "hibernated")
			must(t, pty.Setsize(shell.terminal, &pty.Winsize{Rows: 40, Cols: 120}))
			shell.press("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; echo still $kept; nohup sleep 600 & sleep 601\n")
			shell.await("still 42")
			harness.Until(t, "both run", func() bool { return s.Exec(t, id, "pgrep -cx sleep; true") == "2" })

			// A client that leaves wakes nothing, and its shell is hung up at the next wake.
			s.CLI(t, "hibernate", id)
			must(t, shell.Process.Kill())
			shell.status()
			time.Sleep(time.Second)
			s.WantState(t, id, "hibernated")
			awaitNoCommands(t, s, id)
			harness.Until(t, "only nohup's is left", func() bool { return strings.HasSuffix(s.Exec(t, id, "pgrep -ax sleep | xargs"), " sleep 600") })
		})
	}
}

func TestSSHLosesNoByteToASlowReaderOrAHibernation(t *testing.T) {
	s, id := newSandbox(t, "--auto-pause", "never")
	sum := s.Exec(t, id, "head -c 20M /dev/urandom | tee data | sha256sum")
	cmd := s.Command("ssh", id, "--", "cat", "data")
	output, err := cmd.StdoutPipe()
	must(t, err)
	reader, hash := start(t, cmd), sha256.New()
	_, err = io.CopyN(hash, output, 1<<20)
	must(t, err)
	time.Sleep(12 * time.Second) // This is longer than a command of exec's waits for its reader.
	s.CLI(t, "hibernate", id)
	s.CLI(t, "resume", id)
	_, err = io.Copy(hash, output)
	must(t, err)
	want(t, "status", reader.status(), 0)
	want(t, "checksum", fmt.Sprintf("%x  -", hash.Sum(nil)), sum)
}

func TestSSHSaysWhyItFails(t *testing.T) {
	s, id := newSandbox(t)
	s.Fails(t, `no sandbox "missing"`, "ssh", "missing", "--", "true")
	s.Fails(t, `no sandbox "missing"`, "ssh-config", "missing")
	s.Fails(t, "SANDBOX is empty", "ssh", "root@")
	wantIn(t, harness.Run(openSSH(t, s, "missing.torpor", "true")).Stderr, `no sandbox "missing"`)
	result := s.Try("ssh", "nobody-here@"+id, "true")
	want(t, "status", result.Code, 255)
	wantIn(t, result.Stderr, `no user "nobody-here"`)
	want(t, "flags after the command", s.CLI(t, "ssh", id, "-l", "root", "ls", "-d", "$HOME"), "/root")
	wantIn(t, harness.Run(openSSH(t, s, "-oExitOnForwardFailure=yes", "-R", "9000:localhost:9000", id+".torpor", "true")).Stderr, "forwarding failed")

	key := s.List(t, "key", "create", "--name", "ssh")[0]
	session := start(t, s.As(key.String("secret")).Command("ssh", id, "echo begun; sleep 600"))
	session.await("begun")
	s.CLI(t, "key", "revoke", key.String("id"))
	want(t, "status after a revocation", session.status(), 125)

	session = start(t, s.Command("ssh", id, "echo begun; sleep 600"))
	session.await("begun")
	s.CLI(t, "reboot", id)
	want(t, "status after a reboot", session.status(), 255)
	wantIn(t, session.shown(), "lost its processes")

	for _, ports := range []string{"http", "70000", "80:0", "1:2:3:4", ":"} {
		s.Fails(t, "names no ports", "port-forward", id, ports)
	}
	s.Fails(t, "is in use", "port-forward", id, s.URL[strings.LastIndex(s.URL, ":")+1:])
	forward, address := forwardPort(t, s, id, "0:9")
	conn, err := net.Dial("tcp", address)
	must(t, err)
	defer conn.Close()
	forward.await("cannot connect to localhost:9")
}

// forwardPort returns the address at which `torpor port-forward` listens.
func forwardPort(t *testing.T, s *harness.Server, id, ports string) (*process, string) {
	forward := start(t, s.Command("port-forward", id, ports))
	forward.await("->")
	return forward, strings.Fields(forward.shown())[0]
}

// counter answers each line with how many it has had, and the end of its input with "bye".
const counter = `
import socketserver, threading
class Count(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        for n, _ in enumerate(self.rfile, 1):
            self.wfile.write(b"%d\n" % n)
        self.wfile.write(b"bye\n")
threading.Thread(target=socketserver.ThreadingUnixStreamServer("/tmp/count", Count).serve_forever, args=(None,)).start()
socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Count).serve_forever(None)
`

func TestForwardedConnectionsGoOnAfterAHibernation(t *testing.T) {
	s, id := newSandbox(t, "--auto-pause", "1s", "--hibernate-after", "2s")
	s.CLI(t, "exec", id, "-d", "--", "python3", "-c", counter)
	const established = "ss -Htn state established '( dport = :7000 )' | wc -l"
	s.Exec(t, id, "until ss -Hltn | grep -q :7000; do sleep 0.1; done")
	dir := t.TempDir()
	tcp, unix := filepath.Join(dir, "tcp"), filepath.Join(dir, "unix")
	start(t, openSSH(t, s, "-N", "-L", tcp+":localhost:7000", "-L", unix+":/tmp/count", id+".torpor"))
	_, address := forwardPort(t, s, id, "0:7000")

	type client struct {
		net.Conn
		lines *bufio.Reader
	}
	var clients []client
	for _, to := range [][2]string{{"tcp", address}, {"unix", tcp}, {"unix", unix}} {
		harness.Eventually(t, func() error {
			conn, err := net.Dial(to[0], to[1])
			if err == nil {
				t.Cleanup(func() { conn.Close() })
				must(t, conn.SetDeadline(time.Now().Add(2*harness.Patience)))
				clients = append(clients, client{conn, bufio.NewReader(conn)})
			}
			return err
		})
	}
	for round := 1; round <= 2; round++ {
		for _, c := range clients {
			fmt.Fprintln(c, "next")
			line, err := c.lines.ReadString('\n')
			must(t, err)
			want(t, "answer", line, fmt.Sprintln(round))
		}
		s.WaitState(t, id, "hibernated")
	}

	// A fork has the server, but not the source's clients.
	fork := s.CLI(t, "fork", id)
	defer s.CLI(t, "rm", fork)
	harness.Until(t, "the fork has no connection", func() bool { return s.Exec(t, fork, established) == "0" })
	s.WantOutput(t, id, established, "2")
	for _, c := range clients {
		must(t, c.Conn.(interface{ CloseWrite() error }).CloseWrite())
		rest, err := io.ReadAll(c.lines)
		must(t, err)
		want(t, "after a half-close", string(rest), "bye\n")
	}
	s.WantOutput(t, id, established, "0")

	// A client that dies wakes nothing.
	dying, address := forwardPort(t, s, id, "0:7000")
	conn, err := net.Dial("tcp", address)
	must(t, err)
	defer conn.Close()
	harness.Until(t, "it is connected", func() bool { return s.Exec(t, id, established) == "1" })
	s.CLI(t, "hibernate", id)
	wakes := len(s.EventsOfType(t, id, "wake"))
	must(t, dying.Process.Kill())
	time.Sleep(2 * time.Second)
	want(t, "wakes", len(s.EventsOfType(t, id, "wake")), wakes)
}

func TestPsqlReachesAHibernatedPostgreSQL(t *testing.T) {
	s, id := newSandbox(t, "--auto-pause", "never")
	bin, err := filepath.EvalSymlinks(harness.Cache("tools", "postgres"))
	must(t, err)
	// The sandbox borrows the host's PostgreSQL, with the libraries that it needs besides the C library.
	script(t, s, id, t.TempDir(), `bin='`+bin+`'; lib=$($bin/pg_config --pkglibdir)
		mkdir libraries
		ldd $bin/{postgres,initdb} | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread|resolv)\.so/ {print $3}' | sort -u | xargs cp -t libraries
		tar -chP libraries $bin/{postgres,initdb} $lib/{plpgsql,dict_snowball}.so $($bin/pg_config --sharedir) | torpor ssh $ID -- sudo tar -xP`)
	// On a crowded host initdb can outlast one wait, so it runs in the background.
	s.Exec(t, id, `export LD_LIBRARY_PATH=$PWD/libraries PATH='`+bin+`':$PATH; { initdb -N -A trust db; postgres -D db -k /tmp; } &>log &`)
	for _, stage := range []string{"running bootstrap script ... ok", "Success", "ready to accept"} {
		harness.Eventually(t, func() error {
			if log := s.Exec(t, id, "cat log"); !strings.Contains(log, stage) {
				return errors.New(log)
			}
			return nil
		})
	}
	_, address := forwardPort(t, s, id, "0:5432")
	s.CLI(t, "hibernate", id)

	cmd := exec.Command(filepath.Join(bin, "psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", "postgresql://user@"+address+"/postgres")
	input, err := cmd.StdinPipe()
	must(t, err)
	psql := start(t, cmd)
	fmt.Fprintln(input, "begin; create temporary table notes as select 'uncommitted' as note; select 'be' || 'gun';")
	psql.await("begun")
	s.CLI(t, "hibernate", id)
	fmt.Fprintln(input, "select note from notes;")
	must(t, input.Close())
	want(t, "status", psql.status(), 0)
	want(t, "output", psql.shown(), "begun\nuncommitted\n")
	wantWakes(t, s, id, 2)
}
