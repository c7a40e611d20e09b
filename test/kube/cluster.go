package kube

import (
	"net/http"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"torpor/test/harness"
)

// SecondRuntime is the RuntimeClass whose handler is crun. Other pods run under runc.
const SecondRuntime = "crun"

var nodeNames = []string{"node-1", "node-2"}

// Cluster is a control plane and two nodes.
type Cluster struct {
	*API
	Nodes []*Node
}

// StartCluster returns once both nodes are ready and have the image in the archive. It ends with the package.
func StartCluster(t testing.TB, imageArchive string) *Cluster {
	t.Helper()
	installed(t, imageArchive, "test-cluster")
	c := &Cluster{API: StartAPI(t)}
	alone := []string{"--kubeconfig=" + c.kubeconfig(), "--leader-elect=false", "--secure-port=0"}
	c.start(t, "kube-scheduler", alone...)
	c.start(t, "kube-controller-manager", append(alone, "--node-monitor-grace-period=25s", "--node-monitor-period=1s",
		"--horizontal-pod-autoscaler-sync-period=2s", "--flex-volume-plugin-dir="+filepath.Join(c.dir, "plugins"))...)
	for i, name := range nodeNames {
		c.Nodes = append(c.Nodes, newNode(t, c.API, name, i+1))
		c.Nodes[i].boot(t)
	}
	pause := writePauseImage(t, c.dir)
	var imports errgroup.Group
	for _, node := range c.Nodes {
		node.awaitReady(t)
		imports.Go(func() error { return node.importImages(pause, imageArchive) })
	}
	c.startProxy(t)
	c.Create(t, "/apis/node.k8s.io/v1/runtimeclasses", Map{"metadata": Map{"name": SecondRuntime}, "handler": SecondRuntime})
	must(t, imports.Wait())
	return c
}

// startProxy runs kube-proxy in the tests' namespace, which outlives any node. Pods need none, as
// Torpor's use no Service.
func (c *Cluster) startProxy(t testing.TB) {
	t.Helper()
	config := writeFile(t, filepath.Join(c.dir, "kube-proxy.json"), encode(t, Map{
		"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
		"clientConnection": Map{"kubeconfig": c.kubeconfig()},
		"mode":             "nftables", "clusterCIDR": podRange, "oomScoreAdj": 0,
		// It wants the name of a node, though only for policies of local traffic.
		"hostnameOverride": c.Nodes[0].Name,
		// The size of the table of connections is the whole host's.
		"conntrack": Map{"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
	}))
	c.start(t, "kube-proxy", "--config="+config).await(t, func() error {
		return command("nft", "list", "table", "ip", "kube-proxy").Run()
	})
}

// NodeOf returns the node on which a pod runs.
func (c *Cluster) NodeOf(t testing.TB, pod Pod) *Node {
	t.Helper()
	for _, node := range c.Nodes {
		if node.Name == pod.Spec.NodeName {
			return node
		}
	}
	t.Fatalf("pod %s is on no node", pod.Metadata.Name)
	return nil
}

// Evict asks for a pod's removal as a node drain does, which a disruption budget may refuse.
func (c *Cluster) Evict(pod Pod) error {
	return c.Call(http.MethodPost, pod.path()+"/eviction", Map{
		"apiVersion": "policy/v1", "kind": "Eviction", "metadata": Map{"name": pod.Metadata.Name},
	}, nil)
}

// Delete begins a pod's orderly end.
func (c *Cluster) Delete(t testing.TB, pod Pod) {
	t.Helper()
	must(t, c.Call(http.MethodDelete, pod.path(), nil, nil))
}

// Hold keeps a pod's record after its end. The function returned waits for that end, wants the
// exit code 0, and lets the record go.
func (c *Cluster) Hold(t testing.TB, pod Pod) (awaitCleanExit func()) {
	t.Helper()
	setFinalizers := func(list string) {
		c.Kubectl(t, "patch", "pod", pod.Metadata.Name, "--namespace", pod.Metadata.Namespace, "--type=merge",
			`--patch={"metadata":{"finalizers":`+list+`}}`)
	}
	setFinalizers(`["example.com/test"]`)
	release := sync.OnceFunc(func() { setFinalizers("null") })
	t.Cleanup(release)
	return func() {
		t.Helper()
		harness.Until(t, pod.Metadata.Name+" has ended", func() bool {
			c.Get(t, pod.path(), &pod)
			return pod.Status.Phase != "Running"
		})
		if pod.Status.Phase != "Succeeded" {
			t.Errorf("%s ended as %s", pod.Metadata.Name, pod.Status.Phase)
		}
		release()
	}
}

// Forget removes a pod at once, as is done with those of a node that is known to be dead.
func (c *Cluster) Forget(t testing.TB, pod Pod) {
	t.Helper()
	must(t, c.Call(http.MethodDelete, pod.path()+"?gracePeriodSeconds=0", nil, nil))
}
