package store

import "testing"

func TestStorageHoldsAddUpByTeam(t *testing.T) {
	for engine, create := range engines {
		ctx, s := t.Context(), create(t).open(t, "w1")
		hold := func(id, team string, bytes, wantOthers int64) {
			t.Helper()
			expect(t, engine+": the holds before "+id, must(s.ReserveStorage(ctx, id, team, bytes))(t), wantOthers)
		}
		hold("a", "red", 1<<40, 0)
		hold("b", "blue", 1, 0)
		hold("c", "red", 2, 1<<40)
		check(t, s.ReleaseStorage(ctx, "a"))
		hold("d", "red", 4, 2)
		check(t, s.DropStaleAdmissions(ctx))
		hold("e", "red", 8, 0)
	}
}

func TestALocalVolumesEntryIsOwedADeleteOnceItIsWithdrawn(t *testing.T) {
	for engine, create := range engines {
		ctx, s := t.Context(), create(t).open(t, "w1")
		for _, v := range []Volume{{ID: "local", Name: "a"}, {ID: "remote", Name: "b", S3: "s3://bucket"}} {
			check(t, s.AddVolume(ctx, v))
			check(t, s.SetVolumeReady(ctx, v.ID, true))
		}
		entry := ArchiveEntry{ID: "local", Kind: ArchivedVolume, Digest: "digest", Files: "files"}
		check(t, s.PutArchiveEntry(ctx, entry))
		volumes := must(s.LocalVolumes(ctx, ""))(t)
		if len(volumes) != 1 || volumes[0].ArchiveEntry != entry {
			t.Errorf("%s: the local volumes are %+v", engine, volumes)
		}
		expect(t, engine+": deleted", len(must(s.DeletedArchiveEntries(ctx))(t)), 0)
		check(t, s.SetVolumeReady(ctx, "local", false))
		expect(t, engine+": deleted", must(s.DeletedArchiveEntries(ctx))(t), []string{"local"})
	}
}
