// Package faults shows that no fault takes a user's work silently. It breaks every step of every
// transition, runs random operations against a model, and hibernates one sandbox again and again.
package faults

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"torpor/test/harness"
)

var long = flag.Bool("long", false, "also run the cases that are too slow for every change")

func TestMain(m *testing.M) { harness.Main(m) }

// The keeper is a process that holds in its memory every word that it is told. Each word also goes
// into a file that is never synced, so a write that is lost, replayed or rolled back shows in either.
const (
	startKeeper = `: >>notes && mkfifo ask answer || exit
		(words=$(<notes); while read -r word <ask; do words+=$word; echo "$words" >answer; done) >/dev/null 2>&1 &
		echo >ask; read -r <answer`
	// A FIFO lives in the guest's kernel, so it goes when the memory does.
	tellKeeper = `printf %%s '%[1]s' >>notes; echo "$(<notes)"
		words=gone; if [ -p ask ]; then echo '%[1]s' >ask; read -r words <answer; fi; echo "$words"`
)

// subject is a sandbox together with what it should hold.
type subject struct {
	server *harness.Server
	id     string
	words  string
	// losses is how many losses of memory it has reported and the test has accounted for.
	losses int
}

var small = []string{"--cpus", "1", "--memory", "256MiB", "--disk", "256MiB"}

func newSubject(t *testing.T, server *harness.Server, flags ...string) *subject {
	t.Helper()
	s := &subject{server: server, id: server.CLI(t, slices.Concat([]string{"create"}, small, flags)...)}
	server.Exec(t, s.id, startKeeper)
	return s
}

// copyAs describes another sandbox that should hold what this one does.
func (s *subject) copyAs(id string) *subject {
	return &subject{server: s.server, id: id, words: s.words}
}

// tell adds a word, which may be empty, and returns what the file and the keeper then hold.
func (s *subject) tell(t *testing.T, word string) (file, memory string) {
	t.Helper()
	file, memory, _ = strings.Cut(s.server.Exec(t, s.id, fmt.Sprintf(tellKeeper, word)), "\n")
	s.words += word
	return file, memory
}

// add adds a word and checks the whole. It reports whether the keeper had gone, and if so starts another.
func (s *subject) add(t *testing.T, word string) (memoryGone bool) {
	t.Helper()
	file, memory := s.tell(t, word)
	if file != s.words || (memory != s.words && memory != "gone") {
		t.Fatalf("sandbox %s should hold\n%q, but its file has\n%q and its memory\n%q\n%s", s.id, s.words, file, memory, s.server.CLI(t, "events", s.id))
	}
	if memory == "gone" {
		s.server.Exec(t, s.id, startKeeper)
	}
	return memory == "gone"
}

// wantIntact adds a word and fails unless the files and the memory are whole.
func (s *subject) wantIntact(t *testing.T, word string) {
	t.Helper()
	if s.add(t, word) {
		t.Fatalf("sandbox %s lost its memory\n%s", s.id, s.server.CLI(t, "events", s.id))
	}
}

// size is what a resize changes.
type size struct{ cpus, memoryMiB, diskMiB int }

func (z size) flags() []string {
	return strings.Fields(fmt.Sprintf("--cpus %d --memory %dMiB --disk %dMiB", z.cpus, z.memoryMiB, z.diskMiB))
}

// size reads the sandbox's record.
func (s *subject) size(t *testing.T) size {
	t.Helper()
	number := s.server.Inspect(t, s.id).Number
	return size{int(number("resources.cpus")), int(number("resources.memoryBytes")) >> 20, int(number("resources.diskBytes")) >> 20}
}

// wantSize checks both the record and what the guest sees. A part of a disk goes to its tables and journal.
func (s *subject) wantSize(t *testing.T, want size) {
	t.Helper()
	var seen size
	output := s.server.Exec(t, s.id, `echo $(nproc) $(awk '/MemTotal/ {print $2 / 1024}' /proc/meminfo) $(($(stat -f -c '%b * %S' /) >> 20))`)
	_, err := fmt.Sscan(output, &seen.cpus, &seen.memoryMiB, &seen.diskMiB)
	if overhead := want.diskMiB - seen.diskMiB; overhead >= 0 && overhead <= 64+want.diskMiB/32 {
		seen.diskMiB = want.diskMiB
	}
	if recorded := s.size(t); err != nil || seen != want || recorded != want {
		t.Fatalf("sandbox %s should have %+v, but its record has %+v and its guest sees %s", s.id, want, recorded, output)
	}
}

var legal = map[string][]string{
	"":           {"running"},
	"running":    {"running", "paused", "hibernated", "deleted"},
	"paused":     {"running", "paused", "hibernated", "deleted"},
	"hibernated": {"running", "hibernated", "deleted"},
}

// history checks that the events are one unbroken path of legal transitions. It returns where the
// path ends, and whether a loss of memory has been reported since the last call.
func (s *subject) history(t *testing.T) (state string, reportsLoss bool) {
	t.Helper()
	losses := 0
	for _, event := range s.server.List(t, "events", s.id, "--since", "1d") {
		if from, to := event.String("from"), event.String("to"); to != "" {
			if from != state || !slices.Contains(legal[from], to) {
				t.Fatalf("sandbox %s was %s, and then had %v\n%s", s.id, state, event, s.server.CLI(t, "events", s.id))
			}
			state = to
		}
		if event.String("type") == "memory-lost" {
			losses++
		}
	}
	reportsLoss, s.losses = losses > s.losses, losses
	return state, reportsLoss
}

// survive adds a word after a fault. The files must be whole, and the memory too unless its loss was reported.
func (s *subject) survive(t *testing.T, word string) (memoryLost bool) {
	t.Helper()
	memoryLost = s.add(t, word)
	if _, reported := s.history(t); reported != memoryLost {
		t.Fatalf("sandbox %s: memory lost: %v, loss reported: %v\n%s", s.id, memoryLost, reported, s.server.CLI(t, "events", s.id))
	}
	if memoryLost && s.server.Inspect(t, s.id).Get("memoryLostAt") == nil {
		t.Fatalf("inspect does not say that sandbox %s lost its memory", s.id)
	}
	return memoryLost
}

// wantNoLeaks compares the host with a server none of whose sandboxes is awake, and whose records
// name so many disks and memory images. Its pool may hold guests.
func wantNoLeaks(t *testing.T, server *harness.Server, disks, memories int) {
	t.Helper()
	server.WaitNoGuests(t)
	list := func(pattern string) []string {
		paths, _ := filepath.Glob(pattern)
		return paths
	}
	harness.Eventually(t, func() error {
		pool, guests := server.Pool(t), server.Guests()
		groups := slices.DeleteFunc(server.Held().Cgroups, func(dir string) bool {
			return !strings.HasPrefix(filepath.Base(filepath.Dir(dir)), "torpor-") || slices.Contains(guests, filepath.Base(dir))
		})
		// A server makes network namespaces ahead, and keeps the counters of those in use open.
		// Whether any outlives it is checked when it stops.
		links := slices.DeleteFunc(list(fmt.Sprintf("/proc/%d/fd/*", server.PID())), func(fd string) bool {
			target, _ := os.Readlink(fd)
			return !strings.Contains(target, "/net/dev") // " (deleted)" may follow.
		})
		for _, kind := range []struct {
			name  string
			found []string
			want  int
		}{
			{"cgroups of no guest", groups, 0},
			{"guest directories", guests, pool.Guests()},
			{"network namespaces in use", links, pool.Guests()},
			{"disks", list(server.Data + "/disks/[^.]*"), disks + pool.Disks()},
			{"memory images", list(server.Data + "/memory/*"), memories},
			{"bases of no guest", slices.DeleteFunc(list(server.Data+"/bases/*"), func(dir string) bool { return slices.Contains(guests, filepath.Base(dir)) }), 0},
		} {
			if len(kind.found) != kind.want {
				return fmt.Errorf("want %d %s, found %v", kind.want, kind.name, kind.found)
			}
		}
		return nil
	})
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}
