//go:build kubernetes

package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"torpor/test/harness"
	"torpor/test/kube"
)

func init() { backends["kubernetes"] = &kubernetes{} }

// kubernetes installs the chart in a real cluster, which all deployments have in common.
type kubernetes struct {
	cluster *kube.Cluster
	tried   bool
}

func (*kubernetes) Parallel() bool { return false }

func (k *kubernetes) Host(t *testing.T) string {
	t.Helper()
	if !k.tried {
		k.tried = true
		k.cluster = kube.StartCluster(t, harness.Root("dist", "torpor-test-image.tar"))
	}
	if k.cluster == nil {
		t.Fatal("Kubernetes did not start")
	}
	return kube.Host
}

// release is the chart as installed, with the values that it was last given.
type release struct {
	*kube.Release
	cluster *kube.Cluster
	url     string
	values  kube.Map
	pools   map[string]kube.Map
	dead    []*kube.Node
}

func (k *kubernetes) Deploy(t *testing.T, spec deploySpec) deployment {
	t.Helper()
	r := &release{Release: k.cluster.NewRelease(t), cluster: k.cluster, pools: map[string]kube.Map{}}
	r.AddSecret(t, "torpor", map[string]string{"database-url": spec.Database, "operator-key": spec.OperatorKey})
	credentials := map[string]string{}
	for _, variable := range spec.S3Env {
		name, value, _ := strings.Cut(variable, "=")
		credentials[name] = value
	}
	r.AddSecret(t, "torpor-s3", credentials)

	for _, pool := range spec.Pools {
		r.pools[pool.Name] = kube.Map{
			"replicas": pool.Workers, "region": pool.Region, "maxSandboxes": pool.MaxSandboxes, "teams": append([]string{}, pool.Teams...),
		}
	}
	r.values = kube.Map{
		"image": kube.Map{"name": "torpor:test", "pullPolicy": "Never"}, "domain": "sandboxes.test",
		"archive": kube.Map{"url": spec.Archive}, "leaseSeconds": int(spec.Lease.Seconds()),
		"flags": joinFlags(spec.Flags), "pools": r.pools,
		"poolDefaults": kube.Map{"resources": kube.Map{
			"requests": kube.Map{"cpu": "100m", "memory": "256Mi"}, "limits": kube.Map{"memory": "6Gi"},
		}},
	}
	logs := k.cluster.KeepLogs(t, r.Release)
	r.Apply(t, r.values)
	t.Cleanup(func() {
		if t.Failed() {
			logs.Show(t)
		}
		logs.Close()
		r.remove(t)
	})
	r.url = r.Release.URL(t)
	r.Refill(t)
	return r
}

// joinFlags gives each flag its value after an equals sign, as the chart wants.
func joinFlags(args []string) []string {
	flags := []string{}
	for _, arg := range args {
		if strings.HasPrefix(arg, "--") {
			flags = append(flags, arg)
		} else {
			flags[len(flags)-1] += "=" + arg
		}
	}
	return flags
}

func (r *release) remove(t *testing.T) {
	r.bootDeadNodes(t)
	r.Uninstall(t)
	r.removeData(t)
}

func (r *release) removeData(t *testing.T) {
	t.Helper()
	for _, node := range r.cluster.Nodes {
		must(t, os.RemoveAll(node.HostPath(t, r.DataDir())))
	}
}

func (r *release) URL() string { return r.url }

func (r *release) Workers(t *testing.T) (workers []worker) {
	t.Helper()
	for _, pod := range r.Pods(t) {
		if ip := pod.Status.PodIP; pod.Serving() {
			workers = append(workers, worker{Name: pod.Metadata.Name, Pool: pod.Pool(), URL: "http://" + ip + ":7700", PeerAddress: ip + ":7701"})
		}
	}
	return workers
}

func (r *release) podOf(t *testing.T, w worker) kube.Pod {
	t.Helper()
	for _, pod := range r.Pods(t) {
		if pod.Metadata.Name == w.Name {
			return pod
		}
	}
	t.Fatalf("there is no pod %s", w.Name)
	return kube.Pod{}
}

// ownNode returns a worker's node, for a failure that must strike no other worker.
func (r *release) ownNode(t *testing.T, pod kube.Pod) *kube.Node {
	t.Helper()
	for _, other := range r.Pods(t) {
		if other.Spec == pod.Spec && other.Metadata.Name != pod.Metadata.Name {
			t.Fatalf("%s shares its node with %s", pod.Metadata.Name, other.Metadata.Name)
		}
	}
	return r.cluster.NodeOf(t, pod)
}

func (r *release) awaitUnrouted(t *testing.T, pod kube.Pod) {
	t.Helper()
	harness.Until(t, "the Service avoids "+pod.Metadata.Name, func() bool { return !r.cluster.Routes(t, pod) })
}

func (r *release) Drain(t *testing.T, w worker) {
	t.Helper()
	pod := r.podOf(t, w)
	awaitExit := r.cluster.Hold(t, pod)
	r.cluster.Delete(t, pod)
	awaitExit()
}

// Destroy takes the worker's whole node, which stays dead until Refill.
func (r *release) Destroy(t *testing.T, w worker) {
	t.Helper()
	pod := r.podOf(t, w)
	node := r.ownNode(t, pod)
	node.Kill(t)
	r.dead = append(r.dead, node)
	must(t, os.RemoveAll(node.HostPath(t, r.DataDir())))
	r.cluster.Forget(t, pod)
	r.awaitUnrouted(t, pod)
}

// Partition cuts off the worker's whole node, and leaves Kubernetes to notice.
func (r *release) Partition(t *testing.T, w worker) (heal func()) {
	t.Helper()
	pod := r.podOf(t, w)
	heal = r.ownNode(t, pod).Partition(t)
	t.Cleanup(heal)
	r.awaitUnrouted(t, pod)
	return heal
}

func (r *release) Upgrade(t *testing.T) (otherEngine bool) {
	t.Helper()
	r.values["env"] = []kube.Map{{"name": "UPGRADED_AT", "value": time.Now().String()}}
	r.replaceWorkers(t, r.Workers(t))
	return false
}

// replaceWorkers applies the values, which must end these workers cleanly.
func (r *release) replaceWorkers(t *testing.T, old []worker) {
	t.Helper()
	var exits []func()
	for _, w := range old {
		exits = append(exits, r.cluster.Hold(t, r.podOf(t, w)))
	}
	r.Apply(t, r.values)
	for _, awaitExit := range exits {
		awaitExit()
	}
	r.Refill(t)
}

func (r *release) bootDeadNodes(t *testing.T) {
	t.Helper()
	for ; len(r.dead) > 0; r.dead = r.dead[1:] {
		r.dead[0].Boot(t)
	}
}

func (r *release) Refill(t *testing.T) {
	t.Helper()
	r.bootDeadNodes(t)
	harness.Eventually(t, func() error {
		count := map[string]int{}
		for _, pod := range r.Pods(t) {
			if !pod.Serving() || !r.cluster.Routes(t, pod) {
				return fmt.Errorf("the Service does not lead to %s: %+v", pod.Metadata.Name, pod.Status)
			}
			count[pod.Pool()]++
		}
		for name, pool := range r.pools {
			if count[name] != pool["replicas"] {
				return fmt.Errorf("pool %s has %d of %d workers", name, count[name], pool["replicas"])
			}
		}
		return nil
	})
}
