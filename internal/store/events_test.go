package store

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"torpor/internal/sandbox"
)

func oldEventsGoOnceRead(t *testing.T, s *Store) {
	ctx, now := t.Context(), time.Now()
	old := now.Add(-2 * time.Hour)
	put(t, s, sandbox.Sandbox{ID: "a", Team: "t"})
	hook := must(s.AddWebhook(ctx, Webhook{ID: "all", Team: "hooked"}, 9))(t)
	must(s.AddWebhook(ctx, Webhook{ID: "some", Team: "choosy", Types: []sandbox.EventType{sandbox.EventWake}}, 9))(t)
	check(t, s.Apply(ctx, Commit{Events: []sandbox.Event{
		{Time: now.AddDate(9, 0, 0)}, {Time: old}, {Time: old, Team: "hooked"},
		{Time: old, Team: "choosy", Type: sandbox.EventPause}, {Time: old, Team: "choosy", Type: sandbox.EventWake},
		{Time: old}, {Time: now.Add(-time.Minute)}, {Time: now.Add(-time.Minute)},
	}}))
	expectKept := func(when string, before time.Time, want ...int64) {
		t.Helper()
		check(t, s.CatchUp(ctx))
		check(t, s.DeleteEvents(ctx, before))
		var kept []int64
		for _, event := range must(s.Events(ctx, sandbox.EventFilter{}))(t) {
			kept = append(kept, event.Seq)
		}
		expect(t, "the events "+when, kept, want)
	}
	expectUpdated := func(after int64, want ...string) {
		t.Helper()
		ids, _, err := s.UpdatedSandboxes(ctx, after)
		check(t, err)
		expect(t, fmt.Sprint("what may have changed after ", after), ids, want)
	}
	hourAgo := now.Add(-time.Hour)
	expectKept("before the meter reads them", hourAgo, 1, 2, 3, 4, 5, 6, 7, 8)
	expectUpdated(0)
	check(t, s.Book(ctx, Booking{EventSeq: 5}))
	expectKept("once it has read five", hourAgo, 1, 3, 5, 6, 7, 8)
	expectUpdated(0, "a")
	expectUpdated(4)
	hook.EventSeq = 3
	check(t, s.SaveWebhookProgress(ctx, hook))
	check(t, s.DeleteWebhook(ctx, "some"))
	check(t, s.Book(ctx, Booking{AfterSeq: 5, EventSeq: 8}))
	expectKept("once all are read", hourAgo, 1, 7, 8)

	check(t, s.Apply(ctx, Commit{Events: slices.Repeat([]sandbox.Event{{Time: old}}, MaxPage+2)}))
	check(t, s.Book(ctx, Booking{AfterSeq: 8, EventSeq: MaxPage + 10}))
	expectKept("once all are old", now, 1, MaxPage+10)
}

func TestASlowCommitHoldsUpNoOtherAndIsNotMissed(t *testing.T) {
	ctx, workers := t.Context(), newWorkers(t, 2)
	var first []sandbox.Event
	check(t, workers[0].tx(ctx, func(tx *sql.Tx) error {
		check(t, workers[0].apply(ctx, tx, creation("slow")))
		must(tx.ExecContext(ctx, `SET LOCAL idle_in_transaction_session_timeout = 0`))(t)
		limited, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		check(t, workers[1].Apply(limited, creation("quick")))
		first = must(workers[1].Events(limited, sandbox.EventFilter{}))(t)
		return nil
	}))
	expect(t, "events meanwhile", len(first), 1)
	later := must(workers[1].Events(ctx, sandbox.EventFilter{AfterSeq: first[0].Seq}))(t)
	if len(later) != 1 || later[0].SandboxID != "slow" {
		t.Errorf("after %v came %v, want the slow commit's", first, later)
	}
}

func TestAFollowerGetsEveryWorkersEventsInOrder(t *testing.T) {
	const each = 50
	ctx, workers := t.Context(), newWorkers(t, 4)
	finished := make(chan int, 1)
	go func() {
		finished <- together(len(workers), func(i int) (err error) {
			for n := 0; n < each && err == nil; n++ {
				err = workers[i].Apply(ctx, Commit{Events: []sandbox.Event{{SandboxID: fmt.Sprint(i), Detail: strconv.Itoa(n)}}})
				if err == nil && n%7 == i {
					err = workers[i].CatchUp(ctx)
				}
			}
			return err
		})
	}()
	counts, expired := map[string]int{}, time.After(2*time.Minute)
	for last := int64(0); last < int64(each*len(workers)); {
		more := workers[0].NewEvents()
		page := must(workers[0].AnnouncedEvents(ctx, sandbox.EventFilter{AfterSeq: last}))(t)
		for _, event := range page {
			if last++; event.Seq != last || event.Detail != strconv.Itoa(counts[event.SandboxID]) {
				t.Fatalf("event %d is %+v, after %v", last, event, counts)
			}
			counts[event.SandboxID]++
		}
		if len(page) == 0 {
			select {
			case <-more:
			case <-expired:
				t.Fatalf("only these were announced: %v", counts)
			}
		}
	}
	expect(t, "workers that finished", <-finished, len(workers))
}
