package meter

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"torpor/internal/sandbox"
)

const teamLabel = "team"

// latencyBuckets reach from a thaw to a fetch from the archive.
var latencyBuckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}

// metrics count from the server's start. No label names a sandbox: there may be millions.
type metrics struct {
	registry   *prometheus.Registry
	cpu        *prometheus.CounterVec
	events     *prometheus.CounterVec
	wakes      *prometheus.HistogramVec
	creates    *prometheus.HistogramVec
	hibernates *prometheus.HistogramVec
}

func newMetrics(others []prometheus.Collector) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(others...)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return promauto.With(registry).NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: latencyBuckets}, labels)
	}
	return &metrics{
		registry:   registry,
		cpu:        counter("torpor_cpu_seconds_total", "CPU time used by sandboxes, without saving and restoring.", teamLabel),
		events:     counter("torpor_events_total", "Sandbox events.", teamLabel, "type", "cause", "outcome"),
		wakes:      histogram("torpor_wake_duration_seconds", "Time taken to wake a sandbox, by the state that it left.", teamLabel, "from"),
		creates:    histogram("torpor_create_duration_seconds", "Time taken to create a sandbox.", teamLabel),
		hibernates: histogram("torpor_hibernate_duration_seconds", "Time taken to hibernate a sandbox.", teamLabel),
	}
}

func (m *metrics) observe(event sandbox.Event) {
	outcome := "ok"
	switch {
	case event.Error != "":
		outcome = "failed"
	case isWake(event):
		m.wakes.WithLabelValues(event.Team, string(event.From)).Observe(event.Duration.Seconds())
	case event.Type == sandbox.EventCreate:
		m.creates.WithLabelValues(event.Team).Observe(event.Duration.Seconds())
	case event.Type == sandbox.EventHibernate:
		m.hibernates.WithLabelValues(event.Team).Observe(event.Duration.Seconds())
	}
	m.events.WithLabelValues(event.Team, string(event.Type), string(event.Cause), outcome).Inc()
}

// ServeMetrics answers a Prometheus scrape with what the request's actor sees.
func (m *Meter) ServeMetrics(w http.ResponseWriter, r *http.Request) {
	gather := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return m.gather(r.Context()) })
	promhttp.HandlerFor(gather, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

func (m *Meter) gather(ctx context.Context) ([]*dto.MetricFamily, error) {
	m.refresh(ctx, "")
	sources := prometheus.Gatherers{m.metrics.registry}
	// A worker's own metrics, such as that of its lease, matter most while the database is away.
	if gauges, err := m.gauges(ctx); err == nil {
		sources = append(sources, gauges)
	} else if sandbox.KindOf(err) != sandbox.Unavailable {
		return nil, err
	}
	families, err := sources.Gather()
	if err != nil {
		return nil, fmt.Errorf("gather metrics: %w", err)
	}
	// A series with no team describes the whole server, and only the system sees the empty team.
	actor := sandbox.ActorOf(ctx)
	for _, family := range families {
		family.Metric = slices.DeleteFunc(family.Metric, func(metric *dto.Metric) bool { return !actor.Sees(teamOf(metric)) })
	}
	return slices.DeleteFunc(families, func(family *dto.MetricFamily) bool { return len(family.GetMetric()) == 0 }), nil
}

func teamOf(metric *dto.Metric) string {
	for _, label := range metric.GetLabel() {
		if label.GetName() == teamLabel {
			return label.GetValue()
		}
	}
	return ""
}

// gauges are read afresh for each scrape.
func (m *Meter) gauges(ctx context.Context) (prometheus.Gatherer, error) {
	totals, err := m.opts.Store.StateTotals(ctx, "")
	if err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	sandboxes := gauge("torpor_sandboxes", "Sandboxes in each state.", teamLabel, "state")
	cpus := gauge("torpor_provisioned_cpus", "CPU limits of the sandboxes in each state.", teamLabel, "state")
	provisioned := gauge("torpor_provisioned_memory_bytes", "Memory limits of the sandboxes in each state.", teamLabel, "state")
	stored := gauge("torpor_stored_bytes", "Disks and memory images of sandboxes.", teamLabel)
	resident := gauge("torpor_resident_memory_bytes", "Host memory held by running and paused sandboxes.", teamLabel)
	for _, total := range totals {
		// An empty state reads zero rather than vanishing from graphs.
		for _, state := range []sandbox.State{sandbox.Running, sandbox.Paused, sandbox.Hibernated, sandbox.Expired} {
			sandboxes.WithLabelValues(total.Team, string(state))
		}
		resident.WithLabelValues(total.Team)
		sandboxes.WithLabelValues(total.Team, string(total.State)).Set(float64(total.Sandboxes))
		cpus.WithLabelValues(total.Team, string(total.State)).Set(float64(total.CPUs))
		provisioned.WithLabelValues(total.Team, string(total.State)).Set(float64(total.MemoryBytes))
		stored.WithLabelValues(total.Team).Add(float64(total.StoredBytes))
	}
	for _, sample := range m.opts.Samples(func(string) bool { return true }) {
		resident.WithLabelValues(sample.Team).Add(float64(sample.MemoryBytes))
	}
	return registry, nil
}
