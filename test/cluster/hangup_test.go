package cluster

import (
	"net/http"
	"testing"

	"torpor/test/harness"
)

// hangUpsEverywhere has each worker hold a hang-up for a sleeper, whichever worker that wakes on.
func hangUpsEverywhere(t *testing.T, f *fleet) {
	id, workers := f.Create(t, small("--pool", "batch")...), f.Workers(t)
	var pids []string
	for range workers {
		pids = append(pids, f.CLI(t, "exec", id, "-d", "--", "sleep 1000"))
	}
	f.CLI(t, "hibernate", id)
	for i, w := range workers {
		response := w.direct().HTTP(t, http.MethodPost, "/torpor/v1/sandboxes/"+id+"/commands/"+pids[i]+"/hang-up", nil)
		expect(t, "a hang-up at "+w.Name, response.Status, http.StatusNoContent)
	}
	expect(t, "the state after the hang-ups", f.Inspect(t, id).String("state"), "hibernated")
	harness.Until(t, "every command has been hung up", func() bool { return len(f.List(t, "ps", id)) == 0 })
}
