package cluster

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"torpor/test/harness"
)

// shortLease is waited out by several scenarios, yet must not run out on a machine that is only loaded.
const shortLease = 12 * time.Second

func TestFailures(t *testing.T) {
	f := newFleet(t)
	// An outage of the database must outlast the grace.
	f.deploy(t, deploySpec{
		Pools: []poolSpec{{Name: "default", Workers: 2}}, Lease: shortLease,
		Flags: []string{slimByDefault, "--archive-collect-every", "15s", "--failover-grace", "5s"},
	})
	collected := leaveGarbage(t, f)
	f.run(t, "dead worker", deadWorker)
	f.run(t, "partition", func(t *testing.T, f *fleet) {
		cutOff(t, f, func(w worker) func() { return f.Partition(t, w) })
	})
	f.run(t, "partition from the database alone", func(t *testing.T, f *fleet) {
		cutOff(t, f, f.cutFromDatabase)
	})
	f.run(t, "partition with a volume", staleFilesReplaceNothing)
	f.run(t, "database away", databaseAway)
	f.run(t, "archive away", archiveAway)
	f.run(t, "drain while the archive is away", drainWaitsForTheArchive)
	f.run(t, "collection", collected)
}

func (f *fleet) cutFromDatabase(w worker) (heal func()) {
	return f.databaseGate.refuse(func(ip string) bool { return ip == ipOf(w.PeerAddress) })
}

func deadWorker(t *testing.T, f *fleet) {
	host, there, _ := f.crowd(t, 4)
	asleep, paused, awake, deleted := there[0], there[1], there[2], there[3]
	f.Exec(t, awake.id, heartbeat)
	beats(t, f.client, awake.id, 1)
	f.CLI(t, "hibernate", asleep.id)
	f.CLI(t, "pause", paused.id)
	var nextCopy time.Time
	if long {
		nextCopy = f.awaitRoutineCopies(t, awake.id, asleep.id, paused.id)
	} else {
		f.CLI(t, "archive", "sync")
	}
	born := f.Create(t, small()...)
	for f.ownerOf(t, born) != host {
		born = f.Create(t, small()...)
	}
	time.Sleep(time.Until(nextCopy))
	killedAt := time.Now()
	f.Destroy(t, host)
	lostAt := time.Now()

	asleep.checkWhole(t, f.client)
	f.wantMoved(t, asleep.id, host)

	copiedAt := f.Inspect(t, awake.id).Time("archivedAt")
	f.WantOutput(t, awake.id, "md5sum <work; "+harness.CountLine, awake.file+"\n0")
	f.wantMoved(t, awake.id, host)
	detail := f.WaitEvent(t, awake.id, "memory-lost").String("detail")
	_, rest, _ := strings.Cut(detail, copiedAt.UTC().Format(time.RFC3339)+", which was then ")
	ageText, _, _ := strings.Cut(rest, " old")
	// The age is as of the worker's last renewal, and not of this wake a lease later.
	if age, err := time.ParseDuration(ageText); err != nil || age > lostAt.Sub(copiedAt)+shortLease/2 {
		t.Errorf("the event says %q, of a copy made at %v by a worker lost at %v", detail, copiedAt, lostAt)
	}

	_, lastKept := beats(t, f.client, awake.id, 1)
	t.Logf("the steady writer lost %.1f s of its writes", killedAt.Sub(lastKept).Seconds())
	if long && killedAt.Sub(lastKept) > 15*time.Second {
		t.Error("the promise is at most 15 s")
	}

	paused.checkWhole(t, f.client)
	f.wantMoved(t, paused.id, host)
	f.WantOutput(t, born, "echo alive", "alive")
	f.WaitEvent(t, born, "memory-lost")

	f.CLI(t, "rm", deleted.id)
	f.Fails(t, "no sandbox", "inspect", deleted.id)
}

// awaitRoutineCopies waits until the archive has the sleepers' memory unasked, and then for a copy of the writer.
// It returns the time of the writer's next copy, just before which a loss costs most.
func (f *fleet) awaitRoutineCopies(t *testing.T, writer string, sleepers ...string) time.Time {
	for _, id := range sleepers {
		harness.Until(t, id+" is copied with its memory", func() bool {
			return strings.Contains(fmt.Sprint(f.EventsOfType(t, id, "archive")), "copied files and memory")
		})
	}
	last := f.Inspect(t, writer).Time("archivedAt")
	harness.Until(t, "the writer is copied", func() bool { return f.Inspect(t, writer).Time("archivedAt").After(last) })
	return f.Inspect(t, writer).Time("archivedAt").Add(10 * time.Second)
}

// heartbeat runs at every boot, and notes the time in a new file for as long as that guest runs.
const heartbeat = `bash -c 'exec 3<> <(:); while :; do echo $EPOCHREALTIME; read -t 0.1 -u 3; done' >>beats.$(date +%s%N) 2>/dev/null &`

// beats returns the first and last heartbeat of a sandbox's nth boot.
func beats(t *testing.T, c *client, id string, boot int) (first, last time.Time) {
	t.Helper()
	// As after a loss of power, a file that was growing during its copy may end in zeros.
	lines := strings.Fields(c.Exec(t, id, fmt.Sprintf(`until set -- beats.*; [ -s "$%d" ]; do sleep 0.1; done; tr -d '\0' <"$%[1]d"`, boot)))
	parse := func(text string) time.Time {
		seconds, err := strconv.ParseFloat(text, 64)
		must(t, err)
		return time.UnixMicro(int64(seconds * 1e6))
	}
	return parse(lines[0]), parse(lines[len(lines)-1])
}

// cutOff isolates a sandbox's worker, has another take the sandbox, and lets the first return.
func cutOff(t *testing.T, f *fleet, isolate func(worker) (heal func())) {
	w := newWork(t, f.client, "--on-start", heartbeat)
	stale := f.ownerOf(t, w.id)
	other := f.workerWhere(t, "but the owner", func(w worker) bool { return w != stale }).direct()
	f.CLI(t, "archive", "sync")
	cutAt := time.Now()
	heal := sync.OnceFunc(isolate(stale))
	defer heal()

	waitWorkerState(t, other, stale, "lost")
	other.WantOutput(t, w.id, "md5sum <work; "+harness.CountLine, w.file+"\n0")
	other.WaitEvent(t, w.id, "memory-lost")
	_, lastCopied := beats(t, other, w.id, 1)
	successorBegan, _ := beats(t, other, w.id, 2)
	other.StartCounter(t, w.id)
	w.count = 0
	w.write(t, other)
	w.check(t, other)
	other.CLI(t, "hibernate", w.id)
	heal()

	recovered := waitRecovered(t, other, w.id)
	t.Cleanup(func() { f.Try("snapshot", "rm", recovered) })
	waitWorkerState(t, other, stale, "ready")
	f.Refill(t)
	copied := f.Create(t, "--snapshot", recovered)
	_, staleEnded := beats(t, f.client, copied, 1)
	f.CLI(t, "rm", copied)
	t.Logf("after the cut, the first guest ran for %v, and the second began at %v", staleEnded.Sub(cutAt), successorBegan.Sub(cutAt))
	if !staleEnded.After(lastCopied) {
		t.Errorf("the recovered files end at %v, and are no newer than the copy, of %v", staleEnded, lastCopied)
	}
	if !staleEnded.Before(successorBegan) {
		t.Errorf("two copies ran: the first until %v, and the second from %v", staleEnded, successorBegan)
	}

	// With the second worker gone, the sandbox is whatever the archive has under its name.
	f.CLI(t, "archive", "sync")
	f.Destroy(t, f.ownerOf(t, w.id))
	w.check(t, f.client)
	expect(t, "reports of lost memory", len(f.EventsOfType(t, w.id, "memory-lost")), 1)
}

func waitRecovered(t *testing.T, c *client, id string) string {
	t.Helper()
	c.WaitEvent(t, id, "snapshot")
	snapshots := c.List(t, "snapshot", "ls", id)
	if len(snapshots) != 1 || snapshots[0].String("reason") != "recovered" {
		t.Fatalf("want one recovered snapshot, got %v", snapshots)
	}
	return snapshots[0].String("id")
}

func staleFilesReplaceNothing(t *testing.T, f *fleet) {
	f.CLI(t, "volume", "create", "notes", "--size", "64M")
	id := f.Create(t, small("--volume", "notes:/notes")...)
	f.Exec(t, id, "(echo old; sleep infinity) >/notes/plan 2>&1 & until [ -s /notes/plan ]; do sleep 0.1; done")
	stale := f.ownerOf(t, id)
	other := f.workerWhere(t, "but the owner", func(w worker) bool { return w != stale }).direct()
	f.CLI(t, "archive", "sync")
	heal := sync.OnceFunc(f.cutFromDatabase(stale))
	defer heal()
	waitWorkerState(t, other, stale, "lost")
	other.Exec(t, id, "echo new >/notes/plan")
	heal()

	recovered := waitRecovered(t, other, id)
	harness.Eventually(t, func() error {
		return wantResult(other.Try("exec", id, "--", "cat /notes/plan /notes/plan.conflict-*"), "new\nold\n")
	})
	other.CLI(t, "rollback", id, recovered)
	other.WantOutput(t, id, "cat /notes/plan", "new")
}

func databaseAway(t *testing.T, f *fleet) {
	awake, asleep := newWork(t, f.client), newWork(t, f.client)
	f.CLI(t, "hibernate", asleep.id)
	owner, workers, count := f.ownerOf(t, awake.id), f.Workers(t), len(f.List(t, "ls"))
	f.postgres.Stop(t)
	over := time.After(sized(2*shortLease, time.Minute))
	restore := sync.OnceFunc(func() { f.postgres.Start(t) })
	defer restore()

	response := f.HTTP(t, http.MethodPost, "/torpor/v1/sandboxes", harness.Object{})
	if response.Status != http.StatusServiceUnavailable || !strings.Contains(response.Body, "database") {
		t.Errorf("a create got %d %s, want a 503 that names the database", response.Status, response.Body)
	}
	f.Fails(t, "database", "exec", asleep.id, "--", "true")
	<-over
	f.Fails(t, "database", "exec", awake.id, "--", "true")
	expect(t, "workers that are still ready to say so", len(f.Workers(t)), len(workers))
	restore()

	for _, w := range workers {
		harness.Eventually(t, func() error { return wantResult(w.direct().Try("exec", awake.id, "--", "true"), "") })
		waitWorkerState(t, w.direct(), w, "ready")
	}
	awake.checkWhole(t, f.client)
	asleep.checkWhole(t, f.client)
	expect(t, "the worker of the awake sandbox", f.ownerOf(t, awake.id), owner)
	newWork(t, f.client)
	expect(t, "sandboxes, the refused one aside", len(f.List(t, "ls")), count+1)
}

func archiveAway(t *testing.T, f *fleet) {
	w := newWork(t, f.client)
	f.CLI(t, "archive", "sync")
	restore := f.archiveGate.refuse(everyone)
	defer restore()
	over := time.After(sized(shortLease, time.Minute))

	// All that needs only the worker's own disk goes on.
	w.write(t, f.client)
	f.CLI(t, "hibernate", w.id)
	w.check(t, f.client)
	born := newWork(t, f.client)
	changedAt := time.Now()
	f.CLI(t, "hibernate", w.id)
	f.Fails(t, "archive", "archive", "sync")
	harness.Until(t, "an event reports the failed copy", func() bool {
		copies := f.EventsOfType(t, w.id, "archive")
		return copies[len(copies)-1].String("error") != ""
	})
	<-over
	restore()

	for _, id := range []string{w.id, born.id} {
		harness.Until(t, id+" is copied unasked", func() bool { return f.Inspect(t, id).Time("archivedAt").After(changedAt) })
	}
	born.checkWhole(t, f.client)
	f.Destroy(t, f.ownerOf(t, w.id))
	w.checkWhole(t, f.client)
}

// The snapshot is all that the archive lacks.
func drainWaitsForTheArchive(t *testing.T, f *fleet) {
	w := newWork(t, f.client)
	host := f.ownerOf(t, w.id)
	f.CLI(t, "hibernate", w.id)
	f.CLI(t, "archive", "sync")
	restore := f.archiveGate.refuse(everyone)
	defer restore()
	snapshot := f.CLI(t, "snapshot", "create", w.id)
	defer time.AfterFunc(sized(10*time.Second, 20*time.Second), restore).Stop()
	f.Drain(t, host)
	w.id = f.Create(t, "--snapshot", snapshot)
	w.checkWhole(t, f.client)
}
