package api

import (
	"context"
	"net/http"
	"strings"

	"torpor/internal/meter"
	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/team/auth"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

// GetUsage adds up and prices usage.
func (s *Server) GetUsage(w http.ResponseWriter, r *http.Request, params apiv1.GetUsageParams) error {
	query := meter.Query{By: params.By, From: params.Since, To: params.Until, Team: params.Team, Sandbox: params.Sandbox, Labels: map[string]string{}}
	for _, label := range params.Label {
		key, value, found := strings.Cut(label, "=")
		if !found {
			return sandbox.Errorf(sandbox.Invalid, "label %.100q must be written as KEY=VALUE", label)
		}
		query.Labels[key] = value
	}
	if params.Top < 0 {
		return sandbox.Errorf(sandbox.Invalid, "top must be at least 1")
	}
	report, err := s.Meter.Report(withUsageSight(r.Context()), query)
	rows := report.Rows
	if params.Top > 0 {
		rows = rows[:min(params.Top, len(rows))]
	}
	return respond(w, http.StatusOK, apiv1.UsageReport{
		By: report.By, Since: report.From.UTC(), Until: report.To.UTC(), Groups: len(report.Rows),
		Rows: httpx.Map(rows, usageView), Total: usageView(&report.Total), Cost: report.Cost, CostProblem: report.CostProblem,
	}, err)
}

// GetStateTotals counts the team's sandboxes by state.
func (s *Server) GetStateTotals(w http.ResponseWriter, r *http.Request) error {
	totals, err := s.Meter.StateTotals(r.Context(), sandbox.ActorOf(r.Context()).Team)
	return respond(w, http.StatusOK, apiv1.StateTotalList{States: httpx.Map(totals, func(t store.StateTotal) apiv1.StateTotal {
		return apiv1.StateTotal{State: string(t.State), Sandboxes: t.Sandboxes, CPUs: t.CPUs, MemoryBytes: t.MemoryBytes, StoredBytes: t.StoredBytes}
	})}, err)
}

// GetTimeline returns a sandbox's states and use over time.
func (s *Server) GetTimeline(w http.ResponseWriter, r *http.Request, ref string, params apiv1.GetTimelineParams) error {
	timeline, err := s.Meter.Timeline(r.Context(), ref, params.Since)
	return respond(w, http.StatusOK, apiv1.Timeline{
		Since: timeline.From.UTC(), Until: timeline.To.UTC(), StepSeconds: timeline.Step.Seconds(),
		Points: httpx.Map(timeline.Points, func(p meter.Point) apiv1.TimelinePoint {
			return apiv1.TimelinePoint{Time: p.Time.UTC(), CPUPercent: p.CPUPercent, MemoryBytes: p.MemoryBytes, DiskBytes: p.DiskBytes}
		}),
		States: httpx.Map(timeline.Stays, func(stay meter.Stay) apiv1.TimelineState {
			return apiv1.TimelineState{State: string(stay.State), Since: stay.From.UTC(), Until: stay.To.UTC()}
		}),
	}, err)
}

// ServeMetrics answers Prometheus, which expects its route outside Prefix.
func (s *Server) ServeMetrics(w http.ResponseWriter, r *http.Request) {
	actor, err := s.authenticate(w, r)
	if err != nil {
		s.Fail(w, r, err)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	s.Meter.ServeMetrics(w, r.WithContext(withUsageSight(sandbox.WithActor(r.Context(), actor))))
}

// withUsageSight lets an operator see every team's usage. The context that it returns has system rights, so pass
// it only to the meter.
func withUsageSight(ctx context.Context) context.Context {
	actor := sandbox.ActorOf(ctx)
	actor.System = auth.IsOperator(actor)
	return sandbox.WithActor(ctx, actor)
}

func usageView(row *meter.Row) apiv1.UsageRow {
	view := apiv1.UsageRow{
		Key: row.Key, Sandboxes: row.Sandboxes,
		CPUSeconds: row.CPUSeconds, BusySeconds: row.BusySeconds, DutyCycle: row.DutyCycle(),
		RunningSeconds: row.RunningSeconds, PausedSeconds: row.PausedSeconds, HibernatedSeconds: row.HibernatedSeconds,
		ExpiredSeconds: row.ExpiredSeconds, WallSeconds: row.WallSeconds(),
		ProvisionedByteSeconds: row.ProvisionedByteSeconds, ResidentByteSeconds: row.ResidentByteSeconds,
		StoredBytes: row.StoredBytes, StoredByteSeconds: row.AwakeByteSeconds + row.AsleepByteSeconds, StoredAsleepByteSeconds: row.AsleepByteSeconds,
		Creations: row.Creations, Wakes: row.Wakes, WakeSeconds: row.WakeSeconds, SentBytes: row.SentBytes, ReceivedBytes: row.ReceivedBytes,
		Costs: row.Costs,
	}
	if a := row.Account; a != nil {
		view.Sandbox = &apiv1.UsageSandbox{Name: a.Name, Team: a.Team, State: string(a.State), Labels: a.Labels, CPUs: a.CPUs, MemoryBytes: a.MemoryBytes}
	}
	return view
}
