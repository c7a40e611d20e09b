package kube

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// Host is the address at which nodes and pods reach the tests' own namespace.
const Host = "10.200.0.1"

const (
	bridge       = "kube0"
	podRange     = "10.244.0.0/16"
	serviceRange = "10.96.0.0/16"
)

// ip runs commands of ip(8), one a line, in a named network namespace or in the tests' own.
func ip(t testing.TB, namespace string, lines ...string) {
	t.Helper()
	cmd := command("ip", "-batch", "-")
	if namespace != "" {
		cmd = command("ip", "-netns", namespace, "-batch", "-")
	}
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	run(t, cmd)
}

// makeBridge makes the network that joins the nodes. The tests' namespace routes between their pods.
func makeBridge(t testing.TB) {
	t.Helper()
	ip(t, "",
		// Left to itself, a bridge changes its hardware address as nodes come and go.
		"link add "+bridge+" address 02:00:00:00:00:01 type bridge",
		"address add "+Host+"/24 dev "+bridge,
		"link set "+bridge+" up",
		"route add "+serviceRange+" dev "+bridge)
	must(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
}

func (n *Node) address() string  { return fmt.Sprintf("10.200.0.%d", 10+n.number) }
func (n *Node) podRange() string { return fmt.Sprintf("10.244.%d.0/24", n.number) }

// plug gives the node a new network namespace on the bridge.
func (n *Node) plug(t testing.TB) {
	t.Helper()
	ip(t, "",
		"netns add "+n.Name,
		fmt.Sprintf("link add %s type veth peer name eth0 address 02:00:00:00:01:%02x netns %[1]s", n.Name, n.number),
		"link set "+n.Name+" master "+bridge+" up",
		"route replace "+n.podRange()+" via "+n.address())
	ip(t, n.Name,
		"link set lo up",
		"address add "+n.address()+"/24 dev eth0",
		"link set eth0 up",
		"route add default via "+Host)
}

func (n *Node) unplug(t testing.TB) {
	t.Helper()
	ip(t, "", "link delete "+n.Name, "netns delete "+n.Name)
}

// Partition loses every packet to and from the node, which runs on with its pods until heal.
func (n *Node) Partition(t testing.TB) (heal func()) {
	t.Helper()
	ip(t, "", "link set "+n.Name+" nomaster")
	return func() { ip(t, "", "link set "+n.Name+" master "+bridge) }
}

// Routes reports whether kube-proxy sends any of a Service's connections to the pod.
func (c *Cluster) Routes(t testing.TB, pod Pod) bool {
	t.Helper()
	return strings.Contains(run(t, command("nft", "list", "table", "ip", "kube-proxy")), "dnat to "+pod.Status.PodIP+":")
}
