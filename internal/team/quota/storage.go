package quota

import (
	"context"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

// CheckStorage refuses a team that has used up its storage. It is for growth whose size is not known
// ahead: allows then refuses any more bytes in all than the team has left now.
func (g *Guard) CheckStorage(ctx context.Context, team string) (allows func(bytes int64) error, err error) {
	limit := g.Limits(team).StorageBytes
	if limit == 0 {
		return func(int64) error { return nil }, nil
	}
	stored, err := g.StoredBytes(ctx, team)
	if err != nil {
		return nil, err
	}
	allows = func(bytes int64) error { return storageRefusal(team, stored, bytes, limit) }
	return allows, allows(0)
}

// HoldStorage refuses growth that would take a team past its storage quota. Otherwise it counts the
// growth until release is called, which must be after StoredBytes includes it. growth is called only
// if the team has a quota, and what shrinks its storage is always allowed.
func (g *Guard) HoldStorage(ctx context.Context, team string, growth func() int64) (release func(), err error) {
	limit, release := g.Limits(team).StorageBytes, func() {}
	if limit == 0 {
		return release, nil
	}
	adding, held := growth(), int64(0)
	switch {
	case adding < 0:
		return release, nil
	case adding > 0:
		// The holds are read before what is stored, so that one which ends in between is not missed.
		id, lasting := sandbox.NewID("hold"), context.WithoutCancel(ctx)
		if held, err = g.Store.HoldStorage(lasting, id, team, adding); err != nil {
			return nil, err
		}
		release = func() { outlastOutage(func() error { return g.Store.DropStorageHold(lasting, id) }) }
	}
	stored, err := g.StoredBytes(ctx, team)
	if err == nil {
		err = storageRefusal(team, stored+held, adding, limit)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func storageRefusal(team string, stored, adding, limit int64) error {
	if stored < limit && stored+adding <= limit {
		return nil
	}
	more := ""
	if adding > 0 {
		more = ", this needs " + units.FormatSize(adding) + " more"
	}
	return sandbox.Errorf(sandbox.Exhausted, "team %s stores %s%s, and its storage quota is %s: delete a sandbox, snapshot, volume or template%s",
		team, units.FormatSize(stored), more, units.FormatSize(limit), orAsk)
}
