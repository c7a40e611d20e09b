package meter

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"torpor/internal/meter/cost"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// The groupings. ByLabel is followed by the label's key.
const (
	BySandbox = "sandbox"
	ByTeam    = "team"
	ByDay     = "day"
	ByLabel   = "label:"
)

// allTime is a step that no range crosses.
const allTime = 200 * 365 * day

// Query asks for a report. Zero fields select all that the actor sees.
type Query struct {
	By       string
	From, To time.Time
	Team     string
	// Sandbox is an id or a name.
	Sandbox string
	Labels  map[string]string
}

// Row is the usage of one group.
type Row struct {
	// Key is a sandbox's id, a team, a label's value or a UTC date.
	Key string
	// Account is set when the group is one sandbox.
	Account   *store.Account
	Sandboxes int
	store.Amounts
	// BusySeconds is CPU time divided by each sandbox's CPUs: the time that its work would take at full load.
	BusySeconds float64
	// AwakeCPUSeconds is the CPU time that running sandboxes could have used.
	AwakeCPUSeconds float64
	// ProvisionedByteSeconds is the memory limit over the time running or paused.
	ProvisionedByteSeconds float64
	// StoredBytes is what the group holds now. It is zero for a day.
	StoredBytes int64
	// Costs is the group's share of each card's bill, by the card's name.
	Costs map[string]float64

	// awakeLines is all that there is to price but storage, with a line for each size.
	awakeLines  []cost.Line
	lastCounted string
}

// WallSeconds is the time that the group's sandboxes existed.
func (r Row) WallSeconds() float64 { return r.RunningSeconds + asleepSeconds(r.Amounts) }

// DutyCycle is the share of its CPUs that the group used while running.
func (r Row) DutyCycle() float64 { return min(ratio(r.CPUSeconds, r.AwakeCPUSeconds), 1) }

// Report is usage over a range, grouped and priced.
type Report struct {
	By string
	// From is no earlier than the oldest sandbox in the report, and To no later than now.
	From, To time.Time
	// Rows come in order of date or else of CPU time, most first.
	Rows  []*Row
	Total Row
	// Cost has no bills if the operator's rate cards cannot be read, and CostProblem then says why.
	Cost        cost.Comparison
	CostProblem string
}

// Report adds up the usage that the actor sees.
func (m *Meter) Report(ctx context.Context, query Query) (Report, error) {
	if err := query.complete(sandbox.ActorOf(ctx)); err != nil {
		return Report{}, err
	}
	var only store.Account
	if query.Sandbox != "" {
		var err error
		if only, err = m.find(ctx, cmp.Or(query.Team, sandbox.ActorOf(ctx).Team), query.Sandbox); err != nil {
			return Report{}, err
		}
	}
	m.refresh(ctx, only.SandboxID)
	filter := store.UsageFilter{Team: query.Team, SandboxID: only.SandboxID, From: later(query.From, time.Unix(0, 0)), To: m.now().Add(instant), Step: allTime}
	if !query.To.IsZero() {
		filter.To = earlier(query.To, filter.To)
	}
	if query.By == ByDay {
		filter.Step = day
	}
	accounts, spans, err := m.opts.Store.Usage(ctx, filter)
	if err != nil {
		return Report{}, err
	}
	report, usage := tally(query, filter, slices.DeleteFunc(accounts, query.excludes), spans)
	m.price(&report, usage, sandbox.ActorOf(ctx))
	return report, nil
}

// find returns the account of a sandbox that the actor sees, by its id or its name in team.
func (m *Meter) find(ctx context.Context, team, ref string) (store.Account, error) {
	account, found, err := m.opts.Store.Account(ctx, ref)
	if err == nil && !found {
		account, found, err = m.opts.Store.AccountNamed(ctx, team, ref)
	}
	if err == nil && (!found || !sandbox.ActorOf(ctx).Sees(account.Team)) {
		return store.Account{}, sandbox.Errorf(sandbox.NotFound, "there never was a sandbox %.64q: `torpor usage` lists them all", ref)
	}
	return account, err
}

// complete checks the query, fills in its defaults and confines it to what the actor sees.
func (q *Query) complete(actor sandbox.Actor) error {
	q.By = cmp.Or(q.By, BySandbox)
	if key, isLabel := strings.CutPrefix(q.By, ByLabel); (!isLabel || key == "") && q.By != BySandbox && q.By != ByTeam && q.By != ByDay {
		return sandbox.Errorf(sandbox.Invalid, "cannot group by %.40q: choose sandbox, team, day or label:KEY", q.By)
	}
	if !q.To.IsZero() && !q.To.After(q.From) {
		return sandbox.Errorf(sandbox.Invalid, "the range must end after it begins")
	}
	if !actor.System {
		q.Team = cmp.Or(q.Team, actor.Team)
		if !actor.Sees(q.Team) {
			return sandbox.Errorf(sandbox.Forbidden, "this key sees only its own team's usage: use the operator's key for other teams")
		}
	}
	return nil
}

func (q *Query) excludes(account store.Account) bool {
	for key, want := range q.Labels {
		if got, ok := account.Labels[key]; !ok || got != want {
			return true
		}
	}
	return account.State == "" || q.Team != "" && account.Team != q.Team
}

func (q *Query) keyOf(account *store.Account, bucket time.Time) string {
	switch q.By {
	case BySandbox:
		return account.SandboxID
	case ByTeam:
		return account.Team
	case ByDay:
		return bucket.UTC().Format(time.DateOnly)
	default:
		return account.Labels[strings.TrimPrefix(q.By, ByLabel)]
	}
}

func tally(query Query, filter store.UsageFilter, accounts []store.Account, spans []store.Span) (Report, cost.Usage) {
	spansOf := map[string][]store.Span{}
	for _, span := range spans {
		spansOf[span.SandboxID] = append(spansOf[span.SandboxID], span)
	}
	report, rows := Report{By: query.By, From: filter.To, To: filter.To}, map[string]*Row{}
	usage := cost.Usage{Lines: make([]cost.Line, 0, len(accounts))}
	for i := range accounts {
		account := &accounts[i]
		report.From = earlier(report.From, later(filter.From, account.CreatedAt))
		bySize := map[cost.Size]store.Amounts{}
		for _, span := range append(spansOf[account.SandboxID], openSpans(*account, filter.To)...) {
			sized := account.At(span.Start)
			size := cost.Size{CPUs: sized.CPUs, MemoryBytes: sized.MemoryBytes}
			own := bySize[size]
			for bucket, piece := range divide(span, filter.From, filter.To, filter.Step) {
				key := query.keyOf(account, bucket)
				row := rows[key]
				if row == nil {
					row = &Row{Key: key}
					rows[key] = row
				}
				row.take(&sized, piece, query.By != ByDay)
				if query.By == BySandbox {
					row.Account = account
				}
				report.Total.take(&sized, piece, true)
				add(&own, piece)
			}
			bySize[size] = own
		}
		for size, own := range bySize {
			usage.Lines = append(usage.Lines, cost.Line{
				Size: size, AwakeSeconds: own.RunningSeconds, AsleepSeconds: asleepSeconds(own), CPUSeconds: own.CPUSeconds,
				Creations: own.Creations, AsleepByteSeconds: own.AsleepByteSeconds,
			})
		}
	}
	usage.PeriodSeconds = report.To.Sub(report.From).Seconds()
	report.Rows = slices.SortedFunc(maps.Values(rows), func(a, b *Row) int {
		if query.By == ByDay {
			return cmp.Compare(a.Key, b.Key)
		}
		return cmp.Or(cmp.Compare(b.CPUSeconds, a.CPUSeconds), cmp.Compare(a.Key, b.Key))
	})
	return report, usage
}

// take adds a piece of an account's usage. All the pieces of one account must come together.
func (r *Row) take(account *store.Account, piece store.Amounts, withStored bool) {
	if r.lastCounted != account.SandboxID {
		r.lastCounted = account.SandboxID
		r.Sandboxes++
		if withStored && exists(*account) {
			r.StoredBytes += account.StoredBytes
		}
	}
	add(&r.Amounts, piece)
	r.BusySeconds += ratio(piece.CPUSeconds, float64(account.CPUs))
	r.AwakeCPUSeconds += piece.RunningSeconds * float64(account.CPUs)
	r.ProvisionedByteSeconds += (piece.RunningSeconds + piece.PausedSeconds) * float64(account.MemoryBytes)

	size := cost.Size{CPUs: account.CPUs, MemoryBytes: account.MemoryBytes}
	i := slices.IndexFunc(r.awakeLines, func(line cost.Line) bool { return line.Size == size })
	if i < 0 {
		i, r.awakeLines = len(r.awakeLines), append(r.awakeLines, cost.Line{Size: size})
	}
	r.awakeLines[i].AwakeSeconds += piece.RunningSeconds
	r.awakeLines[i].CPUSeconds += piece.CPUSeconds
	r.awakeLines[i].Creations += piece.Creations
}
