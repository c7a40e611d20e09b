package store

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"time"

	"torpor/internal/sandbox"
)

// tombstoneLife is how long a deletion is remembered, and so the longest that an upload may take.
const tombstoneLife = 24 * time.Hour

// ErrCollected refuses an upload that counts on an object which may be gone.
var ErrCollected = sandbox.Errorf(sandbox.Unavailable, "an unused object of the archive was deleted just as this copy came to need it: try again")

// MarkObject marks an object of a cluster's archive as unused. The mark has expired if it was made at
// least grace ago, and UnmarkObjects has not named the object since. The caller must then delete the
// object within timeout, and call ObjectDeleted.
func (s *Store) MarkObject(ctx context.Context, key string, grace, timeout time.Duration) (expired bool, err error) {
	err = s.write.QueryRowContext(ctx, `INSERT INTO archive_doomed AS d (key, doomed_at) VALUES ($1, `+s.now+`)
		ON CONFLICT (key) DO UPDATE SET
			doomed_at = CASE WHEN d.doomed_at < excluded.doomed_at - $2 THEN NULL ELSE COALESCE(d.doomed_at, excluded.doomed_at) END,
			deleted_by = CASE WHEN d.doomed_at < excluded.doomed_at - $2 THEN excluded.doomed_at + $3 ELSE d.deleted_by END
		RETURNING doomed_at IS NULL`, key, grace.Microseconds(), timeout.Microseconds()).Scan(&expired)
	return expired, s.explain(err)
}

// ObjectDeleted lets the uploads that begin from now on store the object again.
func (s *Store) ObjectDeleted(ctx context.Context, key string) error {
	return s.exec(ctx, `UPDATE archive_doomed SET deleted_by = `+s.now+` WHERE key = $1`, key)
}

// UnmarkObjects removes any mark from the objects that an upload counts on. It gives ErrCollected
// if one may have been deleted since the upload began.
func (s *Store) UnmarkObjects(ctx context.Context, keys []string, began time.Time) error {
	age := time.Since(began)
	late, err := queryAll(ctx, s, func(rows *sql.Rows) (late bool, err error) {
		var left int64
		err = rows.Scan(&left)
		return time.Duration(left)*time.Microsecond > -time.Since(began), err
	}, `UPDATE archive_doomed SET doomed_at = NULL WHERE key = ANY (string_to_array($1, ' ')) RETURNING deleted_by - `+s.now, strings.Join(keys, " "))
	if err == nil && (age > tombstoneLife || slices.Contains(late, true)) {
		return ErrCollected
	}
	return err
}

// ForgetDeletedObjects drops what no upload can need to know any more.
func (s *Store) ForgetDeletedObjects(ctx context.Context) error {
	return s.exec(ctx, `DELETE FROM archive_doomed WHERE doomed_at IS NULL AND deleted_by < `+s.now+` - $1`, tombstoneLife.Microseconds())
}
