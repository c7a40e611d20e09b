package store

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"torpor/internal/sandbox"
)

func sandboxIDs(sandboxes []sandbox.Sandbox) (ids []string) {
	for _, sb := range sandboxes {
		ids = append(ids, sb.ID)
	}
	return ids
}

func sandboxesAreFound(t *testing.T, s *Store) {
	ctx := t.Context()
	put(t, s, sandbox.Sandbox{
		ID: "awake", Team: "t", Name: "named", State: sandbox.Running, StartedAt: instant(2), Host: sandbox.Placement{Instance: "i"},
		Image: sandbox.Image{Name: "base", Layers: []string{"layer"}}, Labels: map[string]string{"Owner": "100%_sure!"},
	})
	put(t, s, sandbox.Sandbox{ID: "due", Team: "t", State: sandbox.Hibernated, StartedAt: instant(1), Hold: sandbox.HoldPause, DeleteAt: instant(5), DeleteAnnounced: true})
	for want, filter := range map[string]sandbox.Filter{
		"[due awake]": {Ascending: true, States: []sandbox.State{sandbox.Running, sandbox.Hibernated}},
		"[due]":       {Held: new(true)},
		"[awake]":     {Template: "base", StartedAfter: instant(2)},
	} {
		page, _, err := s.Sandboxes(ctx, filter)
		expect(t, "a list", fmt.Sprint(sandboxIDs(must(page, err)(t))), want)
	}
	for words, want := range map[string]string{
		"AME": "[awake]", "bas wak": "[awake]", "owner=100%_": "[awake]", "sure!": "[awake]", "e": "[awake due]", "named due": "[]", "d_e": "[]", "d%e": "[]",
	} {
		page, _, err := s.Sandboxes(ctx, sandbox.Filter{Words: strings.Fields(words)})
		expect(t, "a search for "+words, fmt.Sprint(sandboxIDs(must(page, err)(t))), want)
	}
	for team, want := range map[string]bool{"t": true, "other": false} {
		_, found, err := s.Sandbox(ctx, team, "named")
		expect(t, "found by name in team "+team, must(found, err)(t), want)
	}
	expect(t, "placed", sandboxIDs(must(s.PlacedSandboxes(ctx))(t)), []string{"awake"})
	expect(t, "due early", len(must(s.DueSandboxes(ctx, instant(4)))(t)), 0)
	expect(t, "due", must(s.DueSandboxes(ctx, instant(5)))(t), []string{"due"})
	expect(t, "layers in use", must(s.References(ctx))(t).Layers, map[string]bool{"layer": true})
	check(t, s.Apply(ctx, Commit{DeleteSandbox: "awake"}))
	expect(t, "ids after a delete", must(s.SandboxIDs(ctx))(t), []string{"due"})
}

func snapshotsTakeNames(t *testing.T, s *Store) {
	ctx := t.Context()
	for i, reason := range []sandbox.Reason{sandbox.ReasonFork, sandbox.ReasonTemplate, sandbox.ReasonUser, sandbox.ReasonUser} {
		check(t, s.Apply(ctx, Commit{Snapshot: &sandbox.Snapshot{ID: fmt.Sprint(i), Team: "t", Name: "n", Reason: reason, CreatedAt: instant(i)}}))
	}
	page, _, err := s.Snapshots(ctx, sandbox.SnapshotFilter{Team: "t"})
	if check(t, err); len(page) != 2 || page[0].Name != "n" || page[1].Name != "" {
		t.Errorf("want the users' two, and the name on the newer: %v", page)
	}
	expect(t, "templates' snapshots", len(must(s.TemplateSnapshots(ctx))(t)), 1)

	together(8, func(int) error {
		_, err := s.AmendSnapshot(ctx, "3", func(snap *sandbox.Snapshot) { snap.SandboxID += "x" })
		return err
	})
	snap, _, err := s.Snapshot(ctx, "t", "n")
	expect(t, "changes made at once", len(must(snap, err)(t).SandboxID), 8)
}

func eventsAreNumberedInOrder(t *testing.T, s *Store) {
	ctx, news := t.Context(), s.NewEvents()
	expect(t, "commits", together(8, func(i int) error {
		event := sandbox.Event{SandboxID: fmt.Sprint(i), Team: fmt.Sprint("t", i%2), Time: instant(i)}
		return s.Apply(ctx, Commit{Events: []sandbox.Event{event, event}})
	}), 8)
	<-news
	all := must(s.Events(ctx, sandbox.EventFilter{}))(t)
	for i, event := range all {
		if event.Seq != int64(i+1) || event.SandboxID != all[i^1].SandboxID {
			t.Fatalf("the events have gaps, or commits are mixed: %v", all)
		}
	}
	expect(t, "the newest", must(s.Events(ctx, sandbox.EventFilter{Newest: true, Limit: 2}))(t), all[14:])
	expect(t, "a team's late events", len(must(s.Events(ctx, sandbox.EventFilter{Team: "t1", Since: instant(5)}))(t)), 4)
	expect(t, "events of another team's sandbox", len(must(s.Events(ctx, sandbox.EventFilter{Team: "t1", SandboxID: "2"}))(t)), 0)
}

func awkwardTextIsStored(t *testing.T, s *Store) {
	const text = "before\x00\xff'\\after"
	put(t, s, sandbox.Sandbox{ID: "a", Team: "t", Env: map[string]string{"k": "\x00"}, Labels: map[string]string{"k": text}})
	check(t, s.Apply(t.Context(), Commit{Events: []sandbox.Event{{Detail: text}}}))
	if detail := must(s.Events(t.Context(), sandbox.EventFilter{}))(t)[0].Detail; !strings.HasPrefix(detail, "before") || !strings.HasSuffix(detail, `'\after`) {
		t.Errorf("the text came back as %q", detail)
	}
	sb, _, err := s.Sandbox(t.Context(), "t", "a")
	expect(t, "a record's text", must(sb, err)(t).Env["k"], "\x00")
	_, found, err := s.Sandbox(t.Context(), "t", text)
	expect(t, "found under such a name", must(found, err)(t), false)
}

func keysAndQuotas(t *testing.T, s *Store) {
	ctx, key := t.Context(), Key{ID: "k", Hash: "h", Hint: "abcd", Team: "t", CreatedAt: instant(0)}
	check(t, errors.Join(s.AddKey(ctx, key), s.RevokeKey(ctx, "k", instant(1)), s.RevokeKey(ctx, "k", instant(2))))
	key.RevokedAt = instant(1)
	expect(t, "keys", must(s.Keys(ctx))(t), []Key{key})
	expect(t, "changes", must(s.KeyChanges(ctx))(t), int64(2))
	quota := Quota{Awake: 1, CPUs: 2, MemoryBytes: 1 << 40, StorageBytes: 1 << 50, RequestRate: 5}
	check(t, errors.Join(s.SetQuota(ctx, "t", Quota{Awake: 9}), s.SetQuota(ctx, "t", quota)))
	expect(t, "quotas", must(s.Quotas(ctx))(t), map[string]Quota{"t": quota})
}

func admissionsTakeTurns(t *testing.T, s *Store) {
	put(t, s, sandbox.Sandbox{ID: "awake", Team: "t", Host: sandbox.Placement{Instance: "i"}})
	admit := func(i int) error {
		return s.Admit(t.Context(), fmt.Sprint(i), sandbox.Sandbox{ID: fmt.Sprint(i), Team: "t"}, func(others []sandbox.Sandbox) error {
			if len(others) >= 3 {
				return errors.New("full")
			}
			return nil
		})
	}
	expect(t, "admitted beside one, under a limit of three", together(8, admit), 2)
	check(t, s.DropStaleAdmissions(t.Context()))
	check(t, errors.Join(admit(1), admit(2), s.DropAdmission(t.Context(), "1"), admit(3)))
}

func threadsKeepHistory(t *testing.T, s *Store) {
	ctx, thread := t.Context(), Thread{ID: "th", SandboxID: "a", Name: "main", Cwd: "/tmp", CreatedAt: instant(0), LastSeq: 2, LastUsedAt: instant(2)}
	put(t, s, sandbox.Sandbox{ID: "a", Team: "t"})
	var entries []ThreadEntry
	for seq := range 2 {
		entry := ThreadEntry{Seq: int64(seq + 1), Command: "ls", StartedAt: instant(seq + 1), EndedAt: instant(9), ExitCode: new(seq), Output: "out"}
		check(t, errors.Join(s.BeginThreadEntry(ctx, thread, entry), s.EndThreadEntry(ctx, thread, entry, 1)))
		entries = append(entries, entry)
	}
	check(t, errors.Join(s.BeginThreadEntry(ctx, thread, ThreadEntry{Seq: 3}), s.DropThreadEntry(ctx, "th", 3)))
	entries[0].Output, entries[0].Truncated = "", true
	expect(t, "entries", must(s.ThreadEntries(ctx, "th", math.MaxInt64, 10))(t), entries)
	expect(t, "threads", must(s.Threads(ctx, "a", "main"))(t), []Thread{thread})
	check(t, s.Apply(ctx, Commit{DeleteSandbox: "a"}))
	expect(t, "entries of a deleted sandbox", len(must(s.ThreadEntries(ctx, "th", math.MaxInt64, 10))(t)), 0)
}

func templatesSwap(t *testing.T, s *Store) {
	ctx := t.Context()
	row := func(record string) TemplateRow {
		return TemplateRow{ID: "a", Team: "t", Name: "n", Record: []byte(record)}
	}
	check(t, s.SwapTemplate(ctx, "", row("old"), nil))
	expectError(t, "a second add", s.SwapTemplate(ctx, "", row("old"), nil), ErrChanged)
	expect(t, "swaps of one record", together(4, func(int) error { return s.SwapTemplate(ctx, "old", row("new"), nil) }), 1)
	expect(t, "by name", must(s.NamedTemplateRecords(ctx, "t", "n"))(t), [][]byte{[]byte("new")})
	expect(t, "another team's", len(must(s.TeamTemplateRecords(ctx, "other", "", 10))(t)), 0)

	lines := []LogLine{{Time: instant(0), Message: "first"}, {Time: instant(1), Message: "second"}}
	check(t, errors.Join(s.AppendBuildLog(ctx, "b", lines[:1]), s.AppendBuildLog(ctx, "b", lines[1:])))
	expect(t, "the log's end", must(s.BuildLog(ctx, "b", 1, 10))(t), lines[1:])
	expectError(t, "a stale delete", s.DeleteTemplate(ctx, "a", "old", nil), ErrChanged)
	check(t, s.DeleteTemplate(ctx, "a", "new", []string{"b"}))
	expect(t, "a deleted log", len(must(s.BuildLog(ctx, "b", 0, 10))(t)), 0)
}

func volumesAndTheirUsers(t *testing.T, s *Store) {
	ctx, volume := t.Context(), Volume{ID: "v", Team: "t", Name: "n", Token: "secret", SizeBytes: 1 << 40, CreatedAt: instant(0)}
	check(t, s.AddVolume(ctx, volume))
	expect(t, "a taken name", sandbox.KindOf(s.AddVolume(ctx, Volume{ID: "w", Team: "t", Name: "n"})), sandbox.Conflict)
	expect(t, "volumes before one is ready", len(must(s.Volumes(ctx, VolumeFilter{}))(t)), 0)
	check(t, s.SetVolumeReady(ctx, "v", true))
	expect(t, "volumes", must(s.Volumes(ctx, VolumeFilter{Team: "t", Name: "n"}))(t), []Volume{volume})
	put(t, s, sandbox.Sandbox{ID: "a", Team: "t", Mounts: []sandbox.Mount{{VolumeID: "v"}}})
	expect(t, "users", must(s.VolumeUsers(ctx, "t"))(t), map[string][]string{"v": {"a"}})
	check(t, errors.Join(s.RemoveVolume(ctx, "v"), s.AddVolume(ctx, volume)))
}

func webhooksKeepTheirLimit(t *testing.T, s *Store) {
	ctx := t.Context()
	check(t, s.Apply(ctx, Commit{Events: []sandbox.Event{{}}}))
	expect(t, "webhooks added under a limit of two", together(8, func(i int) error {
		_, err := s.AddWebhook(ctx, Webhook{ID: fmt.Sprint(i), Team: "t", CreatedAt: instant(i)}, 2)
		return err
	}), 2)
	hooks := must(s.Webhooks(ctx, "t"))(t)
	expect(t, "a new webhook's cursor", hooks[0].EventSeq, int64(1))
	hooks[0].EventSeq, hooks[0].Failures, hooks[0].RetryAt = 1<<40, 3, instant(7).Local()
	check(t, errors.Join(s.SaveWebhookProgress(ctx, hooks[0]), s.DeleteWebhook(ctx, hooks[1].ID)))
	expect(t, "webhooks", must(s.Webhooks(ctx, ""))(t), hooks[:1])
}

func archiveEntriesFollowRecords(t *testing.T, s *Store) {
	ctx, binding := t.Context(), ArchiveBinding{ArchiveID: "archive", ServerID: "server"}
	check(t, errors.Join(s.BindArchive(ctx, binding), s.MarkArchiveRecovered(ctx)))
	binding.Recovered = true
	expect(t, "the binding", must(s.ArchiveBinding(ctx))(t), binding)

	put(t, s, sandbox.Sandbox{ID: "a", Team: "t"})
	check(t, s.Apply(ctx, Commit{Snapshot: &sandbox.Snapshot{ID: "fork", Reason: sandbox.ReasonFork, Owner: sandbox.Owner{Worker: s.Worker()}}}))
	expect(t, "urgent records", len(must(s.UrgentArchiveStates(ctx))(t)), 1)
	changed := must(s.ChangedArchiveStates(ctx))(t)
	expect(t, "records to copy", len(changed), 1)
	entry := ArchiveEntry{ID: "a", Kind: ArchivedSandbox, Seen: changed[0].Record, Asleep: true}
	check(t, s.PutArchiveEntry(ctx, entry))
	expect(t, "records to copy again", len(must(s.ChangedArchiveStates(ctx))(t)), 0)
	expect(t, "states", must(s.ArchiveStates(ctx))(t), []ArchiveState{{entry, entry.Seen}})
	check(t, s.Apply(ctx, Commit{DeleteSandbox: "a"}))
	expect(t, "deletions owed", must(s.DeletedArchiveEntries(ctx))(t), []string{"a"})
	check(t, s.DeleteArchiveEntry(ctx, "a"))
	expect(t, "a deleted entry's kind", must(s.ArchiveEntryKind(ctx, "a"))(t), ArchiveKind(""))

	check(t, errors.Join(s.AddUnsentRun(ctx, UnsentRun{"a", 1}), s.AddUnsentRun(ctx, UnsentRun{"a", 2}), s.DeleteUnsentRun(ctx, UnsentRun{"a", 1})))
	expect(t, "unsent runs", must(s.UnsentRuns(ctx))(t), []UnsentRun{{"a", 2}})
}
