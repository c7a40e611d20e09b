//go:build costs

package cluster

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"torpor/test/harness"
)

// tally holds counters by name.
type tally map[string]float64

// costMeter reads what the workers have asked of PostgreSQL and S3, and of their own CPUs.
type costMeter struct {
	*fleet
	mu sync.Mutex
	s3 tally
}

// countS3 must come before the fleet is deployed.
func (m *costMeter) countS3(t *testing.T) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: m.bucket.Address})
	counter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		m.s3["S3 "+r.Method]++
		m.s3["S3 MB sent"] += float64(max(r.ContentLength, 0)) / 1e6
		m.mu.Unlock()
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(counter.Close)
	address := counter.Listener.Addr().String()
	m.bucket.URL, m.bucket.Address = strings.Replace(m.bucket.URL, m.bucket.Address, address, 1), address
}

func (m *costMeter) read(t *testing.T) tally {
	// PostgreSQL's counters lag by up to ten seconds.
	time.Sleep(11 * time.Second)
	now := tally{"seconds": float64(time.Now().UnixMilli()) / 1000}
	for name, query := range map[string]string{
		"queries and transactions": `SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()`,
		"writing transactions":     `SELECT pg_snapshot_xmax(pg_current_snapshot())`,
		"events":                   `SELECT COUNT(*) FROM events`,
		"bytes of history":         `SELECT (SELECT SUM(pg_column_size(e.*)) FROM events e) + (SELECT SUM(pg_column_size(a.*)) FROM usage_accounts a)`,
	} {
		now[name], _ = strconv.ParseFloat(m.postgres.Query(t, m.database, query), 64)
	}
	for _, w := range m.Workers(t) {
		now["server CPU seconds"] += metric(t, w, "process_cpu_seconds_total")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, count := range m.s3 {
		now[name] = count
	}
	return now
}

// measure returns what work added to each counter, less the given rates at rest, divided by count.
func (m *costMeter) measure(t *testing.T, atRest tally, count int, work func()) tally {
	before := m.read(t)
	work()
	after := m.read(t)
	cost := tally{}
	for name := range after {
		cost[name] = (after[name] - before[name] - atRest[name]*(after["seconds"]-before["seconds"])) / float64(count)
	}
	return cost
}

func report(t *testing.T, what string, cost tally) {
	var lines []string
	for name, value := range cost {
		lines = append(lines, fmt.Sprintf("  %-26s %.3f", name, value))
	}
	slices.Sort(lines)
	t.Logf("%s\n%s", what, strings.Join(lines, "\n"))
}

func median(t *testing.T, rounds int, work func(round int)) time.Duration {
	t.Helper()
	var times []time.Duration
	for round := range rounds {
		start := time.Now()
		work(round)
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return times[rounds/2].Round(100 * time.Microsecond)
}

// TestCosts prints the figures behind the capacity plan in docs/capacity.md.
func TestCosts(t *testing.T) {
	const sandboxes = 20
	m := &costMeter{fleet: newFleet(t), s3: tally{}}
	m.countS3(t)
	m.deploy(t, deploySpec{Pools: []poolSpec{{Name: "default", Workers: 2}}, Lease: 15 * time.Second})
	first := newWork(t, m.client)
	m.CLI(t, "hibernate", first.id)
	m.CLI(t, "archive", "sync")

	atRest := m.measure(t, nil, 1, func() { time.Sleep(20 * time.Second) })
	seconds := atRest["seconds"]
	for name := range atRest {
		atRest[name] /= seconds
	}
	report(t, "two workers at rest, each second", atRest)
	report(t, "one life", m.measure(t, atRest, sandboxes, func() {
		for range sandboxes {
			m.live(t)
		}
	}))

	first.check(t, m.client)
	m.CLI(t, "archive", "sync")
	const copies = 10
	for what, pause := range map[string]bool{"a write and its copy": false, "a write, a pause, and the copy of files and memory": true} {
		report(t, what, m.measure(t, atRest, copies, func() {
			for range copies {
				first.write(t, m.client)
				if pause {
					m.CLI(t, "pause", first.id)
				}
				m.CLI(t, "archive", "sync")
			}
		}))
	}

	owner := m.ownerOf(t, first.id)
	for _, w := range m.Workers(t) {
		t.Logf("a command through the owner (%v): %v", w == owner, median(t, 100, func(int) { m.runTrue(t, w, first.id) }))
	}
	m.timeMoves(t, sandboxes/2)
}

// live is one sandbox's life: ten pauses, a copy while it is awake, and one hibernation that is archived.
func (m *costMeter) live(t *testing.T) {
	w := newWork(t, m.client)
	m.CLI(t, "archive", "sync")
	for range 10 {
		m.CLI(t, "pause", w.id)
		w.check(t, m.client)
	}
	m.CLI(t, "hibernate", w.id)
	m.CLI(t, "archive", "sync")
	w.checkWhole(t, m.client)
	m.CLI(t, "rm", w.id)
}

func (*costMeter) runTrue(t *testing.T, at worker, id string) {
	response := at.direct().HTTP(t, http.MethodPost, "/torpor/v1/sandboxes/"+id+"/exec", harness.Object{"line": "true"})
	expect(t, "the status, with "+response.Body, response.Status, http.StatusOK)
}

func (m *costMeter) timeMoves(t *testing.T, count int) {
	host, there, _ := m.crowd(t, count)
	for _, w := range there {
		m.Exec(t, w.id, "head -c 64M /dev/urandom >/dev/shm/held")
		m.CLI(t, "pause", w.id)
	}
	t.Logf("a drain of %d sandboxes that each hold 64 MiB of random bytes: %v", count, median(t, 1, func(int) { m.Drain(t, host) }))
	next := m.Workers(t)[0]
	t.Logf("the first command after that: %v", median(t, count, func(round int) { m.runTrue(t, next, there[round].id) }))
	for _, w := range there {
		w.checkWhole(t, m.client)
	}
}
