package network

import (
	"os/exec"
	"strings"
	"testing"

	"torpor/test/harness"
	"torpor/test/mocknet"
)

// The rules are those that Docker writes. They apply to the whole test's namespace, so no other test runs beside this one.
func TestDockersForwardRules(t *testing.T) {
	for _, program := range []string{"iptables-nft", "iptables-legacy"} {
		t.Run(program, func(t *testing.T) {
			iptables := func(args string) string {
				t.Helper()
				result := harness.Run(exec.Command(program, strings.Fields(args)...))
				if result.Code != 0 {
					t.Fatalf("%s %s: %v", program, args, result)
				}
				return result.Stdout
			}
			defer iptables("-X")
			defer iptables("-F")
			defer iptables("-P FORWARD ACCEPT")
			for _, args := range []string{
				"-P FORWARD DROP", "-N DOCKER-USER", "-A FORWARD -j DOCKER-USER",
				"-A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT", "-A FORWARD -i docker0 ! -o docker0 -j ACCEPT",
				"-A DOCKER-USER -d " + mocknet.Public2 + " -j REJECT",
			} {
				iptables(args)
			}
			before := iptables("-S")

			s := harness.Start(t)
			id := s.Create(t)
			reaches(t, s, id, "one.test")
			misses(t, s, id, mocknet.Public2, mocknet.Private, mocknet.Host)
			iptables("-S") // Docker must still be able to read its table

			s.CLI(t, "rm", id)
			s.Stop(t)
			if after := iptables("-S"); after != before {
				t.Errorf("the server left the rules as\n%swant\n%s", after, before)
			}
		})
	}
}
