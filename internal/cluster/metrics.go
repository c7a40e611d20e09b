package cluster

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// For refusalMemory after a pool has refused a sandbox, its workers report refusedLoad.
	refusalMemory = time.Minute
	refusedLoad   = 2
)

var (
	loadMetric = prometheus.NewDesc("torpor_worker_load",
		"The largest share in use of this worker's memory, CPUs and sandboxes; 2 for a minute after its pool was full.", []string{"pool"}, nil)
	refusalsMetric = prometheus.NewDesc("torpor_placement_refusals_total",
		"Creates and wakes that this worker refused because a pool was full.", []string{"pool"}, nil)
	leaseMetric     = prometheus.NewDesc("torpor_worker_lease_held", "0 while this worker's sandboxes are frozen for want of its lease.", nil, nil)
	witnessesMetric = prometheus.NewDesc("torpor_worker_witnesses",
		"The workers that can keep this one's sandboxes running through a failover of the database. With 0 they would freeze.", nil, nil)
)

// Describe implements prometheus.Collector.
func (m *Member) Describe(out chan<- *prometheus.Desc) {
	for _, metric := range []*prometheus.Desc{loadMetric, refusalsMetric, leaseMetric, witnessesMetric} {
		out <- metric
	}
}

// Collect implements prometheus.Collector.
func (m *Member) Collect(out chan<- prometheus.Metric) {
	load, held := Fullness(m.Self()), 0.0
	for _, w := range m.view() {
		if w.Pool == m.opts.Pool && w.SinceRefusal < refusalMemory {
			load = refusedLoad
		}
	}
	if m.CheckLease() == nil {
		held = 1
	}
	out <- prometheus.MustNewConstMetric(loadMetric, prometheus.GaugeValue, load, m.opts.Pool)
	out <- prometheus.MustNewConstMetric(leaseMetric, prometheus.GaugeValue, held)
	out <- prometheus.MustNewConstMetric(witnessesMetric, prometheus.GaugeValue, float64(len(m.neededWitnesses())))
	m.mu.Lock()
	defer m.mu.Unlock()
	for pool, count := range m.refusals {
		out <- prometheus.MustNewConstMetric(refusalsMetric, prometheus.CounterValue, float64(count), pool)
	}
}
