//go:build kubernetes

package cluster

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"torpor/test/harness"
	"torpor/test/kube"
)

// TestKubernetes has the scenarios that mean nothing on another backend.
func TestKubernetes(t *testing.T) {
	f := newFleet(t)
	f.deploy(t, deploySpec{Lease: shortLease, Pools: []poolSpec{
		{Name: "default", Workers: 2, MaxSandboxes: 7},
		{Name: "private", MaxSandboxes: 1, Teams: []string{"secret"}},
	}})
	f.run(t, "no token", podsHaveNoToken)
	f.run(t, "duty cycle", busyTenantsAreSpread)
	f.run(t, "crash", crashedWorkerKeepsItsDisk)
	f.run(t, "runtime class", poolRunsUnderItsRuntimeClass)
	f.run(t, "disruption budget", budgetAllowsOneEviction)
	f.run(t, "node drain", nodeDrainMovesSandboxes)
	f.run(t, "scale down", scaleDownKeepsSandboxes)
	f.run(t, "ingress", ingressServesTheDomain)
}

func (f *fleet) release(t *testing.T) *release {
	t.Helper()
	r, ok := f.deployment.(*release)
	if !ok {
		t.Fatal("this scenario needs -backend kubernetes")
	}
	return r
}

func (r *release) exec(t *testing.T, w worker, script string) harness.Result {
	t.Helper()
	return harness.Run(r.cluster.Command(t, "kubectl", "exec", "--namespace", r.Namespace, w.Name, "--", "bash", "-c", script))
}

func (r *release) scale(t *testing.T, pool string, workers int) {
	t.Helper()
	r.pools[pool]["replicas"] = workers
	r.Apply(t, r.values)
	r.Refill(t)
}

// cordon keeps new pods off a node until the test ends.
func (r *release) cordon(t *testing.T, node *kube.Node) {
	t.Helper()
	r.cluster.Kubectl(t, "cordon", node.Name)
	t.Cleanup(func() { r.cluster.Kubectl(t, "uncordon", node.Name) })
}

// workOnEach returns at least one sandbox on each worker of the default pool. Idle ones fill most of one first.
func (f *fleet) workOnEach(t *testing.T) (works []*work) {
	t.Helper()
	for owners := map[worker]bool{}; len(owners) < f.release(t).pools["default"]["replicas"].(int); {
		if len(works) == 20 {
			t.Fatalf("all sandboxes went to %v", owners)
		}
		w := newWork(t, f.client)
		works, owners[f.ownerOf(t, w.id)] = append(works, w), true
	}
	return works
}

func podsHaveNoToken(t *testing.T, f *fleet) {
	found := f.release(t).exec(t, f.Workers(t)[0], "grep -c /secrets/ /proc/self/mountinfo")
	expect(t, "secrets that are mounted", found.Stdout, "0\n")
}

// forTeam returns the fleet as a new key of that team sees it.
func (f *fleet) forTeam(t *testing.T, team string) *fleet {
	t.Helper()
	seen := *f
	seen.client = f.As(newKey(t, f.client, team).String("secret"))
	return &seen
}

// It needs cores that nothing else is using, and workers with memory of their own.
func busyTenantsAreSpread(t *testing.T, f *fleet) {
	for team, c := range map[string]struct {
		line    string
		workers int
	}{"idle": {"true", 1}, "busy": {"timeout 60 sh -c 'while :; do :; done' >/dev/null 2>&1 &", 2}} {
		tenant := f.forTeam(t, team)
		// One worker places both, so it has also seen the team before that was measured.
		tenant.client = f.Workers(t)[0].direct().As(tenant.Key)
		first := tenant.Create(t, small()...)
		tenant.Exec(t, first, c.line)
		harness.Until(t, "it has been measured", func() bool {
			var usage harness.Object
			tenant.JSON(t, &usage, "usage", first)
			return usage.Number("total.runningSeconds") > 12
		})
		second := tenant.Create(t, small()...)
		expect(t, "workers of the "+team+" team", len(map[worker]bool{tenant.ownerOf(t, first): true, tenant.ownerOf(t, second): true}), c.workers)
		tenant.CLI(t, "rm", first, second)
	}
}

func crashedWorkerKeepsItsDisk(t *testing.T, f *fleet) {
	r, w := f.release(t), newWork(t, f.client)
	f.CLI(t, "archive", "sync")
	w.write(t, f.client)
	f.Exec(t, w.id, "sync")
	// On cgroup v1 a frozen guest could keep the container from ending.
	f.CLI(t, "pause", w.id)
	owner := f.ownerOf(t, w.id)
	r.exec(t, owner, "kill -KILL $(cut -d' ' -f1 /proc/1/task/1/children)")
	harness.Until(t, "the container is restarted", func() bool { return r.podOf(t, owner).Status.ContainerStatuses[0].RestartCount == 1 })
	f.Refill(t)

	f.WantOutput(t, w.id, "md5sum <work; "+harness.CountLine, w.file+"\n0")
	f.WaitEvent(t, w.id, "memory-lost")
	expect(t, "moves", len(f.EventsOfType(t, w.id, "move")), 0)
}

func poolRunsUnderItsRuntimeClass(t *testing.T, f *fleet) {
	r := f.release(t)
	r.pools["private"]["runtimeClassName"], r.pools["private"]["data"] = kube.SecondRuntime, kube.Map{"kind": "emptyDir"}
	r.scale(t, "private", 1)
	defer r.scale(t, "private", 0)
	runtimeOf := func(f *fleet, id string) string {
		pod := r.podOf(t, f.ownerOf(t, id))
		return strings.Join(r.cluster.NodeOf(t, pod).Runtimes(t, pod), " ")
	}
	team := f.forTeam(t, "secret")
	private, ordinary := newWork(t, team.client), newWork(t, f.client)
	expect(t, "the runtime around the team's sandbox", runtimeOf(team, private.id), "crun")
	expect(t, "the runtime around another team's", runtimeOf(f, ordinary.id), "runc")
	f.Fails(t, "private", "create", "--pool", "private")
	// The pod's boundary is around one sandbox, and the team has nowhere else to go.
	team.Fails(t, "private", append([]string{"create"}, small()...)...)

	first := team.ownerOf(t, private.id)
	f.Drain(t, first)
	f.Refill(t)
	private.checkWhole(t, team.client)
	team.wantMoved(t, private.id, first)
	expect(t, "the runtime after a move", runtimeOf(team, private.id), "crun")
	team.CLI(t, "rm", private.id)
}

func budgetAllowsOneEviction(t *testing.T, f *fleet) {
	r, works, workers := f.release(t), f.workOnEach(t), f.Workers(t)
	first, second := r.podOf(t, workers[0]), r.podOf(t, workers[1])
	// With no node to take a successor, the pool stays one short.
	for _, node := range r.cluster.Nodes {
		r.cordon(t, node)
	}
	awaitExit := r.cluster.Hold(t, first)
	harness.Eventually(t, func() error { return r.cluster.Evict(first) })
	awaitExit()
	if err := r.cluster.Evict(second); err == nil || !strings.Contains(err.Error(), "disruption budget") {
		t.Errorf("the last worker's eviction got %v, want a refusal by the budget", err)
	}
	for _, w := range works {
		w.checkWhole(t, f.client)
	}
}

func nodeDrainMovesSandboxes(t *testing.T, f *fleet) {
	r, works := f.release(t), f.workOnEach(t)
	host := f.ownerOf(t, works[0].id)
	node := r.cluster.NodeOf(t, r.podOf(t, host))
	r.cordon(t, node)
	r.cluster.Kubectl(t, "drain", node.Name, "--delete-emptydir-data")
	f.Refill(t)
	for _, w := range works {
		w.checkWhole(t, f.client)
		if r.podOf(t, f.ownerOf(t, w.id)).Spec.NodeName == node.Name {
			t.Errorf("%s is still on %s", w.id, node.Name)
		}
	}
	f.wantMoved(t, works[0].id, host)
}

func scaleDownKeepsSandboxes(t *testing.T, f *fleet) {
	r, works := f.release(t), f.workOnEach(t)
	r.scale(t, "default", 1)
	for _, w := range works {
		w.checkWhole(t, f.client)
	}

	// With no worker and no disk left, all must come from the archive.
	r.scale(t, "default", 0)
	r.removeData(t)
	r.scale(t, "default", 1)
	for _, w := range works {
		w.checkWhole(t, f.client)
	}
}

func ingressServesTheDomain(t *testing.T, f *fleet) {
	r := f.release(t)
	browser := r.cluster.StartIngress(t, r.Release, "wildcard", "sandboxes.test")
	r.values["ingress"] = kube.Map{"enabled": true, "tlsSecret": "wildcard"}
	r.replaceWorkers(t, f.Workers(t))
	id := f.Create(t, small()...)
	f.Exec(t, id, "echo hello >page; python3 -um http.server 8000 >log 2>&1 & until grep -q Serving log; do sleep 0.1; done")
	page := f.CLI(t, "url", id, "8000")
	expect(t, "the form of "+page, strings.HasPrefix(page, "https://8000-"+id+"-") && strings.HasSuffix(page, ".sandboxes.test"), true)
	f.CLI(t, "hibernate", id)

	for address, want := range map[string]string{page + "/page": "hello\n", "https://api.sandboxes.test/torpor/v1/sandboxes": id} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
		must(t, err)
		request.Header.Set("X-API-Key", operatorKey)
		// The controller hears of new pods in its own time.
		harness.Eventually(t, func() error {
			response, err := browser.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK || !strings.Contains(string(body), want) {
				return fmt.Errorf("GET %s: %s: %s", address, response.Status, body)
			}
			return nil
		})
	}
}
