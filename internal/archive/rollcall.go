package archive

import (
	"bytes"
	"context"
	"time"

	"torpor/internal/archive/bucket"
	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
)

// A server that would take over an archive first calls the roll: it writes a random word, which a
// live writer writes back. That keeps a mistyped --archive from taking a working server's sandboxes,
// and costs the writer only a read each second. A writer that cannot answer is fenced by CheckWriter.
const (
	callKey   = "roll/call"
	answerKey = "roll/answer"

	// AnswerInterval is how often AnswerRollCall must be called.
	AnswerInterval = time.Second
	// The caller counts its looks rather than time, since a slow archive slows the writer too.
	lookInterval  = AnswerInterval / 4
	rollCallLooks = 20
)

func (v *Vault) callRoll(ctx context.Context, current writer) error {
	word := []byte(sandbox.NewToken())
	if err := v.Bucket.Put(ctx, callKey, word); err != nil {
		return err
	}
	for range rollCallLooks {
		if !wait.For(ctx, lookInterval) {
			return ctx.Err()
		}
		answer, err := v.Bucket.Get(ctx, answerKey, units.KiB)
		if bucket.UnlessMissing(err) != nil {
			return err
		}
		if bytes.Equal(answer, word) {
			return sandbox.Errorf(sandbox.Conflict,
				"the server on %.64q is running with this archive: stop it first, or give --archive an unused prefix", current.Host)
		}
	}
	return nil
}

// AnswerRollCall answers a new call, if there is one. It also notices a takeover, since each begins with a call.
func (v *Vault) AnswerRollCall(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, ConnectTimeout)
	defer cancel()
	word, err := v.Bucket.Get(ctx, callKey, units.KiB)
	if err != nil || bytes.Equal(word, v.answered) {
		return bucket.UnlessMissing(err)
	}
	if err := v.CheckWriter(ctx); err != nil {
		return err
	}
	if err := v.Bucket.Put(ctx, answerKey, word); err != nil {
		return err
	}
	v.answered = word
	return nil
}
