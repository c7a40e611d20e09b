package meter

import (
	"iter"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// instant is the length of a span that records something which takes no time.
const instant = time.Microsecond

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

func spanOf(account store.Account, start, end time.Time, amounts store.Amounts) store.Span {
	return store.Span{SandboxID: account.SandboxID, Team: account.Team, Start: start, End: end, Amounts: amounts}
}

func exists(account store.Account) bool {
	return account.State != "" && account.State != sandbox.Deleted
}

// openSpans returns the account's time and storage that are not booked yet, up to end.
func openSpans(account store.Account, end time.Time) []store.Span {
	spans := storageSpans(account, end)
	if !exists(account) || !end.After(account.StateSince) {
		return spans
	}
	if len(spans) == 0 || !spans[0].Start.Equal(account.StateSince) {
		spans = append(spans, spanOf(account, account.StateSince, end, store.Amounts{}))
	}
	span, seconds := &spans[len(spans)-1], end.Sub(account.StateSince).Seconds()
	switch account.State {
	case sandbox.Running:
		span.RunningSeconds = seconds
	case sandbox.Paused:
		span.PausedSeconds = seconds
	case sandbox.Expired:
		span.ExpiredSeconds = seconds
	default:
		span.HibernatedSeconds = seconds
	}
	return spans
}

func storageSpans(account store.Account, end time.Time) []store.Span {
	byteSeconds := float64(account.StoredBytes) * end.Sub(account.StoredSince).Seconds()
	if !exists(account) || byteSeconds <= 0 {
		return nil
	}
	amounts := store.Amounts{AsleepByteSeconds: byteSeconds}
	if account.State == sandbox.Running {
		amounts = store.Amounts{AwakeByteSeconds: byteSeconds}
	}
	return []store.Span{spanOf(account, account.StoredSince, end, amounts)}
}

// divide cuts the part of span between from and to at each multiple of step, and yields each
// piece with the multiple that it follows. What is counted rather than timed goes to the first.
func divide(span store.Span, from, to time.Time, step time.Duration) iter.Seq2[time.Time, store.Amounts] {
	return func(yield func(time.Time, store.Amounts) bool) {
		for start, stop := later(span.Start, from), earlier(span.End, to); start.Before(stop); {
			bucket := time.UnixMicro(start.UnixMicro() - start.UnixMicro()%step.Microseconds())
			end := earlier(bucket.Add(step), stop)
			var piece store.Amounts
			addTimed(&piece, span.Amounts, float64(end.Sub(start))/float64(span.End.Sub(span.Start)))
			if start.Equal(span.Start) {
				addCounted(&piece, span.Amounts)
			}
			if !yield(bucket, piece) {
				return
			}
			start = end
		}
	}
}

func add(sum *store.Amounts, amounts store.Amounts) {
	addTimed(sum, amounts, 1)
	addCounted(sum, amounts)
}

func addTimed(sum *store.Amounts, amounts store.Amounts, share float64) {
	sum.CPUSeconds += amounts.CPUSeconds * share
	sum.SampledSeconds += amounts.SampledSeconds * share
	sum.ResidentByteSeconds += amounts.ResidentByteSeconds * share
	sum.RunningSeconds += amounts.RunningSeconds * share
	sum.PausedSeconds += amounts.PausedSeconds * share
	sum.HibernatedSeconds += amounts.HibernatedSeconds * share
	sum.ExpiredSeconds += amounts.ExpiredSeconds * share
	sum.AwakeByteSeconds += amounts.AwakeByteSeconds * share
	sum.AsleepByteSeconds += amounts.AsleepByteSeconds * share
}

func addCounted(sum *store.Amounts, amounts store.Amounts) {
	sum.Creations += amounts.Creations
	sum.Wakes += amounts.Wakes
	sum.WakeSeconds += amounts.WakeSeconds
	sum.SentBytes += amounts.SentBytes
	sum.ReceivedBytes += amounts.ReceivedBytes
}

func asleepSeconds(a store.Amounts) float64 {
	return a.PausedSeconds + a.HibernatedSeconds + a.ExpiredSeconds
}

// ratio is zero where there is nothing to divide by.
func ratio(above, below float64) float64 {
	if below <= 0 {
		return 0
	}
	return above / below
}
