package archive

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"torpor/test/harness"
)

func TestTheArchiveAloneBringsEverythingBack(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	first := start(t, b.options())
	buildTemplate(t, first, "warm", "FROM slim\nRUN echo built >/tmp/built\n", "--start", "echo started >/dev/shm/started", "--ready", "test -e /dev/shm/started")
	var key harness.Object
	first.JSON(t, &key, "key", "create", "--team", "research")
	first.CLI(t, "volume", "create", "local")
	first.CLI(t, "volume", "create", "unwanted", "--size", "16M")

	asleep := newWork(t, first, "--template", "slim", "--name", "asleep", "--label", "job=7")
	snapshot := first.CLI(t, "snapshot", "create", asleep.id)
	ranOn, filesOnly, awake, deleted := newWork(t, first), newWork(t, first), newWork(t, first, "--auto-pause", "never"), newWork(t, first)
	mounting := newWork(t, first, "--volume", "local:/data")
	const listVolume = `cd /data; stat -c '%N %F %a %u %h' * folder/*; cat symbolic`
	first.Exec(t, mounting.id, `cd /data; mkdir -m 710 empty folder; echo kept >folder/file; chmod 741 folder/file; ln folder/file hard; ln -s hard symbolic`)
	volume := first.Exec(t, mounting.id, listVolume)
	theirs := first.As(key.String("secret")).CLI(t, "create", "--template", "slim")
	first.CLI(t, "hibernate", filesOnly.id, "--files-only")
	archive(t, first, asleep, ranOn, deleted, mounting)
	before := first.Inspect(t, asleep.id)
	first.CLI(t, "rm", deleted.id)
	first.CLI(t, "volume", "rm", "unwanted")
	for _, w := range []work{ranOn, filesOnly, awake} {
		first.Exec(t, w.id, changeFiles)
	}
	if strings.Contains(first.Log(), "was not told") { // The archive was too slow, and is told later.
		harness.Until(t, "the archive is told", func() bool {
			return b.has(t, "ran/"+ranOn.id) && !b.has(t, "sandboxes/"+deleted.id) && len(b.list(t, "local-volumes")) == 1
		})
	}
	destroy(t, first)

	options := b.options()
	options.Env = append(options.Env, harness.LaterBuild(t))
	second := harness.StartWith(t, options)

	t.Run("a sleeper has its memory, under the engine that saved it", func(t *testing.T) {
		listed := second.List(t, "ls", "--label", "job=7")
		if len(listed) != 1 || listed[0].String("name") != "asleep" || !listed[0].Bool("evicted") {
			t.Fatalf("listed %v", listed)
		}
		if at := listed[0].Time("archivedAt"); at.IsZero() || !at.Equal(before.Time("archivedAt")) {
			t.Errorf("archivedAt = %v, want %v", at, before.Time("archivedAt"))
		}
		asleep.check(t, second)
		expect(t, "engine", second.Inspect(t, asleep.id).String("engine"), before.String("engine"))
		expect(t, "/scratch", second.Exec(t, asleep.id, "ls -A /scratch"), "")
		expect(t, "the template's programs", second.Exec(t, asleep.id, `sudo python3 -c 'import os; print(os.getuid())'`), "0")
	})
	t.Run("one that had run since boots from its files, and says how old they are", func(t *testing.T) {
		for _, w := range []work{ranOn, filesOnly, awake} {
			copiedAt := second.Inspect(t, w.id).Time("archivedAt").UTC().Format(time.RFC3339)
			w.withoutMemory().check(t, second)
			if detail := second.WaitEvent(t, w.id, "memory-lost").String("detail"); !strings.Contains(detail, copiedAt) {
				t.Errorf("the event says %q, and not %s", detail, copiedAt)
			}
		}
		if second.Inspect(t, awake.id).String("engine") == before.String("engine") {
			t.Error("the second server has the first one's engine")
		}
	})
	t.Run("a local volume has its files, empty folders, links and modes", func(t *testing.T) {
		mounting.check(t, second)
		expect(t, "the volume", second.Exec(t, mounting.id, listVolume), volume)
		if volumes := second.List(t, "volume", "ls"); len(volumes) != 1 || volumes[0].String("name") != "local" {
			t.Errorf("the volumes are %v", volumes)
		}
	})
	t.Run("a deleted one stays deleted", func(t *testing.T) { second.Fails(t, "no sandbox", "inspect", deleted.id) })
	t.Run("snapshots", func(t *testing.T) { asleep.as(second.Create(t, "--snapshot", snapshot)).check(t, second) })
	t.Run("templates", func(t *testing.T) {
		expect(t, "files and memory", second.Exec(t, second.Create(t, "--template", "warm"), "cat /tmp/built /dev/shm/started"), "built\nstarted")
	})
	t.Run("keys and teams", func(t *testing.T) {
		team := second.As(key.String("secret"))
		expect(t, "team", team.Inspect(t, theirs).String("team"), "research")
		team.Fails(t, "no sandbox", "inspect", asleep.id)
		team.Fails(t, "operator", "archive", "status")
		second.As(first.Key).Inspect(t, asleep.id)
	})
}

func TestAStoppedServerLeavesAllInADirectory(t *testing.T) {
	t.Parallel()
	options := harness.Options{Flags: []string{"--archive", "file://" + filepath.Join(t.TempDir(), "archive")}}
	first := start(t, options)
	w := newWork(t, first)
	first.Stop(t)
	must(t, os.RemoveAll(first.Data))

	second := harness.StartWith(t, options)
	w.check(t, second)
	w.files = second.Exec(t, w.id, changeFiles)
	second.Stop(t)

	first.Start(t)
	w.check(t, first)
}

func TestOnlyOneServerHasAnArchive(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	first, second := start(t, b.options()), harness.New(t, b.options())
	w := newWork(t, first)
	archive(t, first, w)
	refusesToStart(t, second, "is running with this archive")
	w.check(t, first)
	archive(t, first, w)

	// A server that is cut off cannot answer, and finds out later.
	must(t, syscall.Kill(first.PID(), syscall.SIGSTOP))
	err := second.TryStart()
	must(t, syscall.Kill(first.PID(), syscall.SIGCONT))
	must(t, err)
	first.Fails(t, "took over this archive", "exec", w.id, "--", "true")
	first.Fails(t, "took over this archive", "archive", "sync")
	first.CLI(t, "rm", w.id)
	w.check(t, second)

	first.CLI(t, "create", "--template", "tiny")
	first.PowerOff(t)
	refusesToStart(t, first, "took over this archive")
}

func TestABadArchiveStopsTheServerAtOnce(t *testing.T) {
	t.Parallel()
	b, used := newBucket(t), newBucket(t)
	used.put(t, "snapshots/of-another-program", []byte("not Torpor's"))
	wrongKey := b.options()
	wrongKey.Env = append(wrongKey.Env, "AWS_SECRET_ACCESS_KEY=wrong")
	s := harness.New(t, harness.Options{})
	for text, options := range map[string]harness.Options{
		"s3://BUCKET/PREFIX or file:///PATH": {Flags: []string{"--archive", "/mnt/archive"}},
		"needs credentials":                  {Flags: b.options().Flags},
		"signature":                          wrongKey,
		"at least 1s":                        b.options("--archive-every", "10ms"),
		"an unused prefix":                   used.options(),
	} {
		s.Flags, s.Options.Env = options.Flags, options.Env
		refusesToStart(t, s, text)
		must(t, os.Remove(s.LogPath()))
	}
	harness.Start(t).Fails(t, "has no archive", "archive", "sync")
}
