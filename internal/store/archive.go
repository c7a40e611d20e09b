package store

import (
	"context"
	"database/sql"
	"errors"
)

// ArchiveBinding ties a data directory to one archive. It is zero if there never was one.
type ArchiveBinding struct {
	ArchiveID, ServerID string
	// Recovered is set once all that the archive held has been read.
	Recovered bool
}

// ArchiveKind is the kind of an archived record, and the folder of its manifest.
type ArchiveKind string

// The kinds of archived record.
const (
	ArchivedSandbox  ArchiveKind = "sandboxes"
	ArchivedSnapshot ArchiveKind = "snapshots"
	ArchivedVolume   ArchiveKind = "local-volumes"
)

// ArchiveEntry says what the archive holds of a sandbox, snapshot or local volume.
type ArchiveEntry struct {
	ID   string
	Kind ArchiveKind
	// Seen is the record's text when it was last found to need no copy.
	Seen string
	// Digest identifies the record in the manifest, and Files the files. Each is empty when unknown.
	Digest, Files string
	// Asleep is false only if the manifest surely shows a sandbox that was awake.
	Asleep bool
}

// ArchiveState is an entry, which may be blank, beside the record as it is now.
type ArchiveState struct {
	ArchiveEntry
	Record string
}

// ArchiveBinding returns the binding.
func (s *Store) ArchiveBinding(ctx context.Context) (ArchiveBinding, error) {
	var b ArchiveBinding
	err := s.queryRow(ctx, `SELECT archive_id, server_id, recovered FROM archive_binding`, nil, &b.ArchiveID, &b.ServerID, &b.Recovered)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return b, err
}

// BindArchive replaces the binding, and forgets what any earlier archive held.
func (s *Store) BindArchive(ctx context.Context, b ArchiveBinding) error {
	return s.tx(ctx, func(tx *sql.Tx) error {
		for _, table := range []string{"archive_binding", "archive_entries", "archive_unsent_runs"} {
			if _, err := tx.ExecContext(ctx, `DELETE FROM `+table); err != nil {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO archive_binding (archive_id, server_id, recovered) VALUES ($1, $2, $3)`,
			b.ArchiveID, b.ServerID, b.Recovered)
		return err
	})
}

// MarkArchiveRecovered sets ArchiveBinding.Recovered.
func (s *Store) MarkArchiveRecovered(ctx context.Context) error {
	return s.exec(ctx, `UPDATE archive_binding SET recovered = TRUE`)
}

const (
	archivable = `(SELECT id, 'sandboxes' AS kind, placed, FALSE AS internal, worker, movable, record FROM sandboxes WHERE NOT hidden
		UNION ALL SELECT id, 'snapshots', FALSE, reason IN ('fork', 'template'), worker, FALSE, record FROM snapshots) r`
	// A fork's snapshot is never copied. A template's snapshot is copied only if the template is.
	wanted  = `WHERE (NOT r.internal OR e.id IS NOT NULL)`
	changed = wanted + ` AND r.worker = $1 AND (r.placed OR e.seen IS NULL OR e.seen <> r.record)`
)

func (s *Store) archiveStates(ctx context.Context, where string, args ...any) ([]ArchiveState, error) {
	return queryAll(ctx, s, func(rows *sql.Rows) (a ArchiveState, err error) {
		err = rows.Scan(&a.ID, &a.Kind, &a.Record, &a.Seen, &a.Digest, &a.Files, &a.Asleep)
		return a, err
	}, `SELECT r.id, r.kind, r.record, COALESCE(e.seen, ''), COALESCE(e.digest, ''), COALESCE(e.files, ''), COALESCE(e.asleep, FALSE)
		FROM `+archivable+` LEFT JOIN archive_entries e ON e.id = r.id `+where, args...)
}

// AllArchiveStates returns every sandbox and snapshot that belongs in the archive.
func (s *Store) AllArchiveStates(ctx context.Context) ([]ArchiveState, error) {
	return s.archiveStates(ctx, wanted)
}

// ArchiveStates returns the sandboxes and snapshots that this host must copy.
func (s *Store) ArchiveStates(ctx context.Context) ([]ArchiveState, error) {
	return s.archiveStates(ctx, wanted+` AND r.worker = $1`, s.worker)
}

// ChangedArchiveStates returns this host's states that have a guest, or whose record is not as last seen.
func (s *Store) ChangedArchiveStates(ctx context.Context) ([]ArchiveState, error) {
	return s.archiveStates(ctx, changed, s.worker)
}

// UrgentArchiveStates is ChangedArchiveStates without the sleepers whose files the archive has, and
// so does not slow down as those grow in number.
func (s *Store) UrgentArchiveStates(ctx context.Context) ([]ArchiveState, error) {
	return s.archiveStates(ctx, changed+` AND r.movable = FALSE`, s.worker)
}

// ArchiveState returns the state of one id, if its record exists.
func (s *Store) ArchiveState(ctx context.Context, id string) (ArchiveState, bool, error) {
	states, err := s.archiveStates(ctx, `WHERE r.id = $1`, id)
	if len(states) == 0 {
		return ArchiveState{}, false, err
	}
	return states[0], true, nil
}

// LocalVolume is the row of a volume that is on this host's disk, beside its entry, which may be blank.
type LocalVolume struct {
	ArchiveEntry
	Row Row
}

// LocalVolumes returns the volume with an id, or all if id is empty.
func (s *Store) LocalVolumes(ctx context.Context, id string) ([]LocalVolume, error) {
	return queryAll(ctx, s, func(rows *sql.Rows) (v LocalVolume, err error) {
		v.Row, err = scanRow(rows)
		v.ID, v.Kind = v.Row.ID(), ArchivedVolume
		v.Digest, _ = v.Row["digest"].(string)
		v.Files, _ = v.Row["files"].(string)
		delete(v.Row, "digest")
		delete(v.Row, "files")
		return v, err
	}, `SELECT v.*, e.digest, e.files FROM volumes v LEFT JOIN archive_entries e ON e.id = v.id
		WHERE v.s3 = '' AND v.ready AND ($1 = '' OR v.id = $1)`, id)
}

// PutArchiveEntry adds or replaces an entry.
func (s *Store) PutArchiveEntry(ctx context.Context, e ArchiveEntry) error {
	return s.tx(ctx, func(tx *sql.Tx) error { return putArchiveEntry(ctx, tx, e) })
}

// ApplyRecovered stores a record from the archive together with its entry.
func (s *Store) ApplyRecovered(ctx context.Context, c Commit, e ArchiveEntry) error {
	return s.tx(ctx, func(tx *sql.Tx) error {
		if err := s.apply(ctx, tx, c); err != nil {
			return err
		}
		return putArchiveEntry(ctx, tx, e)
	})
}

func putArchiveEntry(ctx context.Context, tx *sql.Tx, e ArchiveEntry) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO archive_entries (id, kind, seen, digest, files, asleep) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (id) DO UPDATE SET seen = $3, digest = $4, files = $5, asleep = $6`, e.ID, e.Kind, e.Seen, e.Digest, e.Files, e.Asleep)
	return err
}

// ArchiveEntryKind returns the kind of an entry, or "" if there is none.
func (s *Store) ArchiveEntryKind(ctx context.Context, id string) (ArchiveKind, error) {
	kinds, err := queryAll(ctx, s, scanValue[ArchiveKind], `SELECT kind FROM archive_entries WHERE id = $1`, id)
	if len(kinds) == 0 {
		return "", err
	}
	return kinds[0], nil
}

// DeletedArchiveEntries returns the ids of the entries whose record is gone.
func (s *Store) DeletedArchiveEntries(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s, scanValue[string], `SELECT id FROM archive_entries e
		WHERE NOT EXISTS (SELECT 1 FROM sandboxes WHERE id = e.id) AND NOT EXISTS (SELECT 1 FROM snapshots WHERE id = e.id)
		AND NOT EXISTS (SELECT 1 FROM volumes WHERE id = e.id AND ready)`)
}

// DeleteArchiveEntry records that the manifest is gone.
func (s *Store) DeleteArchiveEntry(ctx context.Context, id string) error {
	return s.exec(ctx, `DELETE FROM archive_entries WHERE id = $1`, id)
}

// UnsentRun says that a sandbox has run on from a revision, and that the archive must yet be told.
type UnsentRun struct {
	ID       string
	Revision int64
}

// AddUnsentRun replaces any earlier one of the same sandbox.
func (s *Store) AddUnsentRun(ctx context.Context, run UnsentRun) error {
	return s.exec(ctx, `INSERT INTO archive_unsent_runs (id, revision) VALUES ($1, $2)
		ON CONFLICT (id) DO UPDATE SET revision = $2`, run.ID, run.Revision)
}

// UnsentRuns returns every run that the archive has not been told of.
func (s *Store) UnsentRuns(ctx context.Context) ([]UnsentRun, error) {
	return queryAll(ctx, s, func(rows *sql.Rows) (run UnsentRun, err error) {
		err = rows.Scan(&run.ID, &run.Revision)
		return run, err
	}, `SELECT id, revision FROM archive_unsent_runs`)
}

// DeleteUnsentRun forgets a run, unless a later one has replaced it.
func (s *Store) DeleteUnsentRun(ctx context.Context, run UnsentRun) error {
	return s.exec(ctx, `DELETE FROM archive_unsent_runs WHERE id = $1 AND revision <= $2`, run.ID, run.Revision)
}
