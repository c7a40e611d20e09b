package teams

import (
	"fmt"
	"sync"
	"testing"

	"torpor/test/harness"
)

func TestASlowSandboxDoesNotBlockItsTeam(t *testing.T) {
	t.Parallel()
	member := join(t, harness.Shared(t), "slow", "member")
	member.CLI(t, "volume", "create", "gate")
	// The hook holds the turn of the slow sandbox until the other one lets it go.
	const hook = "touch /gate/held; until [ -e /gate/open ]; do sleep 0.1; done"
	slow := member.Create(t, "--volume", "gate:/gate", "--on-pause", hook, "--hook-timeout", "10m")
	other := member.Create(t, "--volume", "gate:/gate")

	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer member.Try("exec", other, "--", "touch /gate/open")
	start := func(args ...string) {
		waiting.Go(func() {
			if result := member.Try(args...); result.Code != 0 {
				t.Errorf("%v: %v", args, result)
			}
		})
	}
	start("pause", slow)
	member.Exec(t, other, "until [ -e /gate/held ]; do sleep 0.1; done")
	const updates = 4
	for i := range updates {
		start("update", slow, "--label", fmt.Sprint("k", i, "=v"))
	}
	start("snapshot", "create", slow, "--files-only")

	snapshot := member.CLI(t, "snapshot", "create", other, "--name", "meanwhile")
	member.CLI(t, "rm", member.CLI(t, "create", "--name", "meanwhile"))
	for _, args := range [][]string{
		{"update", other, "--label", "stage=review"}, {"snapshot", "rm", snapshot}, {"pause", other}, {"resume", other},
		{"ls"}, {"events"}, {"usage"}, {"quota", "ls"}, {"volume", "ls"}, {"inspect", slow},
	} {
		member.CLI(t, args...)
	}
	member.WantState(t, slow, "running")

	member.Exec(t, other, "touch /gate/open")
	waiting.Wait()
	labels, _ := member.Inspect(t, slow).Get("labels").(map[string]any)
	want(t, "labels after updates that raced", len(labels), updates)
}
