//go:build kubernetes

package cluster

import (
	"fmt"
	"strings"
	"testing"

	"torpor/test/harness"
	"torpor/test/kube"
)

// TestNode has one worker meet the limits of its node and its pod.
func TestNode(t *testing.T) {
	f := newFleet(t)
	f.deploy(t, deploySpec{Lease: safeLease, Flags: []string{slimByDefault}, Pools: []poolSpec{{Name: "default", Workers: 1}}})
	f.run(t, "doctor", doctorPassesInAPod)
	f.run(t, "full disk", workerGivesWayBeforeKubeletEvicts)
}

func doctorPassesInAPod(t *testing.T, f *fleet) {
	r := f.release(t)
	result := r.exec(t, f.Workers(t)[0], fmt.Sprintf("torpor doctor --data /var/lib/torpor --archive '%s'", r.values["archive"].(kube.Map)["url"]))
	for _, want := range []string{"Services at 10.96.0.1, pods at 10.244.", "nodes at 10.200.0.", "listed and deleted", "committed a write"} {
		if result.Code != 0 || !strings.Contains(result.Stdout, want) {
			t.Fatalf("want a pass that says %q, got %v", want, result)
		}
	}
}

func workerGivesWayBeforeKubeletEvicts(t *testing.T, f *fleet) {
	r, host := f.release(t), f.Workers(t)[0]
	node := r.cluster.NodeOf(t, r.podOf(t, host))
	asleep, awake := newWork(t, f.client), newWork(t, f.client)
	f.CLI(t, "hibernate", asleep.id)
	t.Run("while full", func(t *testing.T) {
		node.FillDisk(t, 23)
		harness.Until(t, "the sleeper is evicted", func() bool { return f.Inspect(t, asleep.id).Bool("evicted") })
		node.FillDisk(t, 20)
		if created := f.Try(append([]string{"create"}, small()...)...); created.Code == 0 {
			t.Error("a create took room that kubelet would soon want")
		}
		harness.Eventually(t, func() error {
			if free, threshold := node.DiskAsKubeletSeesIt(t); free < 15 || free > 20 || threshold != "15%" {
				return fmt.Errorf("kubelet sees %d%% free, and evicts at %q", free, threshold)
			}
			return nil
		})
		awake.checkWhole(t, f.client)
	})
	harness.Eventually(t, func() error { return wantResult(f.Try("exec", asleep.id, "--", "true"), "") })
	asleep.checkWhole(t, f.client)
	expect(t, "the worker", f.Workers(t)[0], host)
}
