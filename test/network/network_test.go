// Package network tests guards and outbound rules on real sandboxes, against mock hosts.
package network

import (
	"bufio"
	"fmt"
	"log"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"torpor/internal/sandbox"
	"torpor/test/clients"
	"torpor/test/harness"
	"torpor/test/isolate"
	"torpor/test/mocknet"
)

var internet *mocknet.Internet

func TestMain(m *testing.M) {
	isolate.EnterTests()
	var err error
	if internet, err = mocknet.Start(); err != nil {
		log.Fatal(err)
	}
	if err := mocknet.Serve(mocknet.Host); err != nil {
		log.Fatal(err)
	}
	harness.Main(m)
}

// fetch returns curl's exit code for each host.
func fetch(t *testing.T, s *harness.Server, id string, hosts []string) []string {
	t.Helper()
	return strings.Fields(s.Exec(t, id, "for host in "+strings.Join(hosts, " ")+"; do curl -sf -m 60 -o /dev/null http://$host; echo $?; done"))
}

func reaches(t *testing.T, s *harness.Server, id string, hosts ...string) {
	t.Helper()
	for i, code := range fetch(t, s, id, hosts) {
		if code != "0" {
			t.Errorf("%s is out of reach: curl ended with %s", hosts[i], code)
		}
	}
}

// misses wants a refusal or an unknown name from curl, not a timeout: a denied program should not hang.
func misses(t *testing.T, s *harness.Server, id string, hosts ...string) {
	t.Helper()
	const unknownName, refused = "6", "7"
	for i, code := range fetch(t, s, id, hosts) {
		if code != refused && code != unknownName {
			t.Errorf("%s was not refused: curl ended with %s", hosts[i], code)
		}
	}
}

// connect starts a Python program that holds a connection, as s, to the test, and returns the other end.
func connect(t *testing.T, s *harness.Server, id, program string) net.Conn {
	t.Helper()
	var listener *net.TCPListener
	err := internet.Inside(func() (err error) {
		listener, err = net.ListenTCP("tcp4", &net.TCPAddr{IP: net.ParseIP(mocknet.Public)})
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	s.Exec(t, id, fmt.Sprintf(`nohup python3 -c 'import socket; s = socket.create_connection(("%s", %s))
%s' >out 2>&1 &`, mocknet.Public, port, program))
	_ = listener.SetDeadline(time.Now().Add(harness.Patience))
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestDefaultGuards(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id, other := s.Create(t, "--allow", "0.0.0.0/0"), s.Create(t)
	reaches(t, s, id, mocknet.Public, "two.test")
	misses(t, s, id, mocknet.Private, "private.test", mocknet.Metadata, mocknet.Host)

	_, serverPort, _ := net.SplitHostPort(strings.TrimPrefix(s.URL, "http://"))
	misses(t, s, id, "100.127.255.1:"+serverPort)

	// All guests have one address, so the other's server could only be reached at its link's.
	s.Exec(t, other, "sudo nohup python3 -m http.server 80 >/dev/null 2>&1 & until curl -so /dev/null localhost; do sleep 0.2; done")
	misses(t, s, id, sandbox.GuestAddress, transitAddress(t, s, other))
	if got := s.Exec(t, id, "grep -c eth0 /proc/net/if_inet6 || true"); got != "0" {
		t.Errorf("the guest has %s IPv6 addresses", got)
	}
}

// transitAddress returns the address by which the host knows a guest.
func transitAddress(t *testing.T, s *harness.Server, id string) string {
	t.Helper()
	port := connect(t, s, id, "s.recv(1)").LocalAddr().(*net.TCPAddr).Port
	flows, err := netlink.ConntrackTableList(netlink.ConntrackTable, netlink.FAMILY_V4)
	for _, flow := range flows {
		if int(flow.Forward.DstPort) == port && flow.Forward.DstIP.String() == mocknet.Public {
			return flow.Forward.SrcIP.String()
		}
	}
	t.Fatalf("no connection to port %d among %v (%v)", port, flows, err)
	return ""
}

func TestLargeTransfersCrossANarrowUplink(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	if got := s.Exec(t, id, "curl -sS -m 100 'http://one.test/bytes?n=30000000' | wc -c"); got != "30000000" {
		t.Errorf("downloaded %s bytes", got)
	}
	const size = 10_000_000
	conn := connect(t, s, id, fmt.Sprintf("s.sendall(bytes(%d)); s.close()", size))
	if n, err := bufio.NewReader(conn).Discard(size); err != nil {
		t.Errorf("uploaded %d bytes: %v", n, err)
	}
}

func TestNoInternetLeaksNoName(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--no-internet")
	misses(t, s, id, mocknet.Public, "secret.one.test")
	if internet.Asked("secret.one.test") {
		t.Error("the name reached the host's resolver")
	}
}

func TestRulesLastAcrossSleep(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--no-internet", "--allow", "*.one.test", "--allow", mocknet.Public2)
	for _, step := range []string{"inspect", "pause", "hibernate"} {
		s.CLI(t, step, id)
		reaches(t, s, id, "www.one.test", mocknet.Public2)
		misses(t, s, id, "three.test", mocknet.Public3)
	}
	misses(t, s, s.CLI(t, "fork", id), mocknet.Public3)

	s.CLI(t, "hibernate", id)
	s.CLI(t, "update", id, "--no-internet=false", "--deny", "203.0.113.0/24")
	if got := s.Inspect(t, id).String("state"); got != "hibernated" {
		t.Errorf("changing its rules left the sandbox %s", got)
	}
	reaches(t, s, id, "three.test")
	misses(t, s, id, "www.one.test", mocknet.Public2)
}

func TestNewRulesCutAConnection(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	conn := connect(t, s, id, "while s.recv(100): pass")
	s.CLI(t, "update", id, "--no-internet")
	_, _ = conn.Write([]byte("late"))
	// Python writes a traceback in pieces, and names the error last.
	harness.Until(t, "the reader ends", func() bool { return strings.Contains(s.Exec(t, id, "cat out"), "Error") })
	if got := s.Exec(t, id, "cat out"); !strings.Contains(got, "ConnectionResetError") {
		t.Errorf("the reader printed %q, want a reset", got)
	}
}

func TestAPacketWakesAnIdleSandbox(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--auto-pause", "1s")
	conn := connect(t, s, id, "while True: s.sendall(s.recv(100))")
	for range 2 {
		s.WaitState(t, id, "paused")
		wakes := len(s.EventsOfType(t, id, "wake"))
		_, _ = conn.Write([]byte("wake up\n"))
		if line, err := bufio.NewReader(conn).ReadString('\n'); line != "wake up\n" {
			t.Fatalf("the sandbox answered %q: %v", line, err)
		}
		harness.Until(t, "the wake is on record", func() bool { return len(s.EventsOfType(t, id, "wake")) > wakes })
		// A brief thaw for timers would answer too, but later.
		if detail := s.WaitEvent(t, id, "wake").String("detail"); !strings.Contains(detail, "packet") {
			t.Errorf("the wake's detail is %q, want it to name a packet", detail)
		}
	}
}

func TestAQuietConnectionOutlastsHibernation(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	conn := connect(t, s, id, `import os, time
while not os.path.exists("go"): time.sleep(0.1)
s.sendall(b"back\n"); s.recv(1)`)
	s.CLI(t, "hibernate", id)
	s.Exec(t, id, "touch go")
	if line, err := bufio.NewReader(conn).ReadString('\n'); line != "back\n" {
		t.Errorf("the sandbox sent %q: %v", line, err)
	}
}

// A pool of connections would otherwise hand out the dead one, and fail a request.
func TestAWakeResetsAConnectionThatHasEnded(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	conn := connect(t, s, id, `import select
select.select([s], [], []); print("arrived", flush=True)
end = select.poll(); end.register(s, select.POLLRDHUP); end.poll(60_000)
s.setblocking(False); print(s.recv(99), flush=True)
try: s.recv(99)
except OSError as error: print(type(error).__name__)`)
	_, _ = conn.Write([]byte("unread"))
	s.Exec(t, id, "until [ -s out ]; do sleep 0.1; done")
	s.CLI(t, "hibernate", id)
	_ = conn.(*net.TCPConn).SetLinger(0)
	_ = conn.Close()
	s.WantOutput(t, id, "until grep -q Error out; do sleep 0.1; done; cat out", "arrived\nb'unread'\nConnectionResetError")
}

func TestRulesThroughE2B(t *testing.T) {
	t.Parallel()
	clients.Run(t, clients.Newest.Python(t, harness.Shared(t), "testdata/rules.py"))
}

func TestLinksSurviveAKilledServer(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--allow-private", "10.0.0.0/8")
	id := s.Create(t, "--auto-pause", "never", "--deny", mocknet.Public2)
	reaches(t, s, id, "private.test")
	misses(t, s, id, mocknet.Private2)
	conn := connect(t, s, id, `
for host in s.makefile(): s.sendall(b"%d\n" % socket.socket().connect_ex((host.strip(), 80)))`)
	answers := bufio.NewReader(conn)
	probe := func() {
		t.Helper()
		const connected, refused = "0\n", "111\n"
		for host, want := range map[string]string{mocknet.Public3: connected, mocknet.Public2: refused, mocknet.Metadata: refused, mocknet.Host: refused} {
			_, _ = fmt.Fprintln(conn, host)
			if got, err := answers.ReadString('\n'); got != want {
				t.Errorf("connecting to %s gave %q (%v), want %q", host, got, err, want)
			}
		}
	}
	s.Kill(t)
	probe()
	s.Start(t)
	probe()
	reaches(t, s, id, "three.test")
}

func TestBadRulesAreRefused(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	s.Fails(t, "no scheme or path", "create", "--allow", "https://one.test")
	s.Fails(t, "allow the domains", "create", "--deny", "one.test")
	if err := harness.New(t, harness.Options{Flags: []string{"--allow-private", "ten"}}).TryStart(); err == nil || !strings.Contains(err.Error(), "allow-private") {
		t.Errorf("a server with a bad range gave %v", err)
	}
}
