package archive

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"torpor/test/harness"
)

// meterRequests returns a function that counts, by method, the requests that work makes a server send to S3.
func meterRequests(l *link) func(work func()) map[string]int {
	return func(work func()) map[string]int {
		var mu sync.Mutex
		counts := map[string]int{}
		l.failIf(func(r *http.Request) bool {
			mu.Lock()
			defer mu.Unlock()
			counts[r.Method]++
			return false
		})
		work()
		l.mend()
		mu.Lock()
		defer mu.Unlock()
		return maps.Clone(counts)
	}
}

// BenchmarkLargeDisk copies a full disk of 10 GiB of which 1 MiB has changed.
func BenchmarkLargeDisk(b *testing.B) {
	bucket, link := newBucket(b).throughLink(b)
	s := start(b, bucket.options())
	id := s.CLI(b, "create", "--template", "tiny", "--disk", "10GiB", "--auto-pause", "never")
	// The pieces are alike, to spare the bucket. A copy that reads the whole disk still reads them all.
	s.Exec(b, id, "head -c 1048576 /dev/urandom >/tmp/one; for i in $(seq 32); do cat /tmp/one; done >/tmp/piece")
	for part := range 18 {
		s.Exec(b, id, fmt.Sprintf("for i in $(seq 16); do dd if=/tmp/piece bs=1M 2>/dev/null; done >/tmp/large%d; sync", part))
	}
	copyNow := func(name string) (read int64) {
		before, began := bytesRead(b, s), time.Now()
		requests := meterRequests(link)(func() { s.CLI(b, "archive", "sync") })
		read = bytesRead(b, s) - before
		b.Logf("%s: read %.1f MiB in %v; requests: %v", name, float64(read)/(1<<20), time.Since(began).Round(time.Millisecond), requests)
		return read
	}
	copyNow("9 GiB new")
	copyNow("nothing changed")
	s.Exec(b, id, "echo line >>/tmp/log")
	copyNow("one line appended")
	for b.Loop() {
		s.Exec(b, id, "dd if=/dev/urandom of=/tmp/large7 bs=4k seek=30001 count=256 conv=notrunc 2>/dev/null")
		read := copyNow("1 MiB changed")
		b.ReportMetric(float64(read)/(1<<20), "MiB-read")
		if read >= 50<<20 {
			b.Error("the target is under 50 MiB")
		}
	}
	before := bytesRead(b, s)
	s.CLI(b, "fork", id)
	b.Logf("a fork with its first copy: read %.1f MiB", float64(bytesRead(b, s)-before)/(1<<20))
}

// BenchmarkPause counts what the copy of a pause costs, and times the commands that end a pause.
func BenchmarkPause(b *testing.B) {
	bucket, link := newBucket(b).throughLink(b)
	s := start(b, bucket.options("--archive-every", "1s"))
	id := s.CLI(b, "create", "--template", "tiny", "--auto-pause", "never")
	s.Exec(b, id, "head -c 134217728 /dev/urandom >/dev/shm/large")
	copies := func() []harness.Object { return s.EventsOfType(b, id, "archive") }
	for range 3 {
		s.Exec(b, id, "head -c 1048576 /dev/urandom >/dev/shm/small; date >>/tmp/log")
		s.CLI(b, "archive", "sync")
		earlier := len(copies())
		requests := meterRequests(link)(func() {
			s.CLI(b, "pause", id)
			harness.Until(b, "its memory is copied", func() bool { return len(copies()) > earlier })
		})
		b.Logf("%s; requests: %v", copies()[earlier].String("detail"), requests)
	}
	for b.Loop() {
		// The copy of the files begins within a third of a second, and that of the memory after one to three.
		for _, longest := range []time.Duration{400 * time.Millisecond, 4 * time.Second} {
			var waits []time.Duration
			for pause := time.Duration(0); pause < longest; pause += longest / 16 {
				s.Exec(b, id, "date >>/tmp/log")
				s.CLI(b, "pause", id)
				time.Sleep(pause)
				began := time.Now()
				s.Exec(b, id, "true")
				waits = append(waits, time.Since(began).Round(time.Millisecond))
			}
			slices.Sort(waits)
			b.Logf("a command after a pause of up to %v took %v", longest, waits)
		}
	}
}
