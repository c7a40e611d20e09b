package archive

import (
	"bytes"
	"context"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
)

// A server that would take over an archive first calls the roll: it writes a random word, which a
// live owner writes back. That keeps a mistyped --archive from taking a working server's sandboxes,
// and costs the owner only a read each second. An owner that cannot answer is fenced by checkOwner.
const (
	callKey   = "roll/call"
	answerKey = "roll/answer"

	answerEvery = time.Second
	// The caller counts its looks rather than time, since a slow archive slows the owner too.
	lookEvery     = answerEvery / 4
	rollCallLooks = 20
)

func (a *Archive) callRoll(ctx context.Context, current owner) error {
	word := []byte(sandbox.NewToken())
	if err := a.bucket.Put(ctx, callKey, word); err != nil {
		return err
	}
	for range rollCallLooks {
		if !wait.For(ctx, lookEvery) {
			return ctx.Err()
		}
		answer, err := a.bucket.Get(ctx, answerKey, units.KiB)
		if unlessMissing(err) != nil {
			return err
		}
		if bytes.Equal(answer, word) {
			return sandbox.Errorf(sandbox.Conflict,
				"the server on %.64q is running with this archive: stop it first, or give --archive an unused prefix", current.Host)
		}
	}
	return nil
}

// answerRollCall also notices a takeover, since each begins with a call.
func (a *Archive) answerRollCall(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	word, err := a.bucket.Get(ctx, callKey, units.KiB)
	if err != nil || bytes.Equal(word, a.answered) {
		return unlessMissing(err)
	}
	if err := a.checkOwner(ctx); err != nil {
		return err
	}
	if err := a.bucket.Put(ctx, answerKey, word); err != nil {
		return err
	}
	a.answered = word
	return nil
}
