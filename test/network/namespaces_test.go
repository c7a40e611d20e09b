package network

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"torpor/internal/sandbox"
	"torpor/test/harness"
	"torpor/test/mocknet"
)

// wantSameAfterSleep runs a line that must print the same in a sandbox after each kind of sleep, and in a fork.
// It returns the fork.
func wantSameAfterSleep(t *testing.T, s *harness.Server, id, line string) string {
	t.Helper()
	want := s.Exec(t, id, line)
	if strings.Contains(want, "FAILED") {
		t.Fatalf("before any sleep:\n%s", want)
	}
	for _, step := range []string{"pause", "hibernate", "hibernate"} {
		s.CLI(t, step, id)
		s.WantOutput(t, id, line, want)
	}
	fork := s.CLI(t, "fork", id)
	t.Cleanup(func() { s.Try("rm", fork) })
	s.WantOutput(t, fork, line, want)
	s.WantOutput(t, id, line, want)
	return fork
}

// holdNamespaces starts testdata/namespaces.py, and waits until it has built its networks.
func holdNamespaces(t *testing.T, s *harness.Server, id, prefix, layout string) {
	t.Helper()
	s.CLI(t, "cp", "testdata/namespaces.py", id+":/home/user/namespaces.py")
	s.WantOutput(t, id, "touch out; { "+prefix+" python3 namespaces.py "+layout+`; touch ended; } >out 2>&1 &
		until grep -q ^ready out || [ -e ended ]; do sleep 0.1; done; cat out`, "ready")
}

// copyIptables gives a sandbox the host's iptables, since no built-in template has it.
func copyIptables(t *testing.T, s *harness.Server, id string) {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "iptables.tar")
	pack := exec.Command("sh", "-c", `cd / && tar cf "$0" usr/sbin/xtables-legacy-multi usr/lib/*/xtables usr/lib/*/libxtables.so.* usr/lib/*/libip[46]tc.so.*`, archive)
	if result := harness.Run(pack); result.Code != 0 {
		t.Fatal(result)
	}
	s.CLI(t, "cp", archive, id+":/home/user/iptables.tar")
	s.Exec(t, id, "sudo tar xf iptables.tar -C / && sudo ln -s /usr/sbin/xtables-legacy-multi /usr/local/bin/iptables")
}

func TestSleepKeepsPrivateNamespacesAndTheirRules(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	copyIptables(t, s, id)
	holdNamespaces(t, s, id, "XTABLES_LOCKFILE=/tmp/lock unshare -rn", "private")
	wantSameAfterSleep(t, s, id, "python3 namespaces.py report")
}

func TestSleepKeepsLinksAddressesAndRoutes(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	holdNamespaces(t, s, id, "sudo", "bridged")
	fork := wantSameAfterSleep(t, s, id, "python3 namespaces.py report")
	for _, each := range []string{id, fork} {
		reaches(t, s, each, "one.test", mocknet.Public2)
		// The two ends of a pair still know of each other.
		s.WantOutput(t, each, "sudo ip link delete v4; sudo ip -n n4 -o link | wc -l", "1")
	}
}

func TestSleepKeepsEth0WhereverRootPutIt(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	s.Exec(t, id, fmt.Sprintf(`sudo sh -ec 'ip netns add away; ip link set eth0 netns away; ip -n away link set eth0 name wan
		ip -n away address add %s/%d dev wan; ip -n away route add default via %s; ip -n away link set wan down'`,
		sandbox.GuestAddress, sandbox.GuestPrefixLen, sandbox.GatewayAddress))
	s.CLI(t, "hibernate", id)
	s.WantOutput(t, id, `sudo ip -n away -br link show wan | awk '{print $2}'; sudo ip -n away link set wan up
		sudo nsenter --net=/run/netns/away curl -sS -m 60 `+mocknet.Public, "DOWN\nhello from "+mocknet.Public)

	s.Exec(t, id, "sudo ip netns delete away")
	s.CLI(t, "hibernate", id)
	s.WantOutput(t, id, "ip -br link | awk '{print $1}'", "lo")
}

// A fragment starts a timer of 30 s in the guest's kernel, which must not crash when that fires.
func TestAWokenSandboxTakesFragments(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	s.CLI(t, "hibernate", id)
	s.WantOutput(t, id, fmt.Sprintf(`python3 -c 'import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.settimeout(60)
s.sendto(bytes(1450), ("%s", %d)); print(len(s.recv(2000)))'; sleep 31`, mocknet.Public, mocknet.EchoPort), "1450")
}
