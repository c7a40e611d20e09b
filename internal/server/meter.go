package server

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"torpor/internal/meter"
	"torpor/internal/web/api"
	"torpor/internal/webhook"
)

// openMeter comes before sandboxes start, so that it is still there for their last samples.
func (s *server) openMeter(ctx context.Context) (err error) {
	collectors := []prometheus.Collector{
		readyGuests("booted", func() int { booted, _ := s.pool.Count(); return booted }),
		readyGuests("blank", func() int { _, blank := s.pool.Count(); return blank }),
	}
	if s.member != nil {
		collectors = append(collectors, s.member)
	}
	s.meter, err = meter.Open(ctx, meter.Options{
		Store: s.store, Log: s.log, RatesFile: s.data.Join("rates.toml"), DiskBytes: s.disks.Allocated, Collectors: collectors,
		Samples: s.manager.Samples, Finals: &s.finals,
	})
	if err != nil {
		return err
	}
	s.onClose(func() error { return s.meter.Flush(context.WithoutCancel(ctx)) })
	s.runUntilClose(ctx, s.meter.Run)
	return nil
}

func readyGuests(kind string, count func() int) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "torpor_ready_guests", Help: "Guests that were started ahead and wait for a sandbox.", ConstLabels: prometheus.Labels{"kind": kind},
	}, func() float64 { return float64(count()) })
}

func (s *server) openWebhooks(ctx context.Context) (err error) {
	s.webhooks, err = webhook.Open(ctx, webhook.Options{
		Store: s.store, Log: s.log, Reachable: s.reach.Allows, Describe: api.DescribeEvent, Leads: s.workers.Leads,
	})
	if err == nil {
		s.onClose(func() error { s.webhooks.Close(); return nil })
	}
	return err
}
