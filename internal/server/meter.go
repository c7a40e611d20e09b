package server

import (
	"context"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"torpor/internal/host/network"
	"torpor/internal/meter"
	"torpor/internal/web/api"
	"torpor/internal/web/dashboard"
	"torpor/internal/webhook"
)

// openMeter comes before sandboxes start, so that it is still there for their last samples.
func (s *server) openMeter(ctx context.Context) error {
	collectors := []prometheus.Collector{
		readyGuests("booted", func() int { booted, _ := s.manager.ReadyGuests(); return booted }),
		readyGuests("blank", func() int { _, blank := s.manager.ReadyGuests(); return blank }),
	}
	if s.member != nil {
		collectors = append(collectors, s.member)
	}
	finals := &meter.Finals{}
	m, err := meter.Open(ctx, meter.Options{
		Store: s.store, Log: s.log, RatesFile: s.data.Join("rates.toml"), DiskBytes: s.host.Disks.Allocated, Collectors: collectors,
		Samples: s.manager.Samples, Finals: finals,
	})
	if err != nil {
		return err
	}
	s.manager.OnFinalSample = finals.Add
	s.api.Meter, s.e2b.Meter = m, m

	outlasting := context.WithoutCancel(ctx)
	life, stop := context.WithCancel(outlasting)
	var running sync.WaitGroup
	running.Go(func() { m.Run(life) })
	s.onClose(func() error {
		stop()
		running.Wait()
		return m.Flush(outlasting)
	})
	return s.openWebhooks(ctx)
}

func readyGuests(kind string, count func() int) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "torpor_ready_guests", Help: "Guests that were started ahead and wait for a sandbox.", ConstLabels: prometheus.Labels{"kind": kind},
	}, func() float64 { return float64(count()) })
}

func (s *server) openWebhooks(ctx context.Context) error {
	reach, err := network.NewReach(s.config.AllowPrivate)
	if err != nil {
		return err
	}
	s.api.Webhooks, err = webhook.Open(ctx, webhook.Options{Store: s.store, Log: s.log, Reachable: reach.Allows, Describe: api.DescribeEvent, Leads: s.workers.Leads})
	if err != nil {
		return err
	}
	s.onClose(func() error { s.api.Webhooks.Close(); return nil })
	return nil
}

// routeDashboard adds what operators look at: the dashboard and Prometheus's route.
func (s *server) routeDashboard(context.Context) error {
	s.mux.HandleFunc("GET "+dashboard.Prefix, dashboard.Serve)
	s.mux.Handle("GET /{$}", http.RedirectHandler(dashboard.Prefix, http.StatusFound))
	s.mux.HandleFunc("GET /metrics", api.New(s.api).ServeMetrics)
	return nil
}
