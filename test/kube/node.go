package kube

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"torpor/test/harness"
	"torpor/test/isolate"
)

//go:embed node
var nodeFiles embed.FS

// Node is containerd and a kubelet, with namespaces and a cgroup of their own.
type Node struct {
	Name string

	api    *API
	number int
	dir    string
	cgroup isolate.Cgroup
	init   *daemon
}

func nodeTools(t testing.TB) string {
	t.Helper()
	return installed(t, harness.Cache("kube", "node"), "kube-tools")
}

func newNode(t testing.TB, api *API, name string, number int) *Node {
	t.Helper()
	n := &Node{Name: name, api: api, number: number, dir: filepath.Join(api.dir, name)}
	files, err := fs.Sub(nodeFiles, "node")
	must(t, err)
	must(t, os.CopyFS(n.dir, files))
	n.makeDisk(t)
	writeFile(t, n.path("kubeconfig"), api.credentials.kubeconfig(t, api.url, nodeUser(name)))
	writeFile(t, n.path("resolv.conf"), []byte("nameserver "+Host+"\n"))
	writeFile(t, n.path("cni", "pods.conflist"), encode(t, Map{
		"cniVersion": "0.4.0", "name": "pods",
		"plugins": []Map{{
			"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
			"ipam": Map{"type": "host-local", "subnet": n.podRange()},
		}},
	}))
	return n
}

func (n *Node) path(names ...string) string { return filepath.Join(n.dir, filepath.Join(names...)) }

// Boot starts a node that was killed, and returns once Kubernetes has it for ready.
func (n *Node) Boot(t testing.TB) {
	t.Helper()
	n.boot(t)
	n.awaitReady(t)
}

func (n *Node) boot(t testing.TB) {
	t.Helper()
	top, err := isolate.WideTop()
	must(t, err)
	n.cgroup, err = top.Child(n.Name)
	must(t, err)
	n.plug(t)
	must(t, os.RemoveAll(n.path("containerd.sock")))
	cmd := n.cgroup.Command("nsenter", "--net=/run/netns/"+n.Name,
		"unshare", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork",
		"bash", "boot.sh", n.Name, n.address(), nodeTools(t), tool(t, "kubelet"))
	cmd.Dir, cmd.Env = n.dir, plainEnv()
	n.init = startDaemon(t, n.dir+".log", cmd)
}

func (n *Node) awaitReady(t testing.TB) {
	t.Helper()
	n.init.await(t, func() error {
		// The node's record may be from before it was killed, so its kubelet must answer too.
		var node struct {
			Status struct{ Conditions []condition }
		}
		path := "/api/v1/nodes/" + n.Name
		err := errors.Join(n.api.Call(http.MethodGet, path, nil, &node), n.api.Call(http.MethodGet, path+"/proxy/healthz", nil, nil))
		if err == nil && !isReady(node.Status.Conditions) {
			err = fmt.Errorf("%s is not ready", n.Name)
		}
		return err
	})
}

func (n *Node) ctr(args ...string) ([]byte, error) {
	program := harness.Cache("kube", "node", "debian", "usr", "bin", "ctr")
	output, err := command(program, append([]string{"--address", n.path("containerd.sock"), "--namespace", "k8s.io"}, args...)...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("ctr %s: %w: %s", strings.Join(args, " "), err, output)
	}
	return output, nil
}

func (n *Node) importImages(archives ...string) error {
	for _, archive := range archives {
		if _, err := n.ctr("images", "import", archive); err != nil {
			return err
		}
	}
	return nil
}

// Kill cuts the node's power: nothing on it is warned, and no peer hears of it.
func (n *Node) Kill(t testing.TB) {
	t.Helper()
	n.unplug(t)
	n.cgroup.HaltContainers()
	must(t, n.cgroup.Kill(n.dir))
	<-n.init.exited
	must(t, n.cgroup.Remove())
}

// Runtimes names the OCI runtimes that say that they are running the pod's container.
func (n *Node) Runtimes(t testing.TB, pod Pod) (names []string) {
	t.Helper()
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	for name, root := range map[string]string{"runc": "/run/containerd/runc/k8s.io", "crun": "/run/crun/k8s.io"} {
		state := harness.Run(command("nsenter", "--target", n.initPID(t), "--mount", "--pid", "--cgroup",
			"/run/node/tools/bin/"+name, "--root", root, "state", id))
		if strings.Contains(state.Stdout, `"status": "running"`) {
			names = append(names, name)
		}
	}
	return names
}

func (n *Node) initPID(t testing.TB) string {
	t.Helper()
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", n.init.process.Pid))
	must(t, err)
	return strings.TrimSpace(string(children))
}
