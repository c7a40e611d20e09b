package quota

import (
	"context"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

// CheckStorage refuses a team that has used up its storage. It is for growth whose size is not known
// ahead: allows then refuses any more bytes in all than the team has left now.
func (g *Guard) CheckStorage(ctx context.Context, team string) (allows func(bytes int64) error, err error) {
	limit := g.limits(team).StorageBytes
	if limit == 0 {
		return func(int64) error { return nil }, nil
	}
	stored, err := g.storedBytes(ctx, team)
	if err != nil {
		return nil, err
	}
	allows = func(bytes int64) error { return storageRefusal(team, stored, bytes, limit) }
	return allows, allows(0)
}

// HoldStorage refuses growth that would take a team past its storage quota. Otherwise it counts the
// growth until release is called, which must be after the team's stored bytes include it. growth is called only
// if the team has a quota, and what shrinks its storage is always allowed.
func (g *Guard) HoldStorage(ctx context.Context, team string, growth func() int64) (release func(), err error) {
	limit, release := g.limits(team).StorageBytes, func() {}
	if limit == 0 {
		return release, nil
	}
	adding, reserved := growth(), int64(0)
	switch {
	case adding < 0:
		return release, nil
	case adding > 0:
		// Reservations are read before what is stored, so that one which ends in between is not missed.
		id, lasting := sandbox.NewID("hold"), context.WithoutCancel(ctx)
		if reserved, err = g.store.ReserveStorage(lasting, id, team, adding); err != nil {
			return nil, err
		}
		release = func() { keepTrying(func() error { return g.store.ReleaseStorage(lasting, id) }) }
	}
	stored, err := g.storedBytes(ctx, team)
	if err == nil {
		err = storageRefusal(team, stored+reserved, adding, limit)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func (g *Guard) storedBytes(ctx context.Context, team string) (sum int64, err error) {
	for _, stored := range g.stored {
		bytes, err := stored(ctx, team)
		if err != nil {
			return 0, err
		}
		sum += bytes
	}
	return sum, nil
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
