package kube

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"torpor/test/harness"
)

// Logs keeps the output of a release's pods, which kubelet deletes with them.
type Logs struct {
	cluster *Cluster
	release *Release
	dir     string
	stop    func()
}

// KeepLogs follows the release's pods until Close.
func (c *Cluster) KeepLogs(t testing.TB, r *Release) *Logs {
	t.Helper()
	l := &Logs{cluster: c, release: r, dir: filepath.Join(c.dir, "logs", r.Namespace)}
	must(t, os.MkdirAll(l.dir, 0o755))
	stopped := make(chan struct{})
	l.stop = sync.OnceFunc(func() { close(stopped) })
	go func() {
		for tick := time.Tick(500 * time.Millisecond); ; {
			select {
			case <-tick:
				l.link()
			case <-stopped:
				return
			}
		}
	}()
	return l
}

// link gives each log, which lies at NAMESPACE_POD_UID/worker/RESTART.log, a second name.
func (l *Logs) link() {
	for _, node := range l.cluster.Nodes {
		paths, _ := filepath.Glob(node.path("log", "pods", l.release.Namespace+"_*", "*", "*.log"))
		for _, path := range paths {
			pod := strings.Split(filepath.Base(filepath.Dir(filepath.Dir(path))), "_")[1]
			_ = os.Link(path, filepath.Join(l.dir, pod+"."+node.Name+"."+filepath.Base(path))) // fails if it is there
		}
	}
}

// Show prints the end of every pod's log, and what Kubernetes says of them.
func (l *Logs) Show(t testing.TB) {
	t.Helper()
	l.link()
	paths, _ := filepath.Glob(filepath.Join(l.dir, "*"))
	for _, path := range paths {
		t.Logf("%s:\n%s", filepath.Base(path), lastLines(path))
	}
	for _, args := range [][]string{{"get", "pods", "--output=wide"}, {"events", "--types=Warning"}} {
		t.Log("\n" + harness.Run(l.cluster.Command(t, "kubectl", append(args, "--namespace", l.release.Namespace)...)).Stdout)
	}
}

// Close stops following new pods.
func (l *Logs) Close() { l.stop() }
