package cluster

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"torpor/test/harness"
	"torpor/test/mocknet"
	"torpor/test/postgres"
)

const (
	operatorKey = "e2b_0123456789abcdef0123456789abcdef01234567"
	// safeLease is for scenarios in which no lease should run out, however loaded the machine.
	safeLease = time.Minute
)

// long asks for every scenario at its full size.
var long = os.Getenv("TORPOR_TEST_LONG") != ""

func sized[T any](usual, full T) T {
	if long {
		return full
	}
	return usual
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %#v, want %#v", what, got, want)
	}
}

// fleet is a deployment with its PostgreSQL and S3. As a client, it is the operator at the Service.
type fleet struct {
	deployment
	*client
	backend  backend
	postgres *postgres.Server
	// database is the URL at which the tests reach it.
	database string
	// databaseAddress, if set before deploy, is where the gate leads in place of PostgreSQL itself.
	databaseAddress string
	bucket          harness.Bucket
	// Workers reach PostgreSQL and S3 through these.
	databaseGate, archiveGate *forwarder
}

type client = harness.Server

var databasePorts atomic.Int32

// newFleet has no workers until deploy.
func newFleet(t *testing.T) *fleet {
	t.Helper()
	chosen, found := backends[*backendName]
	if !found {
		t.Fatalf("there is no backend %q", *backendName)
	}
	if chosen.Parallel() {
		t.Parallel()
	}
	return &fleet{
		backend: chosen, bucket: harness.S3(t),
		postgres: postgres.StartOn(t, fmt.Sprint("127.0.0.1:", 15432+databasePorts.Add(1))),
	}
}

// deploy takes the pools, lease and flags from spec, and fills in the rest.
func (f *fleet) deploy(t *testing.T, spec deploySpec) {
	t.Helper()
	host := f.backend.Host(t)
	f.database = f.postgres.NewDatabase(t)
	database, err := url.Parse(f.database)
	must(t, err)
	f.databaseGate, f.archiveGate = forward(t, host, dialing(cmp.Or(f.databaseAddress, database.Host))), forward(t, host, dialing(f.bucket.Address))
	database.Host = f.databaseGate.address()
	spec.Database, spec.Archive = database.String(), strings.Replace(f.bucket.URL, f.bucket.Address, f.archiveGate.address(), 1)
	spec.S3Env, spec.OperatorKey = f.bucket.Env, operatorKey
	spec.Flags = append(spec.Flags, "--dns", mocknet.Host)
	f.deployment = f.backend.Deploy(t, spec)

	// Tests let E2B's clients call nothing but loopback.
	service := strings.TrimPrefix(f.deployment.URL(), "http://")
	if ipOf(service) != "127.0.0.1" {
		service = forward(t, "127.0.0.1", dialing(service)).address()
	}
	f.client = harness.Remote("http://"+service, operatorKey)
}

// run gives a scenario all the workers, whatever the one before did to them.
func (f *fleet) run(t *testing.T, name string, scenario func(*testing.T, *fleet)) {
	t.Run(name, func(t *testing.T) {
		f.Refill(t)
		scenario(t, f)
	})
}

// direct is the operator at one worker.
func (w worker) direct() *client { return harness.Remote(w.URL, operatorKey) }

func (f *fleet) workerWhere(t *testing.T, what string, matches func(worker) bool) worker {
	t.Helper()
	workers := f.Workers(t)
	i := slices.IndexFunc(workers, matches)
	if i < 0 {
		t.Fatalf("no ready worker %s: %v", what, workers)
	}
	return workers[i]
}

func (f *fleet) ownerOf(t *testing.T, id string) worker {
	t.Helper()
	name := f.Inspect(t, id).String("worker")
	return f.workerWhere(t, "is named "+name, func(w worker) bool { return w.Name == name })
}

// small makes a sandbox that is cheap to move, and that sleeps only when told to.
func small(flags ...string) []string {
	return append([]string{"--cpus", "1", "--memory", "256M", "--disk", "256M", "--auto-pause", "never", "--hibernate-after", "never"}, flags...)
}

// work is a sandbox with a file, and a process that counts in its memory.
type work struct {
	id, file string
	count    int
}

func newWork(t *testing.T, c *client, flags ...string) *work {
	t.Helper()
	w := &work{id: c.Create(t, small(flags...)...)}
	c.StartCounter(t, w.id)
	w.write(t, c)
	w.check(t, c)
	return w
}

func (w *work) write(t *testing.T, c *client) {
	t.Helper()
	w.file = c.Exec(t, w.id, "head -c 100000 /dev/urandom >work; md5sum <work")
}

// check wakes the sandbox, and wants its file and its process.
func (w *work) check(t *testing.T, c *client) {
	t.Helper()
	w.count++
	c.WantOutput(t, w.id, "md5sum <work; "+harness.CountLine, fmt.Sprint(w.file, "\n", w.count))
}

// checkWhole is check for a sandbox that must never have been told of a loss.
func (w *work) checkWhole(t *testing.T, c *client) {
	t.Helper()
	w.check(t, c)
	if lost := c.EventsOfType(t, w.id, "memory-lost"); len(lost) > 0 {
		t.Errorf("%s lost nothing, but has the events %v", w.id, lost)
	}
}

// crowd makes sandboxes until one worker has so many. It returns those, and the rest.
func (f *fleet) crowd(t *testing.T, count int) (host worker, there, elsewhere []*work) {
	t.Helper()
	byWorker := map[worker][]*work{}
	for len(there) < count {
		w := newWork(t, f.client)
		host = f.ownerOf(t, w.id)
		there = append(byWorker[host], w)
		byWorker[host] = there
	}
	delete(byWorker, host)
	for _, works := range byWorker {
		elsewhere = append(elsewhere, works...)
	}
	return host, there, elsewhere
}

func (f *fleet) wantMoved(t *testing.T, id string, from worker) {
	t.Helper()
	if f.Inspect(t, id).String("worker") == from.Name || len(f.EventsOfType(t, id, "move")) == 0 {
		t.Errorf("%s did not move from %s, or has no event that says so: %v", id, from.Name, f.Events(t, id))
	}
}

// waitWorkerState waits for what `torpor workers` says of one.
func waitWorkerState(t *testing.T, c *client, w worker, state string) {
	t.Helper()
	harness.Eventually(t, func() error {
		listed := c.List(t, "workers")
		if !slices.ContainsFunc(listed, func(o harness.Object) bool { return o.String("name") == w.Name && o.String("state") == state }) {
			return fmt.Errorf("%s is not %s: %v", w.Name, state, listed)
		}
		return nil
	})
}
