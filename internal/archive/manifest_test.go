package archive

import (
	"encoding/json"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"torpor/internal/archive/chunk"
	"torpor/internal/host/datadir"
	"torpor/internal/sandbox"
	"torpor/internal/template"
)

// firstFormat is a manifest as the first release wrote it. Every later build must read it.
const firstFormat = `{"format": 1, "at": "2026-01-02T03:04:05Z",
	"sandbox": {"id": "sabc", "team": "default", "state": "hibernated", "revision": 4, "image": {"layers": ["l1"]},
		"resources": {"cpus": 1, "memoryBytes": 536870912, "diskBytes": 536870912},
		"saved": {"disk": "d1", "memory": "m1"}, "build": {"engine": "e1", "agent": "a1"}},
	"disk": {"size": 536870912, "chunks": [{"offset": 1048576, "length": 1048576, "hash": "` + someHash + `"}]},
	"memory": {"pages.img": {"size": 8192, "chunks": [{"offset": 0, "length": 8192, "hash": "` + someHash + `"}]}}}`

const someHash = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

func firstManifest(t testing.TB) *Manifest {
	m := new(Manifest)
	if err := parse("key", []byte(firstFormat), m); err != nil {
		t.Fatal(err)
	}
	return m
}

func TestEveryFlippedBitOfAManifestIsNoticed(t *testing.T) {
	want := firstManifest(t)
	packed, err := encode(want)
	if err != nil {
		t.Fatal(err)
	}
	for i := range packed {
		packed[i] ^= 1 << (i % 8)
		got := new(Manifest)
		if err := decode("key", packed, got); sandbox.KindOf(err) != sandbox.Damaged && !reflect.DeepEqual(got, want) {
			t.Errorf("with byte %d changed: %+v, %v", i, got, err)
		}
		packed[i] ^= 1 << (i % 8)
		if err := decode("key", packed[:i], new(Manifest)); sandbox.KindOf(err) != sandbox.Damaged {
			t.Errorf("cut to %d bytes: %v", i, err)
		}
	}
}

func TestUnsafeManifestsAreRefused(t *testing.T) {
	for _, test := range []struct {
		old, new string
		want     sandbox.Kind
	}{
		{`"format": 1`, `"format": 2`, sandbox.Conflict},
		{`"format": 1`, `"format": 0`, sandbox.Damaged},
		{`"d1"`, `"../d1"`, sandbox.Damaged},
		{`"m1"`, `".."`, sandbox.Damaged},
		{`"m1"`, `""`, sandbox.Damaged},
		{`"l1"`, `"l1,upperdir=x"`, sandbox.Damaged},
		{`"e1"`, `"a/../../b"`, sandbox.Damaged},
		{`"pages.img"`, `"/etc/passwd"`, sandbox.Damaged},
		{`"hibernated"`, `"deleted"`, sandbox.Damaged},
		{`"hibernated"`, `"running"`, sandbox.Damaged},
		{`"offset": 1048576`, `"offset": 9223372036854775807`, sandbox.Damaged},
		{`"length": 1048576`, `"length": 1048577`, sandbox.Damaged},
		{`"hash": "e3`, `"hash": "..`, sandbox.Damaged},
	} {
		if err := parse("key", []byte(strings.Replace(firstFormat, test.old, test.new, 1)), new(Manifest)); sandbox.KindOf(err) != test.want {
			t.Errorf("with %s: got %v, want %s", test.new, err, test.want)
		}
	}
}

func TestMemoryComesBackOnlyIfItWasNeverRunFrom(t *testing.T) {
	for spentTo, wantMemory := range map[int64]bool{-1: true, 3: true, 4: false, 9: false} {
		m := firstManifest(t)
		events := revive(m.Sandbox, unknownRecord{Record: m.Record, at: m.At, spentTo: spentTo}, nil, time.Now())
		reported := events[len(events)-1].Type == sandbox.EventMemoryLost
		if hasMemory := m.Sandbox.Saved.Memory != ""; hasMemory != wantMemory || reported == wantMemory || m.Sandbox.Revision <= spentTo {
			t.Errorf("spent to %d: %+v, %+v", spentTo, m.Sandbox, events)
		}
	}
}

func TestTimeWithoutAServerDeletesNothing(t *testing.T) {
	now := time.Now()
	for _, state := range []sandbox.State{sandbox.Hibernated, sandbox.Expired} {
		m := firstManifest(t)
		sb := m.Sandbox
		sb.State, sb.Policy.AutoDelete, sb.LastUsedAt = state, 48*time.Hour, now.AddDate(-1, 0, 0)
		sb.DeleteAt, sb.DeleteAnnounced = now.AddDate(0, -1, 0), true
		revive(sb, unknownRecord{Record: m.Record, at: m.At, spentTo: -1}, nil, now)
		if sb.DeleteAt.Before(now.Add(expiredGrace)) || sb.DeleteAnnounced {
			t.Errorf("a sandbox that is %s will be deleted at %v", state, sb.DeleteAt)
		}
	}
}

func FuzzManifest(f *testing.F) {
	f.Add([]byte(firstFormat))
	f.Add([]byte(strings.Replace(firstFormat, `"sandbox"`, `"snapshot"`, 1)))
	v := &Vault{Options: Options{Data: datadir.Dir("/data")}}
	f.Fuzz(func(t *testing.T, text []byte) {
		m := new(Manifest)
		if parse("key", text, m) != nil {
			return
		}
		facts := m.Facts()
		paths := []string{v.Data.Join("disks", facts.Saved.Disk)}
		for _, key := range facts.Trees() {
			paths = append(paths, v.treeDir(key))
		}
		for name := range m.Memory {
			paths = append(paths, v.Data.Memory(facts.Saved.Memory), filepath.Join("/data/image", name))
		}
		for _, path := range paths {
			if !strings.HasPrefix(path, "/data/") || strings.Count(path, "/") != 3 {
				t.Errorf("it names the path %q", path)
			}
		}
		for _, file := range m.Files() {
			if size := file.Allocated(); size < 0 || size > file.Size || file.Size > chunk.MaxFileSize {
				t.Errorf("a file of %d bytes has %d in chunks", file.Size, size)
			}
		}
		if m.Sandbox != nil {
			if revive(m.Sandbox, unknownRecord{Record: m.Portable(), at: m.At, spentTo: -1}, nil, time.Now()); m.Sandbox.State.Live() {
				t.Errorf("it is recovered as %s", m.Sandbox.State)
			}
		}
	})
}

func FuzzDocuments(f *testing.F) {
	record, _ := json.Marshal(`{"id": "t1", "builds": [{"id": "b1", "image": {"layers": ["l1"]}}]}`)
	for _, text := range []string{
		firstFormat, `{"format": 1, "revision": 3}`, `{"format": 1, "archiveID": "a", "serverID": "s"}`,
		`{"format": 1, "tar": {"size": 1, "chunks": []}}`, `{"format": 1, "tables": {"templates": [{"record": ` + string(record) + `}]}}`,
	} {
		f.Add([]byte(text))
	}
	packed, _ := encode(firstManifest(f))
	f.Add(packed)
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, read := range []func(string, []byte, document) error{parse, decode} {
			for _, doc := range []document{new(Manifest), new(runMarker), new(writer), new(TreeManifest), &TableSet{read: template.References}} {
				err := read("key", data, doc)
				if kind := sandbox.KindOf(err); err != nil && kind != sandbox.Damaged && kind != sandbox.Conflict {
					t.Errorf("%T: damage would be taken for an outage: %v", doc, err)
				}
				if rows, ok := doc.(*TableSet); ok && err == nil {
					if trees, _, _ := rows.Needs(); checkTreeKeys(trees) != nil {
						t.Errorf("it names the trees %q", trees)
					}
				}
			}
		}
	})
}
