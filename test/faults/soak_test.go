package faults

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"torpor/internal/host/memimage"
	"torpor/test/harness"
)

var cycles = flag.Int("cycles", 5, "how many times in a row to hibernate one sandbox")

// workload never rests, so each hibernation finds it at another point. Every tick sends a hash over
// loopback TCP, replaces a piece of a ballast in memory, and commits the hash to SQLite. On request
// it checks the database and the ballast against what it remembers.
const workload = `
import hashlib, os, socket, sqlite3, time
server = socket.create_server(("127.0.0.1", 7000))
near = socket.create_connection(("127.0.0.1", 7000))
far = server.accept()[0]
server.setblocking(False)
db = sqlite3.connect("work.db")
db.executescript("pragma journal_mode=wal; pragma synchronous=off; create table ticks (n integer primary key, hash)")
ballast, n, chain = [b""] * 256, 0, bytes(32)
while True:
    near.sendall(chain)
    n, chain = n + 1, hashlib.sha256(far.recv(32, socket.MSG_WAITALL)).digest()
    ballast[n % 256] = chain * 4096
    db.execute("insert into ticks values (?, ?)", (n, chain))
    time.sleep(0.002)
    db.commit()
    try:
        asker = server.accept()[0]
    except BlockingIOError:
        continue
    rows = db.execute("select n, hash from ticks order by n desc limit 256").fetchall()
    whole = rows[0] == (n, chain) and all(ballast[i % 256] == hash * 4096 for i, hash in rows)
    asker.sendall(f"{os.getpid()} {n} {whole}\n".encode())
    asker.close()
`

// audit replays the whole chain from the database alone.
const audit = `
import hashlib, sqlite3
db, chain, count = sqlite3.connect("work.db"), bytes(32), 0
for n, hash in db.execute("select n, hash from ticks order by n"):
    chain, count = hashlib.sha256(chain).digest(), count + 1
    assert (n, hash) == (count, chain), n
print(db.execute("pragma integrity_check").fetchone()[0], count)
`

func TestHibernationsInARow(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t, "--cpus", "1", "--memory", "256MiB")
	for name, text := range map[string]string{"workload.py": workload, "audit.py": audit} {
		if response := s.HTTP(t, http.MethodPut, "/torpor/v1/sandboxes/"+id+"/files?path=/home/user/"+name, text); response.Status >= 300 {
			t.Fatal(response)
		}
	}
	pid := s.Exec(t, id, "nohup python3 workload.py >log 2>&1 & echo $!")
	s.Exec(t, id, "until [ -s log ] || [ -s work.db-wal ]; do sleep 0.1; done")

	ticks := 0
	var first, last footprint
	for cycle := 1; cycle <= *cycles; cycle++ {
		s.CLI(t, "hibernate", id)
		if cycle > 1 && (cycle == 10 || cycle == *cycles) {
			s.WaitPool(t, harness.Pool{Blank: harness.PoolSize}) // The server holds files open for each of these.
		}
		if last = measure(t, s); cycle == min(10, *cycles) {
			first = last
		} else if cycle%100 == 0 {
			t.Logf("after %d: %v", cycle, last)
		}
		// The guest never has more than 256 MiB, and a pack may be four times what is needed of it.
		if last.packs < 1 || last.packs > memimage.MaxPacks || last.imageBytes > 1<<30 {
			t.Fatalf("after hibernation %d: %v", cycle, last)
		}
		answer := s.Exec(t, id, "cat </dev/tcp/127.0.0.1/7000 || cat log")
		var gotPID, whole string
		before := ticks
		if _, err := fmt.Sscan(answer, &gotPID, &ticks, &whole); err != nil || gotPID != pid || ticks <= before || whole != "True" {
			t.Fatalf("after hibernation %d, process %s at tick %d answers %q", cycle, pid, before, answer)
		}
	}
	var verdict string
	var rows int
	answer := s.Exec(t, id, "kill "+pid+"; python3 audit.py")
	if _, err := fmt.Sscan(answer, &verdict, &rows); err != nil || verdict != "ok" || rows < ticks {
		t.Errorf("after %d ticks, the audit says %q", ticks, answer)
	}
	if last.openFiles > first.openFiles+10 {
		t.Errorf("the server's open files went from %d to %d", first.openFiles, last.openFiles)
	}
	t.Logf("%d hibernations, %d transactions\nearly: %v\nlast:  %v", *cycles, rows, first, last)
	logDurations(t, s.List(t, "events", id, "--since", "30d"))
	s.CLI(t, "hibernate", id)
	wantNoLeaks(t, s, 2, 1)
}

// footprint is what must not grow with the number of hibernations.
type footprint struct {
	imageBytes int64
	packs      int
	openFiles  int
	serverRSS  string
}

func (f footprint) String() string {
	return fmt.Sprintf("memory image %.1f MiB in %d packs; server with %d open files and %s resident", float64(f.imageBytes)/(1<<20), f.packs, f.openFiles, f.serverRSS)
}

var residentLine = regexp.MustCompile(`RssAnon:\s*(.*)`)

func measure(t *testing.T, s *harness.Server) (f footprint) {
	t.Helper()
	files, _ := filepath.Glob(s.Data + "/memory/*/*")
	for _, file := range files {
		if info, err := os.Stat(file); err == nil {
			f.imageBytes += info.Size()
		}
		if memimage.IsPack(filepath.Base(file)) {
			f.packs++
		}
	}
	open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.PID()))
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID()))
	if err != nil {
		t.Fatal(err)
	}
	f.openFiles, f.serverRSS = len(open), strings.TrimSpace(string(residentLine.FindSubmatch(status)[1]))
	return f
}

func logDurations(t *testing.T, events []harness.Object) {
	t.Helper()
	for _, kind := range []string{"hibernate", "wake"} {
		var times []float64
		for _, event := range events {
			if event.String("type") == kind {
				times = append(times, event.Number("durationMs"))
			}
		}
		if len(times) != *cycles {
			t.Fatalf("%d hibernations left %d %s events", *cycles, len(times), kind)
		}
		slices.Sort(times)
		t.Logf("%s: p50 %.0f ms, p99 %.0f ms", kind, times[len(times)/2], times[len(times)*99/100])
	}
}
