//go:build upgrade

package upgrade

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"torpor/test/harness"
)

// stock is all that the earlier server stored, and all that it handed to its clients.
type stock struct {
	// sandboxes holds those that have memory, by what is special about each.
	sandboxes map[string]*work
	// snapshots holds, by id, the work that each has.
	snapshots map[string]*work
	// filesOnly was hibernated without its memory, and mounting has the volume.
	filesOnly, mounting *work
	// records and events are as the earlier server showed them, by the sandbox's id.
	records map[string]harness.Object
	events  map[string][]harness.Object

	operatorKey, memberKey, revokedKey, membersSandbox string
	publicPort, privatePort, e2bSandbox, volume        harness.Object
}

const (
	serveNotes = `echo served > page; python3 -m http.server 8000 > /dev/null 2>&1 &
		until curl -s localhost:8000 > /dev/null; do sleep 0.1; done`
	// evictAll makes a server short of space whatever its disk.
	evictAll = "--archive-evict-below=1000TiB"
)

func newStock(t *testing.T, s *harness.Server) *stock {
	t.Helper()
	k := &stock{sandboxes: map[string]*work{}, snapshots: map[string]*work{}, operatorKey: s.Key}
	k.storeEvicted(t, s)
	k.storeTemplate(t, s)
	k.storeVolume(t, s)
	k.storeTeam(t, s)
	k.storePorts(t, s)
	k.storeThroughE2B(t, s)
	k.storeStates(t, s)
	s.CLI(t, "archive", "sync")

	k.records, k.events = map[string]harness.Object{}, map[string][]harness.Object{}
	for _, w := range k.sandboxes {
		k.records[w.id], k.events[w.id] = s.Inspect(t, w.id), s.Events(t, w.id)
	}
	return k
}

// clone lets one server work on the sandboxes, while another still has them as they were.
func (k *stock) clone() *stock {
	copied := *k
	copied.sandboxes = map[string]*work{}
	for name, w := range k.sandboxes {
		copied.sandboxes[name] = w.as(w.id)
	}
	return &copied
}

func (k *stock) create(t *testing.T, s *harness.Server, name string, flags ...string) *work {
	t.Helper()
	common := []string{"create", "--name", name, "--label", "kind=" + name, "--env", "KEPT=yes", "--memory", "512MiB", "--hibernate-after", "3h"}
	k.sandboxes[name] = beginWork(t, s, s.CLI(t, slices.Concat(common, flags)...))
	return k.sandboxes[name]
}

func (k *stock) snapshot(t *testing.T, s *harness.Server, w *work) {
	t.Helper()
	k.snapshots[s.CLI(t, "snapshot", "create", w.id)] = w.as("")
}

// storeEvicted comes first, since it evicts all that sleeps.
func (k *stock) storeEvicted(t *testing.T, s *harness.Server) {
	t.Helper()
	w, flags := k.create(t, s, "evicted"), s.Flags
	k.snapshot(t, s, w)
	s.Flags = append(slices.Clone(flags), evictAll)
	s.Restart(t)
	s.CLI(t, "hibernate", w.id)
	harness.Until(t, "the sandbox and its snapshot are evicted", func() bool {
		var status harness.Object
		s.JSON(t, &status, "archive", "status")
		return status.Number("evicted") == 2
	})
	s.Flags = flags
	s.Restart(t)
}

func (k *stock) storeTemplate(t *testing.T, s *harness.Server) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte("FROM base\nRUN echo built > /tmp/built\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	s.CLI(t, "template", "build", "warm", dir, "--start", "echo started > /dev/shm/started", "--ready", "test -e /dev/shm/started")
	s.CLI(t, "hibernate", k.create(t, s, "from-a-template", "--template", "warm").id)
}

func (k *stock) storeVolume(t *testing.T, s *harness.Server) {
	t.Helper()
	k.volume = s.HTTP(t, http.MethodPost, "/volumes", `{"name": "shared"}`).Object(t)
	k.mounting = beginWork(t, s, s.CLI(t, "create", "--volume", "shared:/data"))
	s.Exec(t, k.mounting.id, "echo shared > /data/notes; echo kept > /scratch/notes")
	s.CLI(t, "hibernate", k.mounting.id)
}

func (k *stock) storeTeam(t *testing.T, s *harness.Server) {
	t.Helper()
	var revoked harness.Object
	s.JSON(t, &revoked, "key", "create", "--team", "research")
	k.memberKey, k.revokedKey = s.CLI(t, "key", "create", "--team", "research", "--role", "member"), revoked.String("secret")
	s.CLI(t, "key", "revoke", s.As(k.revokedKey).HTTP(t, http.MethodGet, "/torpor/v1/server", nil).Object(t).String("keyId"))
	s.CLI(t, "quota", "set", "research", "--cpus", "1")
	k.membersSandbox = s.As(k.memberKey).CLI(t, "create", "--cpus", "1")
	s.As(k.memberKey).CLI(t, "hibernate", k.membersSandbox)
}

func (k *stock) storePorts(t *testing.T, s *harness.Server) {
	t.Helper()
	serve := func(w *work) (port harness.Object) {
		s.Exec(t, w.id, serveNotes)
		s.JSON(t, &port, "url", w.id, "8000")
		s.CLI(t, "hibernate", w.id)
		return port
	}
	k.publicPort = serve(k.create(t, s, "public-port"))
	k.privatePort = serve(k.create(t, s, "private-port", "--private-ports"))
}

func (k *stock) storeThroughE2B(t *testing.T, s *harness.Server) {
	t.Helper()
	create := func(name string, autoPause bool) (harness.Object, string) {
		made := s.HTTP(t, http.MethodPost, "/sandboxes", map[string]any{
			"templateID": "base", "timeout": 3600, "autoPause": autoPause,
			"metadata": map[string]string{"kind": name}, "envVars": map[string]string{"KEPT": "yes"},
		}).Object(t)
		k.sandboxes[name] = beginWork(t, s, made.String("sandboxID"))
		return made, made.String("sandboxID")
	}
	var id string
	k.e2bSandbox, id = create("e2b", true)
	s.Exec(t, id, "echo served > page")

	_, id = create("expired", false)
	s.HTTP(t, http.MethodPost, "/sandboxes/"+id+"/timeout", `{"timeout": 0}`)
	s.WaitState(t, id, "expired")
}

func (k *stock) storeStates(t *testing.T, s *harness.Server) {
	t.Helper()
	running := k.create(t, s, "running", "--auto-pause", "never")
	s.CLI(t, "keep-awake", running.id, "--for", "1h")
	s.CLI(t, "exec", running.id, "--thread", "build", "--", "cd /usr && export MODE=release")
	k.snapshot(t, s, running)
	s.CLI(t, "pause", k.create(t, s, "paused").id)
	s.CLI(t, "hibernate", k.create(t, s, "hibernated").id)
	k.filesOnly = beginWork(t, s, s.CLI(t, "create"))
	s.CLI(t, "hibernate", k.filesOnly.id, "--files-only")
}
