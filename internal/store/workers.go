package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"
)

// Worker is what a worker says of itself at each renewal of its lease. Its JSON is a stored format.
type Worker struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Address string `json:"address"`
	Pool    string `json:"pool"`
	Region  string `json:"region,omitempty"`
	Version string `json:"version"`
	// CPU is as in sandbox.Binaries.
	CPU          string        `json:"cpu"`
	MaxSandboxes int           `json:"maxSandboxes,omitempty"`
	Lease        time.Duration `json:"lease"`
	Phase        Phase         `json:"phase"`
	Load         Load          `json:"load"`
	// HeedsWitnesses is false for a worker of schema 12, which claims by the lease alone.
	HeedsWitnesses bool `json:"heedsWitnesses,omitempty"`

	// Terms go with a renewal, and are not read back.
	Terms    Terms     `json:"-"`
	JoinedAt time.Time `json:"-"`
	// LeaseLeft is negative once the lease has run out.
	LeaseLeft time.Duration `json:"-"`
	// Gone is whether the worker was gone when it was read, by the rule of Store.goneUnder.
	Gone bool `json:"-"`
	// SinceRefusal is how long ago its pool last had no room for a sandbox.
	SinceRefusal time.Duration `json:"-"`
}

// Terms are what a renewal says of the promises that keep guests running through a failover of the database.
type Terms struct {
	// Witnesses may keep the worker's guests running for up to Grace past its lease.
	Witnesses []string
	Grace     time.Duration
	// UnboundAt, if set, is a moment at which the worker was bound by no promise of its own. One that
	// has stopped makes no more, so that holds from then on.
	UnboundAt time.Time
}

// Phase says whether a worker takes sandboxes.
type Phase string

// The phases, in their order.
const (
	Starting Phase = "starting"
	Ready    Phase = "ready"
	Draining Phase = "draining"
	Stopped  Phase = "stopped"
)

// Load is how full a worker is.
type Load struct {
	// Sandboxes counts those that have a guest.
	Sandboxes   int     `json:"sandboxes"`
	CPUs        float64 `json:"cpus"`
	BusyCPUs    float64 `json:"busyCPUs"`
	MemoryBytes int64   `json:"memoryBytes"`
	// FreeBytes leaves out the memory that the worker keeps free.
	FreeBytes int64 `json:"freeBytes"`
	// IdleBytes is the memory of paused guests, which the worker can hibernate to make room.
	IdleBytes int64 `json:"idleBytes"`
	DiskFull  bool  `json:"diskFull,omitempty"`
}

// Live reports whether the worker held its lease when it was read.
func (w Worker) Live() bool { return w.LeaseLeft > 0 }

// goneUnder returns the SQL condition that a row of workers is gone, as judged by the worker $1, whose
// lease has the given length. An expired lease is not enough, because an outage of the database ends
// every lease. The judge must itself have renewed steadily for a whole lease, which gave the other
// worker time to do so too, and must still have half of its own lease left. Within the other
// worker's grace, one of its witnesses must also have been unbound since its lease ended.
func (s *Store) goneUnder(lease time.Duration) string {
	return fmt.Sprintf(`(workers.lease_until < %[1]s AND EXISTS (SELECT 1 FROM workers judge
		WHERE judge.id = $1 AND judge.lease_until > %[1]s + %[2]d AND judge.steady_since < %[1]s - %[3]d)
		AND (workers.grace_until < %[1]s OR EXISTS (SELECT 1 FROM workers witness
			WHERE witness.unbound_at > workers.lease_until AND REPLACE(workers.witnesses, ' ' || witness.id || ' ', '') <> workers.witnesses)))`,
		s.now, lease.Microseconds()/2, lease.Microseconds())
}

// gone is goneUnder the lease that the store's worker last took.
func (s *Store) gone() string { return s.goneUnder(time.Duration(s.leaseLength.Load())) }

// RenewLease gives the store's worker its lease from now. A worker is steady for as long as no
// renewal comes later than half a lease after the one before.
func (s *Store) RenewLease(ctx context.Context, w Worker) error {
	record, err := json.Marshal(w)
	if err != nil {
		return err
	}
	s.leaseLength.Store(int64(w.Lease))
	var grace time.Duration
	if len(w.Terms.Witnesses) > 0 {
		grace = w.Terms.Grace
	}
	var now int64
	err = s.lease.QueryRowContext(ctx, `INSERT INTO workers (id, pool, joined_at, lease_until, steady_since, record, draining, witnesses, grace_until, unbound_at)
		VALUES ($1, $2, $3, `+s.now+` + $4, `+s.now+`, $5, $7, $8, `+s.now+` + $4 + $9, $10)
		ON CONFLICT (id) DO UPDATE SET pool = $2, joined_at = $3, lease_until = excluded.lease_until, record = $5, draining = $7,
			steady_since = CASE WHEN excluded.lease_until - workers.lease_until > $6 THEN excluded.steady_since ELSE workers.steady_since END,
			witnesses = $8, grace_until = excluded.grace_until, unbound_at = GREATEST($10, LEAST(workers.unbound_at, excluded.steady_since))
		RETURNING `+s.now,
		s.worker, w.Pool, w.JoinedAt.UnixMicro(), w.Lease.Microseconds(), string(record), w.Lease.Microseconds()/2, w.Phase == Draining,
		" "+strings.Join(w.Terms.Witnesses, " ")+" ", grace.Microseconds(), s.unboundAt(w)).Scan(&now)
	if err == nil {
		s.clock.Store(&clockReading{database: now, local: time.Now()})
	} else if isOutage(err) {
		s.dropIdleConnections()
	}
	return s.explain(err)
}

// clockReading is the database's time, and a moment by which it had been read.
type clockReading struct {
	database int64
	local    time.Time
}

// unboundAt puts Terms.UnboundAt on the database's clock, and errs early. The time at which the renewal
// arrives would not do, since the worker may have promised again by then.
func (s *Store) unboundAt(w Worker) int64 {
	read := s.clock.Load()
	switch {
	case read == nil || w.Terms.UnboundAt.IsZero():
		return 0
	case w.Phase == Stopped:
		return math.MaxInt64
	}
	return read.database + w.Terms.UnboundAt.Sub(read.local).Microseconds()
}

// Workers returns every worker, in the order that they joined.
func (s *Store) Workers(ctx context.Context) ([]Worker, error) {
	return queryAll(ctx, s, func(rows *sql.Rows) (w Worker, err error) {
		var record []byte
		var joined, left, refused int64
		if err = rows.Scan(&record, &joined, &left, &refused, &w.Gone); err == nil {
			err = json.Unmarshal(record, &w)
		}
		w.JoinedAt = time.UnixMicro(joined).UTC()
		w.LeaseLeft, w.SinceRefusal = time.Duration(left)*time.Microsecond, time.Duration(refused)*time.Microsecond
		return w, err
	}, `SELECT record, joined_at, lease_until - `+s.now+`, `+s.now+` - refused_at, `+s.gone()+` FROM workers ORDER BY joined_at, id`, s.worker)
}

// NoteRefusal records that a pool had no room for a sandbox.
func (s *Store) NoteRefusal(ctx context.Context, pool string) error {
	return s.exec(ctx, `UPDATE workers SET refused_at = `+s.now+`
		WHERE pool = $1 AND lease_until > `+s.now+` AND refused_at < `+s.now+` - 1000000`, pool)
}

// ForgetWorkers removes the workers whose leases ended goneFor ago, with the rows that name them. A
// worker that still owns work which the archive lacks is kept.
func (s *Store) ForgetWorkers(ctx context.Context, goneFor time.Duration) error {
	return s.tx(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `DELETE FROM workers WHERE lease_until < `+s.now+` - $1
			AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE worker = workers.id AND NOT movable)`, goneFor.Microseconds())
		for _, rows := range []string{
			"strays WHERE", "leftovers WHERE", "admissions WHERE", "storage_holds WHERE", "commits WHERE", "snapshots WHERE reason = 'fork' AND",
		} {
			if err == nil {
				_, err = tx.ExecContext(ctx, `DELETE FROM `+rows+` worker <> '' AND worker NOT IN (SELECT id FROM workers)`)
			}
		}
		return err
	})
}

// ClusterSecret returns the secret of that name, which is proposed if there was none.
func (s *Store) ClusterSecret(ctx context.Context, name, proposed string) (secret string, err error) {
	err = s.write.QueryRowContext(ctx, `INSERT INTO cluster_secrets (name, secret) VALUES ($1, $2)
		ON CONFLICT (name) DO UPDATE SET name = $1 RETURNING secret`, name, proposed).Scan(&secret)
	return secret, s.explain(err)
}

// BusyCPUs returns how many CPUs a sandbox has kept busy while it had a guest, on average since a
// time. With no id it is the average of the team's. known is false if too little was measured.
func (s *Store) BusyCPUs(ctx context.Context, team, sandboxID string, since time.Time) (cpus float64, known bool, err error) {
	const leastSeconds = 5
	column, value := "team", team
	if sandboxID != "" {
		column, value = "sandbox_id", sandboxID
	}
	var busy, measured float64
	err = s.queryRow(ctx, `SELECT COALESCE(SUM(cpu_seconds), 0), COALESCE(SUM(sampled_seconds), 0) FROM (
		SELECT cpu_seconds, sampled_seconds FROM usage_spans WHERE `+column+` = $1 AND end_at > $2 ORDER BY end_at DESC LIMIT 2000) newest`,
		[]any{value, since.UnixMicro()}, &busy, &measured)
	if err != nil || measured < leastSeconds {
		return 0, false, err
	}
	return busy / measured, true, nil
}

// GuestCounts returns, by worker, how many sandboxes have a guest there.
func (s *Store) GuestCounts(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	_, err := queryAll(ctx, s, func(rows *sql.Rows) (worker string, err error) {
		var count int
		err = rows.Scan(&worker, &count)
		counts[worker] = count
		return worker, err
	}, `SELECT worker, COUNT(*) FROM sandboxes WHERE placed GROUP BY worker`)
	return counts, err
}
