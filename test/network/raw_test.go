package network

import (
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"torpor/internal/sandbox"
	"torpor/test/harness"
	"torpor/test/mocknet"
)

// overhear returns the texts of the datagrams that arrive, until one says "last" or the wait is over.
func overhear(conn *net.UDPConn, wait time.Duration) (texts []string) {
	_ = conn.SetReadDeadline(time.Now().Add(wait))
	for buffer := make([]byte, 2000); !slices.Contains(texts, "last"); {
		n, err := conn.Read(buffer)
		if err != nil {
			break
		}
		texts = append(texts, strings.TrimSpace(string(buffer[:n])))
	}
	return texts
}

func TestForgedPacketsPassNoGuard(t *testing.T) {
	t.Parallel()
	const port = 4444
	s := harness.Shared(t)
	id, other := s.Create(t, "--deny", mocknet.Public2), s.Create(t)
	anyAddress := net.UDPAddrFromAddrPort(netip.AddrPortFrom(netip.IPv4Unspecified(), port))
	var outside *net.UDPConn
	host, err := net.ListenUDP("udp4", anyAddress)
	if err == nil {
		err = internet.Inside(func() (err error) {
			outside, err = net.ListenUDP("udp4", anyAddress)
			return err
		})
	}
	if err != nil {
		t.Fatal(err)
	}
	defer host.Close()
	defer outside.Close()
	s.Exec(t, other, fmt.Sprintf(`python3 -uc 'import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.bind(("", %d)); print("ready")
while True: print(s.recv(99))' >heard 2>&1 & until [ -s heard ]; do sleep 0.1; done`, port))

	s.CLI(t, "cp", "testdata/forge.py", id+":forge.py")
	neighbour := transitAddress(t, s, other)
	closed := strings.Join([]string{mocknet.Public2, mocknet.Private, mocknet.Metadata, mocknet.Host, neighbour}, ",")
	forged := strings.Join([]string{neighbour, sandbox.GatewayAddress, mocknet.Public3, mocknet.Host}, ",")
	s.WantOutput(t, id, fmt.Sprint("sudo python3 forge.py ", port, " ", mocknet.Public, " ", closed, " ", forged), "ARP is answered for "+sandbox.GuestAddress)

	// That each form arrives at the open host shows that the others were well made.
	want := []string{"fragments to " + mocknet.Public, "last", "plain to " + mocknet.Public, "tagged to " + mocknet.Public}
	got := append(overhear(outside, harness.Patience), overhear(outside, 200*time.Millisecond)...)
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("the mock hosts got %q, want %q", got, want)
	}
	if got := overhear(host, 200*time.Millisecond); got != nil {
		t.Errorf("the host got %q", got)
	}
	s.WantOutput(t, other, "cat heard", "ready")
}

func TestOnlyTheRealGatewayReachesTheAgent(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--pool", "0")
	id := s.Create(t)
	agent := fmt.Sprintf("http://%s:%d", sandbox.GuestAddress, sandbox.AgentPort)
	routers, _ := filepath.Glob(filepath.Join(s.Data, "run", "net", "*", "router"))
	// The limit is short because a spare router has no guest behind it. On a busy host, the agent may miss it too.
	harness.Until(t, fmt.Sprint("the agent answers one of ", routers), func() bool {
		return slices.ContainsFunc(routers, func(router string) bool {
			return harness.Run(exec.Command("nsenter", "--net="+router, "curl", "-s", "--noproxy", "*", "-m", "2", agent)).Code == 0
		})
	})

	s.Exec(t, id, "nohup python3 -m http.server 8000 >/dev/null 2>&1 & until curl -so /dev/null localhost:8000; do sleep 0.2; done")
	const connected, timedOut = "0", "28"
	s.WantOutput(t, id, fmt.Sprintf(`sudo ip address add %[1]s/32 dev eth0
		curl -so /dev/null --interface %[1]s http://%[2]s:8000; echo $?
		curl -so /dev/null --interface %[1]s -m 2 %[3]s; echo $?`, sandbox.GatewayAddress, sandbox.GuestAddress, agent), connected+"\n"+timedOut)
}
