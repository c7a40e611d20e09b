//go:build upgrade

package cluster

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"torpor/test/harness"
)

var earlier = flag.String("earlier", "", "the path of the earlier commit's torpor")

// TestUpgradeFromEarlier replaces the workers of an earlier commit one by one, so that both builds share the database and the archive.
func TestUpgradeFromEarlier(t *testing.T) {
	if *earlier == "" {
		t.Fatal("no earlier build was given: run `make test-cluster-upgrade`")
	}
	f := newFleet(t)
	f.deploy(t, deploySpec{Pools: []poolSpec{{Name: "default", Workers: 2}}, Lease: safeLease, Earlier: *earlier})
	f.Binary = *earlier // Users upgrade their clients later.
	old := f.Workers(t)

	f.CLI(t, "volume", "create", "notes", "--size", "64M")
	busy, streaming, asleep := newWork(t, f.client), newWork(t, f.client), newWork(t, f.client, "--volume", "notes:/notes")
	f.Exec(t, asleep.id, "echo kept >/notes/file")
	f.CLI(t, "hibernate", asleep.id)
	snapshot, copied := f.CLI(t, "snapshot", "create", busy.id), *busy
	teamKey := newKey(t, f.client, "research").String("secret")
	history := f.Events(t, busy.id)
	stream := startBackground(t, f.Command("exec", streaming.id, "--", countUntilStopped))
	stream.await(t, "1\n")

	load := startLoad(t)
	load.repeat(func() error {
		busy.count++
		return wantResult(f.Try("exec", busy.id, "--", harness.CountLine), fmt.Sprintln(busy.count))
	})
	// An old worker stays for as long as the stream, which ends once its sandbox is on a new one.
	load.repeat(func() error {
		if inspected := f.Try("inspect", streaming.id, "--json"); inspected.Code != 0 {
			return fmt.Errorf("inspect: %v", inspected)
		} else if slices.ContainsFunc(old, func(w worker) bool { return strings.Contains(inspected.Stdout, `"`+w.Name+`"`) }) {
			return nil
		}
		return wantResult(f.Try("exec", streaming.id, "--", "[ -e stop ] || { sleep 1; touch stop; }"), "")
	})
	// The earlier commit has no such template, so only the new workers are told.
	spec := &f.deployment.(*processDeployment).spec
	spec.Flags = append(spec.Flags, slimByDefault)
	f.Upgrade(t)
	wantWholeCount(t, stream)
	t.Logf("%d rounds of commands ran during the upgrade", load.stop())

	f.Binary = ""
	copied.id = f.Create(t, "--snapshot", snapshot)
	works := []*work{busy, streaming, asleep, &copied, newWork(t, f.client)}
	for _, w := range works {
		w.checkWhole(t, f.client)
	}
	f.WantOutput(t, asleep.id, "cat /notes/file", "kept")
	f.As(teamKey).CLI(t, "ls")
	for i, event := range f.Events(t, busy.id)[:len(history)] {
		expect(t, "an earlier event", event.String("type")+event.String("time"), history[i].String("type")+history[i].String("time"))
	}

	// This build must also copy and move what the earlier one made.
	busy.write(t, f.client)
	f.Drain(t, f.ownerOf(t, busy.id))
	for _, w := range works {
		w.checkWhole(t, f.client)
	}
}
