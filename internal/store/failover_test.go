package store

import (
	"context"
	"database/sql"
	"errors"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"torpor/internal/sandbox"
	"torpor/test/postgres"
)

// linked is a server whose workers reach it through a link.
type linked struct {
	*postgres.Link
	server *postgres.Server
	url    string
}

func newLinked(t *testing.T) linked {
	t.Helper()
	server := postgres.Start(t)
	link := postgres.NewLink(t, server)
	return linked{link, server, link.URL(server.NewDatabase(t))}
}

func (l linked) open(t *testing.T, worker string) *Store {
	t.Helper()
	return database(func(worker string) (*Store, error) { return OpenPostgres(t.Context(), l.url, worker) }).open(t, worker)
}

// creation adds an event each time that it is applied.
func creation(id string) Commit {
	return Commit{Sandbox: &sandbox.Sandbox{ID: id, Team: "t"}, Events: []sandbox.Event{{SandboxID: id}}}
}

func expectStoredOnce(t *testing.T, s *Store, id string) {
	t.Helper()
	expect(t, "the events of "+id, len(must(s.Events(t.Context(), sandbox.EventFilter{SandboxID: id}))(t)), 1)
}

func TestAWorkerLeavesAServerThatTakesNoWrites(t *testing.T) {
	ctx, db := t.Context(), newLinked(t)
	s, worker := db.open(t, "w"), Worker{ID: "w", Lease: lease}
	promoted, reader := db.server.Standby(t), db.server.Standby(t)
	db.LeadTo(reader)
	db.server.Crash()
	promoted.Promote(t)
	for range 3 {
		expectError(t, "a renewal while the name leads to a reader", s.RenewLease(ctx, worker), errOutage)
		expectError(t, "a write", s.Apply(ctx, creation("a")), errOutage)
	}
	db.LeadTo(promoted)
	check(t, s.RenewLease(ctx, worker))
	check(t, s.Apply(ctx, creation("a")))

	// This server stops taking writes, but keeps its sessions.
	check(t, s.tx(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `SET default_transaction_read_only = on`)
		return err
	}))
	for _, id := range []string{"b", "c", "d"} {
		check(t, s.Apply(ctx, creation(id)))
	}
}

func TestACommitThatTheStandbyLacksIsNotTakenForAnother(t *testing.T) {
	ctx, db := t.Context(), newLinked(t)
	s, other := db.open(t, "w1"), db.open(t, "w2")
	standby := db.server.Standby(t)
	standby.Promote(t)
	lost, failedOver := make(chan struct{}), make(chan struct{})
	db.CutAt("commit\x00", true, func() { close(lost); <-failedOver })
	applied := make(chan error)
	go func() { applied <- s.Apply(ctx, creation("a")) }()
	<-lost
	db.server.Crash()
	db.LeadTo(standby)
	for range 10 { // These take the ids of the transactions that were lost.
		_ = other.RenewLease(ctx, Worker{ID: "w2"})
	}
	close(failedOver)
	check(t, <-applied)
	expectStoredOnce(t, s, "a")
}

func TestALostConnectionCostsNoWrite(t *testing.T) {
	ctx, db := t.Context(), newLinked(t)
	s := db.open(t, "w")
	db.CutAt("commit\x00", false, func() {})
	check(t, s.Apply(ctx, creation("commit lost")))
	expectStoredOnce(t, s, "commit lost")

	db.CutAt("commit\x00", true, func() {})
	check(t, s.Apply(ctx, creation("answer lost")))
	expectStoredOnce(t, s, "answer lost")

	leaving, leave := context.WithCancel(ctx)
	db.CutAt("commit\x00", true, leave)
	check(t, s.Apply(leaving, creation("caller left")))
	expectStoredOnce(t, s, "caller left")

	db.CutAt("a-volume", false, func() {})
	check(t, s.AddVolume(ctx, Volume{ID: "a-volume", Team: "t", Name: "n"}))

	db.CutAt("a-sandbox", true, func() {})
	_, _, err := s.Sandbox(ctx, "", "a-sandbox")
	check(t, err)

	idled := false
	check(t, s.tx(ctx, func(tx *sql.Tx) error {
		if !idled {
			idled = true
			must(tx.ExecContext(ctx, `SET LOCAL idle_in_transaction_session_timeout = 1`))(t)
			for db.server.Query(t, db.url, `SELECT COUNT(*) FROM pg_stat_activity WHERE state = 'idle in transaction'`) != "0" {
				time.Sleep(10 * time.Millisecond)
			}
		}
		return s.apply(ctx, tx, creation("idle"))
	}))
	expectStoredOnce(t, s, "idle")
}

// Callers delete files after an error, so a commit that may have been stored must not give one.
func TestAnUnknownOutcomeIsAwaitedHoweverLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := time.Now().Add(24 * time.Hour)
		expect(t, "committed", awaitOutcome(func() (bool, error) {
			if time.Now().Before(back) {
				return false, errOutage
			}
			return true, nil
		}), true)
	})
}

// This calls every method that can fail, so a new one is covered as soon as it is written.
func TestEveryMethodNamesAnOutage(t *testing.T) {
	db := newLinked(t)
	s := db.open(t, "w")
	db.server.Crash()
	store := reflect.ValueOf(s)
	for i := range store.NumMethod() {
		name, method := store.Type().Method(i).Name, store.Method(i)
		kind := method.Type()
		if kind.NumIn() == 0 || kind.In(0) != reflect.TypeFor[context.Context]() || kind.NumOut() == 0 {
			continue
		}
		args := []reflect.Value{reflect.ValueOf(t.Context())}
		for j := 1; j < kind.NumIn(); j++ {
			args = append(args, anyValue(kind.In(j)))
		}
		call := method.Call
		if kind.IsVariadic() {
			call = method.CallSlice
		}
		for _, result := range call(args) {
			err, _ := reflect.TypeAssert[error](result)
			// An argument may be refused before the database is asked.
			if result.Type() == reflect.TypeFor[error]() && !errors.Is(err, errOutage) && sandbox.KindOf(err) != sandbox.Invalid {
				t.Errorf("%s gave %v", name, err)
			}
		}
	}
}

// anyValue returns an argument that gets a method as far as the database.
func anyValue(kind reflect.Type) reflect.Value {
	switch kind.Kind() {
	case reflect.String:
		return reflect.ValueOf("quotas").Convert(kind)
	case reflect.Slice:
		return reflect.MakeSlice(kind, 1, 1)
	}
	return reflect.Zero(kind)
}
