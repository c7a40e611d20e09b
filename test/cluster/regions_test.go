package cluster

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"torpor/test/harness"
)

const southDomain = "south.sandboxes.test"

// moveBetweenRegions takes a sandbox to another region and back, while streams are open at both ends.
func moveBetweenRegions(t *testing.T, f *fleet) {
	north, south := f.workerOfPool(t, "default"), f.workerOfPool(t, "batch")
	w := newWork(t, f.client)
	defer f.CLI(t, "rm", w.id)
	f.Exec(t, w.id, "python3 -um http.server 8000 >log 2>&1 & until grep -q Serving log; do sleep 0.1; done")
	portHost := func() string {
		address, err := url.Parse(f.CLI(t, "url", w.id, "8000"))
		must(t, err)
		return address.Host
	}
	firstHost, firstDomain := portHost(), f.Inspect(t, w.id).String("domain")
	var streams []*background
	for _, entry := range []worker{north, south} {
		stream := startBackground(t, entry.direct().Command("exec", w.id, "--reconnect", "1ms", "--", countUntilStopped))
		stream.await(t, "1\n")
		streams = append(streams, stream)
	}
	wantAt := func(host worker, region, domain, state string) {
		t.Helper()
		sandbox := f.Inspect(t, w.id)
		expect(t, "worker, region, domain and state",
			[4]string{sandbox.String("worker"), sandbox.String("region"), sandbox.String("domain"), sandbox.String("state")},
			[4]string{host.Name, region, domain, state})
		expect(t, "E2B's domain", f.HTTP(t, http.MethodGet, "/sandboxes/"+w.id, nil).Object(t).String("domain"), domain)
	}

	f.Fails(t, "region south", "update", w.id, "--region", "south") // Its pool has no worker there.
	f.Fails(t, "private", "update", w.id, "--pool", "private")
	f.Fails(t, "resized", "update", w.id, "--pool", "batch", "--memory", "300M")
	wantAt(north, "north", firstDomain, "running")
	expect(t, "hibernations by refused moves", len(f.EventsOfType(t, w.id, "hibernate")), 0)

	load := startLoad(t)
	load.repeat(func() error {
		w.count++
		return wantResult(f.Try("exec", w.id, "--", harness.CountLine), fmt.Sprintln(w.count))
	})
	f.CLI(t, "update", w.id, "--pool", "batch", "--region", "south")
	wantAt(south, "south", southDomain, "running")
	load.stop()
	expect(t, "the domain of E2B's connect",
		f.HTTP(t, http.MethodPost, "/sandboxes/"+w.id+"/connect", harness.Object{"timeout": 3600}).Object(t).String("domain"), southDomain)
	if !strings.HasSuffix(portHost(), "."+southDomain) {
		t.Errorf("the port is at %s", portHost())
	}
	for _, host := range []string{firstHost, portHost()} {
		for _, entry := range []worker{north, south} {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, entry.URL+"/work", nil)
			must(t, err)
			request.Host = host
			expect(t, "the status of "+host+" at "+entry.Name, harness.Do(t, request).Status, http.StatusOK)
		}
	}

	f.CLI(t, "update", w.id, "--pool", "", "--region", "north")
	wantAt(north, "north", firstDomain, "running")
	f.Exec(t, w.id, "sleep 0.5; touch stop")
	for _, stream := range streams {
		wantWholeCount(t, stream)
	}

	// A sleeper moves without waking.
	f.CLI(t, "hibernate", w.id)
	f.CLI(t, "update", w.id, "--pool", "batch", "--region", "")
	wantAt(south, "south", southDomain, "hibernated")
	w.checkWhole(t, f.client)
	expect(t, "moves", len(f.EventsOfType(t, w.id, "move")), 3)
}

func moveNeedsTheArchive(t *testing.T, f *fleet) {
	w := newWork(t, f.client)
	restore := f.archiveGate.refuse(everyone)
	defer restore()
	w.write(t, f.client)
	f.Fails(t, "was not moved", "update", w.id, "--pool", "batch")
	sandbox := f.Inspect(t, w.id)
	expect(t, "its pool and state", sandbox.String("pool")+" "+sandbox.String("state"), "default running")
	restore()
	f.CLI(t, "update", w.id, "--pool", "batch")
	w.checkWhole(t, f.client)
	f.CLI(t, "rm", w.id)
}
