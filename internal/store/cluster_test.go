package store

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"torpor/internal/sandbox"
	"torpor/test/postgres"
)

const lease = time.Hour

// newWorkers returns the stores of workers that have held their leases for long.
func newWorkers(t *testing.T, count int) (workers []*Store) {
	t.Helper()
	db := engines["postgres"](t)
	for i := range count {
		s := db.open(t, fmt.Sprint("w", i))
		renew(t, s, lease)
		check(t, s.exec(t.Context(), `UPDATE workers SET steady_since = 0`))
		workers = append(workers, s)
	}
	return workers
}

func renew(t *testing.T, s *Store, length time.Duration) {
	t.Helper()
	check(t, s.RenewLease(t.Context(), Worker{ID: s.Worker(), Pool: "default", Lease: length}))
}

func claim(t *testing.T, s *Store, was sandbox.Sandbox) error {
	t.Helper()
	next := was
	next.Owner = sandbox.Owner{Worker: s.Worker(), Fence: was.Owner.Fence + 1}
	return s.Claim(t.Context(), was, Commit{Sandbox: &next, Moved: &MovedFiles{Worker: was.Owner.Worker, ID: was.ID, Newer: &was}}, lease)
}

func TestAnAwakeSandboxIsClaimedOnlyAfterItsLease(t *testing.T) {
	ctx, workers := t.Context(), newWorkers(t, 5)
	first := workers[0]
	sb := put(t, first, sandbox.Sandbox{ID: "a", Team: "t", State: sandbox.Running})
	expect(t, "unmovable", must(first.UnmovableSandboxes(ctx))(t), []string{"a"})
	expectError(t, "a claim under a lease", claim(t, workers[1], sb), ErrLeaseHeld)
	expect(t, "orphans under a lease", len(must(first.OrphanedSandboxes(ctx, time.Now(), 0))(t)), 0)

	renew(t, first, -time.Minute)
	expect(t, "orphans", sandboxIDs(must(first.OrphanedSandboxes(ctx, time.Now(), 0))(t)), []string{"a"})
	expect(t, "claims that win", together(4, func(i int) error { return claim(t, workers[i+1], sb) }), 1)

	sb.Archive.Manifest = "stale"
	expectError(t, "a write under the old fence", first.Apply(ctx, Commit{Sandbox: &sb, Fenced: &sb}), sandbox.ErrMoved)
	check(t, workers[1].ForgetWorkers(ctx, time.Hour))
	expect(t, "the lost worker's strays", len(must(first.MovedFiles(ctx))(t)), 1)
	check(t, workers[1].ForgetWorkers(ctx, 0))
	expect(t, "its strays once it is forgotten", len(must(first.MovedFiles(ctx))(t)), 0)
	expect(t, "workers", len(must(first.Workers(ctx))(t)), 4)
}

func TestNobodyClaimsJustAfterAnOutage(t *testing.T) {
	workers := newWorkers(t, 2)
	sb := put(t, workers[0], sandbox.Sandbox{ID: "a", Team: "t", State: sandbox.Running})
	for _, s := range workers {
		renew(t, s, -time.Minute)
	}
	expectError(t, "a claim without a lease", claim(t, workers[1], sb), ErrLeaseHeld)
	renew(t, workers[1], lease)
	expectError(t, "a claim by the first to return", claim(t, workers[1], sb), ErrLeaseHeld)
}

func TestAClaimWithinTheGraceNeedsAWitness(t *testing.T) {
	workers := newWorkers(t, 3)
	lost, witness, claimant := workers[0], workers[1], workers[2]
	say := func(s *Store, w Worker) {
		t.Helper()
		w.ID = s.Worker()
		check(t, s.RenewLease(t.Context(), w))
	}
	// The lease ends some time from now, and the grace an hour later.
	lose := func(in time.Duration) {
		say(lost, Worker{Lease: in, Terms: Terms{Witnesses: []string{witness.Worker()}, Grace: time.Hour}})
	}
	unbound := func(s *Store, ago time.Duration) {
		say(s, Worker{Lease: lease, Terms: Terms{UnboundAt: time.Now().Add(-ago)}})
	}
	expectGone := func(when string, want bool) {
		t.Helper()
		sb := put(t, lost, sandbox.Sandbox{ID: when, Team: "t", State: sandbox.Running})
		if err := claim(t, claimant, sb); want != (err == nil) || (!want && !errors.Is(err, ErrLeaseHeld)) {
			t.Errorf("%s, a claim gave %v", when, err)
		}
	}
	lose(-10 * time.Minute)
	unbound(claimant, 0)
	expectGone("while only a stranger is unbound", false)
	unbound(witness, 20*time.Minute)
	expectGone("when the witness's word is from before the lease's end", false)
	unbound(witness, 5*time.Minute)
	renew(t, witness, lease)
	expectGone("once the witness has been unbound", true)
	lose(0)
	expectGone("after a later lease", false)
	say(witness, Worker{Phase: Stopped, Terms: Terms{UnboundAt: time.Now()}})
	lose(0)
	expectGone("while the witness is stopped", true)
	renew(t, witness, lease)
	lose(0)
	expectGone("once it has started again", false)
	lose(-2 * time.Hour)
	check(t, lost.exec(t.Context(), `UPDATE workers SET unbound_at = 0`))
	expectGone("after the grace", true)
}

func TestAWorkersGuestsCountUntilItIsGone(t *testing.T) {
	ctx, workers := t.Context(), newWorkers(t, 2)
	lost, judge := workers[0], workers[1]
	put(t, lost, sandbox.Sandbox{ID: "a", Team: "t", State: sandbox.Running, Host: sandbox.Placement{Instance: "i"}})
	check(t, lost.Admit(ctx, "admission", sandbox.Sandbox{ID: "b", Team: "t"}, func([]sandbox.Sandbox) error { return nil }))
	expectGuests := func(when string, want []string) {
		t.Helper()
		expect(t, "guests "+when, fmt.Sprint(sandboxIDs(must(judge.TeamGuests(ctx, "t"))(t))), fmt.Sprint(want))
		expect(t, "gone "+when, must(judge.Workers(ctx))(t)[0].Gone, want == nil)
	}
	expectGuests("under a lease", []string{"a", "b"})
	renew(t, lost, -time.Minute)
	expectGuests("after the lease", nil)
	renew(t, judge, -time.Minute)
	renew(t, judge, lease)
	expectGuests("just after an outage", []string{"a", "b"})
}

func TestAnArchivedSleeperIsClaimedAtOnceUnlessItHasChanged(t *testing.T) {
	workers := newWorkers(t, 2)
	sb := sandbox.Sandbox{ID: "a", Team: "t", State: sandbox.Hibernated}
	sb.Archive.Files = sb.FilesID()
	read := put(t, workers[0], sb)
	sb.Name = "renamed"
	current := put(t, workers[0], sb)
	expectError(t, "a claim on an old reading", claim(t, workers[1], read), sandbox.ErrMoved)
	check(t, claim(t, workers[1], current))
	expect(t, "what its last worker must copy", len(must(workers[0].ArchiveStates(t.Context()))(t)), 0)
}

func TestCollectionAndUploadsNeverBothWin(t *testing.T) {
	ctx, s := t.Context(), newWorkers(t, 1)[0]
	expired := func(grace time.Duration) bool { return must(s.MarkObject(ctx, "key", grace, time.Hour))(t) }
	began := time.Now()
	expect(t, "expired at first", expired(0), false)
	expect(t, "expired within its grace", expired(time.Hour), false)
	check(t, s.UnmarkObjects(ctx, []string{"other", "key"}, began))
	expect(t, "expired after it was unmarked", expired(0), false)
	expect(t, "expired", expired(0), true)
	expectError(t, "an upload during the delete", s.UnmarkObjects(ctx, []string{"key"}, time.Now()), ErrCollected)
	check(t, errors.Join(s.ObjectDeleted(ctx, "key"), s.ForgetDeletedObjects(ctx)))
	expectError(t, "an upload from before the delete", s.UnmarkObjects(ctx, []string{"key"}, began), ErrCollected)
	check(t, s.UnmarkObjects(ctx, []string{"key"}, time.Now().Add(time.Minute)))
}

func TestAnOutageIsNamedAndPasses(t *testing.T) {
	server := postgres.Start(t)
	url := server.NewDatabase(t)
	s := database(func(worker string) (*Store, error) { return OpenPostgres(t.Context(), url, worker) }).open(t, "w")
	put(t, s, sandbox.Sandbox{ID: "kept", Team: "t"})
	server.Stop(t)
	expectError(t, "a write", s.Apply(t.Context(), Commit{DeleteSandbox: "kept"}), errOutage)
	_, err := s.SandboxIDs(t.Context())
	expectError(t, "a read", err, errOutage)
	server.Start(t)
	expect(t, "sandboxes", must(s.SandboxIDs(t.Context()))(t), []string{"kept"})
}
