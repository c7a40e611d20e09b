package archive

import (
	"context"
	"time"

	"torpor/internal/sandbox"
)

// firstCopyAfter is when a sandbox that could be made again is copied, whatever the interval.
const firstCopyAfter = 10 * time.Second

// IsFirstCopyDue reports whether an awake sandbox must be copied before its first interval is over.
func (v *Vault) IsFirstCopyDue(sb sandbox.Sandbox) bool {
	return sb.Archive.At.IsZero() && (!v.Protocol.canRemake(sb) || time.Since(sb.CreatedAt) >= firstCopyAfter)
}

// firstCopies lets a create wait for its sandbox's first copy.
type firstCopies func(id string) (done <-chan struct{})

// CopyNewWith says how to begin the copy of a new sandbox. done is closed when that has ended, well or not.
func (v *Vault) CopyNewWith(begin func(id string) (done <-chan struct{})) {
	v.copyNew.Store((*firstCopies)(&begin))
}

// Created waits for a new sandbox's first copy, unless it could be made again without one. A create never
// fails for the archive: after noticeTimeout it returns, and later ones do not wait until that copy has ended.
func (v *Vault) Created(ctx context.Context, sb sandbox.Sandbox) {
	begin := v.copyNew.Load()
	if begin == nil || sb.Hidden || v.Protocol.canRemake(sb) || v.lateCopies.Load() > 0 {
		return
	}
	done := (*begin)(sb.ID)
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(noticeTimeout):
		v.lateCopies.Add(1)
		go func() {
			<-done
			v.lateCopies.Add(-1)
		}()
	}
}
