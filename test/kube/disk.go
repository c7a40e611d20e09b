package kube

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const diskBytes = 100 << 30

// disk is where the tests find the node's /var/lib.
func (n *Node) disk() string { return n.dir + ".disk" }

// makeDisk gives the node a sparse file system, so that kubelet's thresholds do not depend on how full the host is.
func (n *Node) makeDisk(t testing.TB) {
	t.Helper()
	image := writeFile(t, n.dir+".xfs", nil)
	must(t, errors.Join(os.Truncate(image, diskBytes), os.Mkdir(n.disk(), 0o755)))
	run(t, command("mkfs.xfs", "-q", "-l", "size=64m", image))
	run(t, command("mount", "-o", "loop,discard", image, n.disk()))
}

// HostPath returns where the tests find what the node has beneath /var/lib.
func (n *Node) HostPath(t testing.TB, path string) string {
	t.Helper()
	rest, ok := strings.CutPrefix(path, "/var/lib/")
	if !ok {
		t.Fatalf("%s is not on the node's own disk", path)
	}
	return filepath.Join(n.disk(), rest)
}

// FillDisk leaves a share of the node's disk free until the test ends. It takes no room on the host.
func (n *Node) FillDisk(t testing.TB, freePercent int64) {
	t.Helper()
	filler, err := os.CreateTemp(n.disk(), "filler")
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(filler.Close(), os.Remove(filler.Name()))) })
	var stat unix.Statfs_t
	must(t, unix.Statfs(n.disk(), &stat))
	must(t, unix.Fallocate(int(filler.Fd()), 0, 0, (int64(stat.Bavail)-int64(stat.Blocks)*freePercent/100)*stat.Bsize))
}

// DiskAsKubeletSeesIt returns the percentage that is free, and kubelet's threshold for it.
func (n *Node) DiskAsKubeletSeesIt(t testing.TB) (freePercent int64, threshold string) {
	t.Helper()
	var summary struct {
		Node struct {
			Runtime struct {
				ImageFS struct{ AvailableBytes, CapacityBytes int64 }
			}
		}
	}
	var settings struct {
		KubeletConfig struct{ EvictionHard map[string]string }
	}
	n.api.Get(t, "/api/v1/nodes/"+n.Name+"/proxy/stats/summary", &summary)
	n.api.Get(t, "/api/v1/nodes/"+n.Name+"/proxy/configz", &settings)
	images := summary.Node.Runtime.ImageFS
	return 100 * images.AvailableBytes / max(images.CapacityBytes, 1), settings.KubeletConfig.EvictionHard["imagefs.available"]
}
