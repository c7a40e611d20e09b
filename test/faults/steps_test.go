package faults

import (
	"slices"
	"strings"
	"testing"

	"torpor/test/harness"
)

// The steps are not listed here. Each operation is first run whole, and the fault points that it
// passes are read from the server's trace, so a new step is broken as soon as it is written.
var scenarios = []scenario{
	{name: "rollback", must: []string{"rollback.committed", "copy.disk", "hibernate.commit", "wake.commit"}, try: tryRollback},
	{name: "create", must: []string{"create.commit", "files.commit"}, try: tryCreate},
	{name: "snapshot", must: []string{"copy.live-disk", "save.checkpointed", "snapshot.committed"}, try: trySnapshot(awake)},
	{name: "hibernate", must: []string{"save.checkpointed", "save.sealed", "hibernate.committed"}, try: trySleep(awake, "hibernated", "hibernate")},
	{name: "wake", must: []string{"start.launched", "spend.commit", "wake.committed"}, try: tryWake(asleep)},
	{name: "delete", must: []string{"delete.committed"}, try: tryDelete(awake)},
	{name: "resize-asleep", must: []string{"resize.disk", "resize.committed"}, try: tryResize(asleep)},
	{name: "create-pooled", must: []string{"create.commit"}, skips: "start.launch", try: tryCreateFromThePool},
	{name: "wake-pooled", must: []string{"start.launched", "spend.commit", "start.reading"}, skips: "start.cgroup", try: tryWakeFromThePool},

	{name: "delete-asleep", slow: true, must: []string{"delete.committed"}, try: tryDelete(asleep)},
	{name: "pause", slow: true, must: []string{"pause.commit"}, try: trySleep(awake, "paused", "pause")},
	{name: "thaw", slow: true, must: []string{"thaw.commit"}, try: tryWake(paused)},
	{name: "hibernate-paused", slow: true, must: []string{"save.checkpointed"}, try: trySleep(paused, "hibernated", "hibernate")},
	{name: "snapshot-paused", slow: true, must: []string{"copy.live-disk"}, try: trySnapshot(paused)},
	{name: "snapshot-asleep", slow: true, must: []string{"copy.memory"}, try: trySnapshot(asleep)},
	{name: "resize", slow: true, must: []string{"resize.committed", "hibernate.commit", "wake.commit"}, try: tryResize(awake)},
	{name: "fork", slow: true, must: []string{"fork.committed", "create.commit"}, try: tryFork},
}

func TestEveryStep(t *testing.T) {
	t.Parallel()
	for _, s := range scenarios {
		if *long || !s.slow {
			t.Run(s.name, func(t *testing.T) {
				t.Parallel()
				s.run(t)
			})
		}
	}
}

// A start is the command that brings a sandbox, which has just been written to, into a state.
type start string

const (
	awake  start = ""
	paused start = "pause"
	asleep start = "hibernate"
)

func (tr *trial) write(s *subject, then start) {
	tr.t.Helper()
	s.wantIntact(tr.t, tr.word())
	if then != awake {
		tr.CLI(tr.t, string(then), s.id)
	}
}

// settle waits for a transition whose client has gone, by asking for one that changes nothing.
func (tr *trial) settle(s *subject) {
	if tr.mode == cancel {
		tr.Try("update", s.id, "--label", "settled=yes")
	}
}

// state returns the sandbox's state, which must be the one that its events lead to.
func (tr *trial) state(s *subject) string {
	tr.t.Helper()
	tr.settle(s)
	state := tr.Inspect(tr.t, s.id).String("state")
	unaccounted := *s
	harness.Until(tr.t, "the events lead to "+state, func() bool {
		last, _ := unaccounted.history(tr.t)
		return last == state
	})
	return state
}

func (tr *trial) ids(list ...string) []string {
	return strings.Fields(tr.CLI(tr.t, append(list, "-q")...))
}

// others lists the sandboxes beside the subject.
func (tr *trial) others() []string {
	return slices.DeleteFunc(tr.ids("ls"), func(id string) bool { return id == tr.subject.id })
}

// wantSnapshot checks that a snapshot holds both the files and the memory of want, and removes it.
func (tr *trial) wantSnapshot(snapshot string, want *subject) {
	tr.t.Helper()
	child := want.copyAs(tr.CLI(tr.t, "create", "--snapshot", snapshot))
	child.wantIntact(tr.t, "")
	tr.CLI(tr.t, "rm", child.id)
}

// Each trial writes, sleeps, wakes and writes again, so a return to the earlier image would show.
func trySleep(from start, state, command string) func(*trial) {
	return func(tr *trial) {
		tr.write(tr.subject, from)
		result := tr.run(command, tr.subject.id)
		if got := tr.state(tr.subject); tr.mode != powerCut {
			tr.wantOutcome(result, got == state)
		}
		if tr.mode == fail {
			tr.CLI(tr.t, command, tr.subject.id)
		}
		tr.survive(tr.subject)
	}
}

func tryWake(from start) func(*trial) {
	return func(tr *trial) {
		if from != asleep {
			tr.write(tr.subject, from)
		}
		result := tr.run("resume", tr.subject.id)
		if got := tr.state(tr.subject); tr.mode != powerCut {
			tr.wantOutcome(result, got == "running")
		}
		tr.survive(tr.subject)
	}
}

func tryCreate(tr *trial) {
	args := slices.Concat([]string{"create", "--name", "new"}, small)
	result := tr.run(args...)
	if tr.mode == cancel {
		tr.CLI(tr.t, args...) // It waits for the first, and must not make a second.
	}
	made := tr.others()
	tr.wantOutcome(result, len(made) == 1)
	if len(made) > 1 {
		tr.t.Fatalf("one create made %v", made)
	}
	for _, id := range made {
		tr.Exec(tr.t, id, "echo works >notes")
		tr.CLI(tr.t, "rm", id)
	}
}

func trySnapshot(from start) func(*trial) {
	return func(tr *trial) {
		tr.write(tr.subject, from)
		before, was := *tr.subject, map[start]string{awake: "running", paused: "paused", asleep: "hibernated"}[from]
		result := tr.run("snapshot", "create", tr.subject.id)
		if state := tr.state(tr.subject); state != was && tr.mode != powerCut {
			tr.t.Fatalf("a snapshot took its source from %s to %s", was, state)
		}
		tr.survive(tr.subject)
		made := tr.ids("snapshot", "ls")
		tr.wantOutcome(result, len(made) == 1)
		for _, snapshot := range made {
			tr.wantSnapshot(snapshot, &before)
			tr.CLI(tr.t, "snapshot", "rm", snapshot)
		}
	}
}

func tryFork(tr *trial) {
	tr.write(tr.subject, awake)
	before := *tr.subject
	result := tr.run("fork", tr.subject.id)
	if tr.mode == cancel {
		harness.Until(tr.t, "the child is made", func() bool { return len(tr.others()) > 0 })
	}
	tr.survive(tr.subject)
	made := tr.others()
	tr.wantOutcome(result, len(made) == 1)
	for _, id := range made {
		tr.survive(before.copyAs(id))
		tr.CLI(tr.t, "rm", id)
	}
	if tr.mode == fail && tr.at.point == "delete-snapshot.commit" {
		tr.Restart(tr.t) // The next start removes a save that could not be removed at once.
	}
}

// The sandbox must hold either the old state or the new, whole. If the new, the old must be kept.
func tryRollback(tr *trial) {
	target, atTarget := tr.CLI(tr.t, "snapshot", "create", tr.subject.id), tr.subject.words
	tr.write(tr.subject, awake)
	before := *tr.subject
	result := tr.run("rollback", tr.subject.id, target)
	tr.settle(tr.subject)
	snapshots := tr.ids("snapshot", "ls")
	kept := slices.DeleteFunc(slices.Clone(snapshots), func(id string) bool { return id == target })
	if len(kept) > 0 {
		tr.subject.words = atTarget
		tr.wantSnapshot(kept[0], &before)
	}
	// A rollback whose wake fails has still taken effect, and must say so.
	if !strings.Contains(result.Stderr, "was rolled back") {
		tr.wantOutcome(result, len(kept) == 1)
	}
	tr.survive(tr.subject)
	tr.CLI(tr.t, append([]string{"snapshot", "rm"}, snapshots...)...)
}

func tryDelete(from start) func(*trial) {
	return func(tr *trial) {
		victim := newSubject(tr.t, tr.Server, "--auto-pause", "never")
		tr.write(victim, from)
		result := tr.run("rm", victim.id)
		tr.settle(victim)
		remains := len(tr.others()) > 0
		tr.wantOutcome(result, !remains)
		if remains {
			tr.survive(victim)
			tr.CLI(tr.t, "rm", victim.id)
		}
		if last, _ := victim.history(tr.t); last != "deleted" {
			tr.t.Fatalf("the events of a deleted sandbox end at %s", last)
		}
	}
}

// The sandbox must have one whole size or the other, in its record and as its guest sees it.
func tryResize(from start) func(*trial) {
	return func(tr *trial) {
		tr.write(tr.subject, from)
		before := tr.subject.size(tr.t)
		after := size{cpus: 3 - before.cpus, memoryMiB: 640 - before.memoryMiB, diskMiB: before.diskMiB + 128}
		result := tr.run(append([]string{"update", tr.subject.id}, after.flags()...)...)
		tr.settle(tr.subject)
		got := tr.subject.size(tr.t)
		if got != before && got != after {
			tr.t.Fatalf("a resize from %+v to %+v left %+v", before, after, got)
		}
		// A resize whose wake fails has still taken effect, and must say so.
		if !strings.Contains(result.Stderr, "was resized") {
			tr.wantOutcome(result, got == after)
		}
		tr.survive(tr.subject)
		tr.subject.wantSize(tr.t, got)
	}
}
