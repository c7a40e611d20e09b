package cluster

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"torpor/test/harness"
)

const batchLimit = 2

// TestPools has one worker in each pool, so that a scenario can say where a sandbox goes.
func TestPools(t *testing.T) {
	f := newFleet(t)
	movedIn := liveOnOneMachine(t, f.bucket)
	flags := []string{slimByDefault, "--allow-private", f.backend.Host(t), "--region-domain", "south=" + southDomain}
	f.deploy(t, deploySpec{Lease: safeLease, Flags: flags, Pools: []poolSpec{
		{Name: "default", Region: "north", Workers: 1},
		{Name: "batch", Region: "south", Workers: 1, MaxSandboxes: batchLimit},
		{Name: "private", Region: "north", Workers: 1, Teams: []string{"secret"}},
	}})
	f.run(t, "a single machine moves in", movedIn)
	f.run(t, "placement", placement)
	f.run(t, "regions", moveBetweenRegions)
	if long {
		f.run(t, "regions with the archive away", moveNeedsTheArchive)
	}
	f.run(t, "doctor", doctorWritesToBothServices)
	f.run(t, "templates", templatesEverywhere)
	f.run(t, "snapshots", snapshotsEverywhere)
	f.run(t, "volumes", volumesEverywhere)
	f.run(t, "storage quota", storageQuotaEverywhere)
	f.run(t, "threads", threadsEverywhere)
	f.run(t, "hang-ups", hangUpsEverywhere)
	f.run(t, "keys", keysEverywhere)
	f.run(t, "usage and events", usageAndEventsEverywhere)
	f.run(t, "webhooks", webhooksArriveOnce)
	f.run(t, "ports", portsEverywhere)
	f.run(t, "ssh, gRPC, diffs and resizes", accessEverywhere)
	f.run(t, "peer port", peerPortRefusesStrangers)
	f.run(t, "full", fullPoolRefuses)
}

func newKey(t *testing.T, c *client, team string) (key harness.Object) {
	t.Helper()
	c.JSON(t, &key, "key", "create", "--team", team)
	return key
}

// slimByDefault spares a fleet the upload of all of base to its archive.
const slimByDefault = "--default-template=slim"

// liveOnOneMachine fills an archive from a server without PostgreSQL, and returns the check of a cluster that has it.
func liveOnOneMachine(t *testing.T, bucket harness.Bucket) func(*testing.T, *fleet) {
	single := harness.StartWith(t, harness.Options{Flags: []string{slimByDefault, "--archive", bucket.URL}, Env: bucket.Env})
	teamKey := newKey(t, single, "research").String("secret")
	team := single.As(teamKey)
	w := newWork(t, team, "--name", "veteran")
	snapshot, copied := team.CLI(t, "snapshot", "create", w.id), *w
	single.Stop(t)

	return func(t *testing.T, f *fleet) {
		team := f.As(teamKey)
		expect(t, "the id under the old name", team.Inspect(t, "veteran").String("id"), w.id)
		w.checkWhole(t, team)
		copied.id = team.Create(t, "--snapshot", snapshot)
		copied.checkWhole(t, team)
		team.Fails(t, "operator", "workers")
		f.As(single.Key).CLI(t, "workers")
		team.CLI(t, "rm", w.id)
	}
}

func (f *fleet) workerOfPool(t *testing.T, pool string) worker {
	t.Helper()
	return f.workerWhere(t, "is in pool "+pool, func(w worker) bool { return w.Pool == pool })
}

func placement(t *testing.T, f *fleet) {
	reserved := f.As(newKey(t, f.client, "secret").String("secret"))
	wantPlace := func(c *client, id, pool, region string) {
		t.Helper()
		sandbox := c.Inspect(t, id)
		expect(t, "worker, pool and region", [3]string{sandbox.String("worker"), sandbox.String("pool"), sandbox.String("region")},
			[3]string{f.workerOfPool(t, pool).Name, pool, region})
		c.CLI(t, "rm", id)
	}
	wantPlace(f.client, f.Create(t, small("--region", "north")...), "default", "north")
	wantPlace(f.client, f.Create(t, small("--pool", "batch", "--region", "south")...), "batch", "south")
	wantPlace(reserved, reserved.Create(t, small("--region", "north")...), "private", "north")
	viaE2B := f.HTTP(t, http.MethodPost, "/sandboxes", harness.Object{
		"templateID": "slim", "metadata": harness.Object{"torpor.pool": "batch", "torpor.region": "south"},
	})
	wantPlace(f.client, viaE2B.Object(t).String("sandboxID"), "batch", "south")

	f.Fails(t, "private", "create", "--pool", "private")
	reserved.Fails(t, "batch", "create", "--pool", "batch")
	f.Fails(t, "nowhere", "create", "--pool", "nowhere")
	f.Fails(t, "south", "create", "--region", "south")
	expect(t, "sandboxes that refusals left", len(f.List(t, "ls"))+len(reserved.List(t, "ls")), 0)
}

// metric returns a worker's value of one series, or zero if it has none.
func metric(t *testing.T, w worker, series string) float64 {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, w.URL+"/metrics", nil)
	must(t, err)
	request.Header.Set("Authorization", "Bearer "+operatorKey)
	response := harness.Do(t, request)
	expect(t, "the status of /metrics", response.Status, http.StatusOK)
	for line := range strings.Lines(response.Body) {
		if text, found := strings.CutPrefix(line, series+" "); found {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			must(t, err)
			return value
		}
	}
	return 0
}

func fullPoolRefuses(t *testing.T, f *fleet) {
	const load, refusals = `torpor_worker_load{pool="batch"}`, `torpor_placement_refusals_total{pool="batch"}`
	batch, entry := f.workerOfPool(t, "batch"), f.workerOfPool(t, "default")
	asleep := newWork(t, f.client, "--pool", "batch")
	f.CLI(t, "hibernate", asleep.id)
	var awake []string
	for range batchLimit {
		awake = append(awake, f.Create(t, small("--pool", "batch")...))
	}
	if before := metric(t, batch, load); before > 1 {
		t.Errorf("before any refusal, the load is %v", before)
	}

	response := entry.direct().HTTP(t, http.MethodPost, "/torpor/v1/sandboxes", harness.Object{"pool": "batch"})
	if response.Status != http.StatusTooManyRequests || !strings.Contains(response.Body, "batch") {
		t.Errorf("a create got %d %s, want a 429 that names the pool", response.Status, response.Body)
	}
	harness.Eventually(t, func() error {
		if value, refused := metric(t, batch, load), metric(t, batch, refusals)+metric(t, entry, refusals); value < 2 || refused < 1 {
			return fmt.Errorf("the load is %v, and %v refusals are counted", value, refused)
		}
		return nil
	})
	wake := f.HTTP(t, http.MethodPost, "/torpor/v1/sandboxes/"+asleep.id+"/resume", harness.Object{})
	expect(t, "the status of a wake, with "+wake.Body, wake.Status, http.StatusTooManyRequests)
	expect(t, "sandboxes", len(f.List(t, "ls")), batchLimit+1)

	f.CLI(t, "rm", awake[0])
	harness.Eventually(t, func() error { return wantResult(f.Try("exec", asleep.id, "--", "true"), "") })
	asleep.checkWhole(t, f.client)
}
