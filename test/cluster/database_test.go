//go:build database

package cluster

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"torpor/test/harness"
	"torpor/test/postgres"
)

// deployLinked deploys workers that reach PostgreSQL through a link.
func (f *fleet) deployLinked(t *testing.T, workers int, lease time.Duration) *postgres.Link {
	t.Helper()
	link := postgres.NewLink(t, f.postgres)
	f.databaseAddress = link.Address()
	f.deploy(t, deploySpec{Pools: []poolSpec{{Name: "default", Workers: workers}}, Lease: lease, Flags: []string{slimByDefault}})
	return link
}

func TestDatabaseFailover(t *testing.T) {
	f := newFleet(t)
	standby, reader := f.postgres.Standby(t), f.postgres.Standby(t)
	link := f.deployLinked(t, 2, shortLease)
	f.run(t, "a worker that stays cut off", func(t *testing.T, f *fleet) {
		cutOff(t, f, func(w worker) (heal func()) {
			waitWitnesses(t, f)
			f.postgres.Stop(t)
			time.Sleep(shortLease * 3 / 2)
			expect(t, "whether its guests run on", metric(t, w, "torpor_worker_lease_held"), 1)
			heal = f.cutFromDatabase(w)
			f.postgres.Start(t)
			other := f.workerWhere(t, "but the owner", func(other worker) bool { return other != w }).direct()
			harness.Until(t, "the other worker is back", func() bool { return other.Try("workers").Code == 0 })
			// At first it would pass requests to the owner. After that it claims as soon as it may.
			time.Sleep(shortLease * 3 / 4)
			return heal
		})
	})
	f.run(t, "a request in flight at a dead worker", func(t *testing.T, f *fleet) {
		id := f.Create(t, small()...)
		f.Exec(t, id, `python3 -uc 'import socket, time
s = socket.create_server(("", 8000)); print("listening")
while b"GET" not in (c := s.accept()[0]).recv(99): pass
print("asked"); time.sleep(999)' >log 2>&1 & until grep -q listening log; do sleep 0.1; done`)
		owner := f.ownerOf(t, id)
		request := portRequest(t, f.client, f.workerWhere(t, "but the owner", func(w worker) bool { return w != owner }), id)
		answered := make(chan harness.Response, 1)
		go func() { answered <- harness.Do(t, request) }()
		f.Exec(t, id, "until grep -q asked log; do sleep 0.1; done")
		f.Partition(t, owner)
		defer f.Destroy(t, owner)
		response := <-answered
		if response.Status != http.StatusServiceUnavailable || response.Header.Get("Should-Retry") != "false" {
			t.Errorf("it got %+v, want a 503 that must not be repeated", response)
		}
	})
	f.run(t, "a promoted standby", func(t *testing.T, f *fleet) { promotedStandby(t, f, link, standby, reader) })
}

func waitWitnesses(t *testing.T, f *fleet) {
	t.Helper()
	for _, w := range f.Workers(t) {
		harness.Until(t, w.Name+" has its witness", func() bool { return metric(t, w, "torpor_worker_witnesses") == 1 })
	}
}

// promotedStandby fails over as a managed service may: the primary dies, and for a while its name leads to a reader.
func promotedStandby(t *testing.T, f *fleet, link *postgres.Link, standby, reader *postgres.Server) {
	f.postgres.AwaitStandbys(t, 2)
	awake, asleep := newWork(t, f.client, "--on-start", heartbeat), newWork(t, f.client)
	f.CLI(t, "hibernate", asleep.id)
	owner, workers, events := f.ownerOf(t, awake.id), f.Workers(t), f.Events(t, asleep.id)
	waitWitnesses(t, f)

	link.LeadTo(reader)
	f.postgres.Crash()
	crashedAt := time.Now()
	standby.Promote(t)
	defer link.LeadTo(standby)
	for ; time.Since(crashedAt) < 3*shortLease; time.Sleep(time.Second) {
		awake.check(t, owner.direct())
	}
	f.Fails(t, "database", "create")
	link.LeadTo(standby)
	ledAt := time.Now()
	for _, w := range workers {
		harness.Until(t, w.Name+" is back", func() bool { return w.direct().Try("workers").Code == 0 })
		waitWorkerState(t, w.direct(), w, "ready")
	}
	t.Logf("the database was away for %v, and all workers were back %v later", ledAt.Sub(crashedAt), time.Since(ledAt))

	awake.checkWhole(t, f.client)
	asleep.checkWhole(t, f.client)
	expect(t, "the worker of the awake sandbox", f.ownerOf(t, awake.id), owner)
	expect(t, "the sleeper's earlier events", fmt.Sprint(f.Events(t, asleep.id)[:len(events)]), fmt.Sprint(events))
	newWork(t, f.client)
	// A freeze would have lasted over two leases.
	gap := f.Exec(t, awake.id, `awk 'NR > 1 && $1 - last > gap { gap = $1 - last } { last = $1 } END { print gap "s" }' beats.*`)
	if longest, err := time.ParseDuration(gap); err != nil || longest > shortLease {
		t.Errorf("the guest stood still for %s", gap)
	}
	t.Logf("the longest gap between its heartbeats, of 0.1 s, was %s", gap)
}

func portRequest(t *testing.T, c *client, at worker, id string) *http.Request {
	t.Helper()
	address, err := url.Parse(c.CLI(t, "url", id, "8000"))
	must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, at.URL, nil)
	must(t, err)
	request.Host = address.Host
	return request
}

func TestDatabaseFarAway(t *testing.T) {
	f := newFleet(t)
	link := f.deployLinked(t, 1, safeLease)
	host := f.Workers(t)[0]
	f.run(t, "no request waits for it", func(t *testing.T, _ *fleet) { needNoDatabase(t, link, host, host.direct(), func() {}) })
	f.run(t, "nor under a quota", func(t *testing.T, f *fleet) {
		team := host.direct().As(newKey(t, f.client, "limited").String("secret"))
		f.CLI(t, "quota", "set", "limited", "--awake", "3")
		awaitSpare := func() {
			harness.Until(t, "the worker has one spare admission, and has stored every wake", func() bool {
				team.List(t, "ls")
				return f.postgres.Query(t, f.database, `SELECT COUNT(*) FROM admissions`) == "1"
			})
		}
		id := needNoDatabase(t, link, host, team, awaitSpare)
		team.CLI(t, "pause", id)
		awaitSpare()
		expect(t, "the team's awake sandboxes", team.List(t, "quota", "ls")[0].Number("use.awake"), 0)
		ids := []string{id}
		for range 3 {
			ids = append(ids, team.Create(t, small()...))
		}
		team.Fails(t, "quota of 3 awake", "exec", id, "--", "true")
		team.CLI(t, append([]string{"rm"}, ids...)...)
	})
	f.run(t, "a command on a paused sandbox at 80 ms", func(t *testing.T, _ *fleet) { timeCommands(t, link, host.direct()) })
}

// needNoDatabase makes each kind of request while no byte passes to or from the database. It calls settle before each.
func needNoDatabase(t *testing.T, link *postgres.Link, host worker, c *client, settle func()) (id string) {
	const name, autoPause = "far-away", time.Second
	id = c.Create(t, small("--name", name, "--auto-pause", autoPause.String())...)
	c.Exec(t, id, "echo text >file; python3 -um http.server 8000 >log 2>&1 & until grep -q Serving log; do sleep 0.1; done")
	port := portRequest(t, c, host, id)
	withoutDatabase := func(what string, request func()) {
		t.Helper()
		settle()
		resume := link.Stall()
		defer resume()
		limit := time.AfterFunc(safeLease/3, resume)
		if request(); !limit.Stop() {
			t.Errorf("%s waited for the database", what)
		}
	}
	for kind, request := range map[string]func(){
		"a command":         func() { c.WantOutput(t, id, "cat file", "text") },
		"a command by name": func() { c.WantOutput(t, name, "cat file", "text") },
		"a file call":       func() { c.CLI(t, "cp", id+":file", t.TempDir()) },
		"a port request":    func() { expect(t, "the port's status", harness.Do(t, port).Status, http.StatusOK) },
	} {
		c.WaitState(t, id, "paused")
		withoutDatabase(kind+" to a paused sandbox, and then a running one", func() { request(); request() })
	}
	c.WaitState(t, id, "paused")
	c.CLI(t, "keep-awake", id, "--for", "3s")
	pauses := len(c.EventsOfType(t, id, "pause"))
	withoutDatabase("a command to a sandbox whose pause is being stored", func() {
		time.Sleep(3*time.Second + 5*autoPause)
		c.WantOutput(t, id, "cat file", "text")
	})
	var path []string
	for _, event := range c.Events(t, id) {
		if kind := event.String("type"); kind == "pause" || kind == "wake" {
			path = append(path, kind)
		}
	}
	if !strings.HasPrefix(strings.Repeat("pause wake ", len(path)), strings.Join(path, " ")) || len(path) < 2*(pauses+1) {
		t.Errorf("its pauses and wakes were stored as %v, want over %d of each, in turn", path, pauses)
	}
	return id
}

// timeCommands only logs, since tests assert no speed.
func timeCommands(t *testing.T, link *postgres.Link, c *client) {
	const rounds, far = 15, 80 * time.Millisecond
	id, took := c.Create(t, small()...), map[time.Duration][]time.Duration{}
	for range rounds {
		for _, roundTrip := range []time.Duration{0, far} {
			link.SetRoundTrip(roundTrip)
			c.CLI(t, "pause", id)
			began := time.Now()
			response := c.HTTP(t, http.MethodPost, "/torpor/v1/sandboxes/"+id+"/exec", harness.Object{"line": "true"})
			took[roundTrip] = append(took[roundTrip], time.Since(began))
			expect(t, "the status, with "+response.Body, response.Status, http.StatusOK)
		}
	}
	link.SetRoundTrip(0)
	slices.Sort(took[0])
	slices.Sort(took[far])
	t.Logf("the median is %v nearby, and %v at %v from the database", took[0][rounds/2], took[far][rounds/2], far)
}
