package lifecycle

import (
	"errors"
	"slices"
	"testing"

	"torpor/internal/sandbox"
)

// Were a refused copy taken for stored, the archive would delete the manifest that the new owner's record names.
func TestAChangeIsRefusedWithTheWriteThatCarriedIt(t *testing.T) {
	inWorld(t, func(w *world) {
		id, _ := w.create(quick, sandbox.Timeout{})
		record := w.get(id)
		c := w.controllers.ref(id)
		defer c.unref()

		c.storing.Lock()
		result := c.storeLater(w.ctx, "archived", unstored{record: record})
		c.settleBacklog(slices.Clone(c.backlog), sandbox.ErrMoved)
		c.storing.Unlock()
		if err := <-result; !errors.Is(err, sandbox.ErrMoved) {
			w.t.Errorf("got %v, want %v", err, sandbox.ErrMoved)
		}
	})
}
