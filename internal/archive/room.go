package archive

import (
	"context"

	"torpor/internal/archive/chunk"
	"torpor/internal/host/capacity"
	"torpor/internal/sandbox"
)

// RoomRequest asks for evictions, on behalf of a reservation that does not fit.
type RoomRequest struct {
	// Context ends if the reservation is abandoned.
	Context context.Context
	// IsShort tries the reservation again. It must not be called once it has returned false.
	IsShort func() bool
	// Done must be closed after the last call of IsShort.
	Done chan<- struct{}
}

// RoomRequests returns the requests for evictions. From then on, the caller must serve them for as long as
// the Vault is in use. Before then, as during recovery, a reservation that does not fit is refused at once.
func (v *Vault) RoomRequests() <-chan RoomRequest {
	v.roomServed.Store(true)
	return v.roomRequests
}

// ReserveRoom is capacity.Disk.Reserve, but has others evicted for as long as the bytes do not fit. The caller
// may have a sandbox's turn or an evicted snapshot's lock.
func (v *Vault) ReserveRoom(ctx context.Context, level capacity.Level, bytes int64) (release func(), err error) {
	isShort := func() bool {
		release, err = v.Reserve.Reserve(ctx, level, bytes)
		return sandbox.KindOf(err) == sandbox.NoSpace
	}
	if !isShort() || !v.roomServed.Load() {
		return release, err
	}
	done := make(chan struct{})
	v.roomRequests <- RoomRequest{Context: ctx, IsShort: isShort, Done: done}
	<-done
	if err != nil {
		isShort()
	}
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return release, err
}

func (v *Vault) reserveRoomToFetch(ctx context.Context, files ...chunk.File) (release func(), err error) {
	var size int64
	for _, file := range files {
		size += file.Allocated()
	}
	return v.ReserveRoom(ctx, capacity.ForWriters, size)
}
