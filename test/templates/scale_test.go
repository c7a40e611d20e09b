package templates

import (
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	_ "modernc.org/sqlite" // the driver

	"torpor/test/harness"
)

// randomFiles returns files of 64 KiB that no other layer has.
func randomFiles(dir string, count int) []entry {
	var seed [32]byte
	copy(seed[:], dir)
	random, entries := rand.NewChaCha8(seed), make([]entry, count)
	for i := range entries {
		data := make([]byte, 64<<10)
		_, _ = random.Read(data) // It never fails.
		entries[i] = file(fmt.Sprint(dir, "/", i), string(data))
	}
	return entries
}

func bytesOf(entries []entry) (total float64) {
	for _, e := range entries {
		total += float64(len(e.data))
	}
	return total
}

func timed(work func()) float64 {
	began := time.Now()
	work()
	return float64(time.Since(began).Microseconds()) / 1000
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func firstNumber(b *testing.B, text string) float64 {
	b.Helper()
	number, err := strconv.ParseFloat(strings.Fields(text)[0], 64)
	must(b, err)
	return number
}

func anonymousMiB(b *testing.B, s *harness.Server) float64 {
	b.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID()))
	must(b, err)
	_, resident, _ := strings.Cut(string(status), "RssAnon:")
	return firstNumber(b, resident) / 1024
}

func atMost(b *testing.B, name string, ratio, limit float64) {
	b.Helper()
	b.ReportMetric(ratio, name)
	if ratio > limit {
		b.Errorf("%s is %.2f, and the target is %.1f", name, ratio, limit)
	}
}

// BenchmarkThousandImages builds 1,000 task images that stand on three bases. A second server builds only the
// first nine, and the two then take turns, so that the host's load weighs on both alike.
func BenchmarkThousandImages(b *testing.B) {
	const images, early, atOnce = 1000, 9, 10
	var bases []v1.Image
	distinct := bytesOf(busybox(b))
	for i := range 3 {
		system, tools := randomFiles(fmt.Sprint("usr/system", i), 1200), randomFiles(fmt.Sprint("usr/tools", i), 400)
		bases, distinct = append(bases, newImage(b, v1.Config{}, busybox(b), system, tools)), distinct+bytesOf(system)+bytesOf(tools)
	}
	task := func(n int) (name, image string) {
		name = fmt.Sprint("task", n)
		own, err := newImage(b, v1.Config{}, randomFiles("app/"+name, 16)).Layers()
		must(b, err)
		whole, err := mutate.AppendLayers(bases[n%len(bases)], own...)
		must(b, err)
		return name, push(b, "tasks:"+name, whole)
	}
	many, few := harness.Start(b), harness.Start(b)
	var memoryAtHundred float64
	var batch []*exec.Cmd
	for n := range images {
		name, image := task(n)
		distinct += 1 << 20
		batch = append(batch, many.Command("template", "build", name, "--from", image))
		if n < early {
			build(b, few, name, "--from", image)
		}
		if len(batch) == atOnce {
			together(b, batch...)
			batch = nil
		}
		if n == 100 {
			memoryAtHundred = anonymousMiB(b, many)
		}
	}
	stored := firstNumber(b, harness.Run(exec.Command("du", "-sB1", filepath.Join(many.Data, "layers"))).Stdout)
	b.ReportMetric(distinct/(1<<20), "MiB-distinct")
	b.ReportMetric(memoryAtHundred, "MiB-server-at-100")
	b.ReportMetric(anonymousMiB(b, many), "MiB-server-at-1000")
	atMost(b, "stored/distinct", stored/distinct, 1.2)
	atMost(b, "memory-1000/100", anonymousMiB(b, many)/memoryAtHundred, 1.5)

	compareServers(b, few, many, func(n int) (name, image string) { return task(images + n) })
}

// compareServers has two servers take turns to build and start the same new images, and to list ten templates.
func compareServers(b *testing.B, few, many *harness.Server, task func(n int) (name, image string)) {
	const samples = 21
	starts, lists := map[*harness.Server][]float64{}, map[*harness.Server][]float64{}
	for n := range samples {
		name, image := task(n)
		order := []*harness.Server{few, many}
		if n%2 == 1 {
			slices.Reverse(order)
		}
		for _, s := range order {
			var id string
			starts[s] = append(starts[s], timed(func() {
				build(b, s, name, "--from", image)
				id = s.CLI(b, "create", "--template", name)
				s.Exec(b, id, "cat /app/"+name+"/0 > /dev/null")
			}))
			s.CLI(b, "rm", id)
			for range 10 {
				lists[s] = append(lists[s], timed(func() { s.HTTP(b, "GET", "/torpor/v1/templates?limit=10", nil).Object(b) }))
			}
		}
	}
	b.ReportMetric(median(starts[few]), "ms-start-few")
	b.ReportMetric(median(starts[many]), "ms-start-many")
	b.ReportMetric(median(lists[many]), "ms-page")
	atMost(b, "start-many/few", median(starts[many])/median(starts[few]), 1.2)
	atMost(b, "page-many/few", median(lists[many])/median(lists[few]), 1.5)
}

// BenchmarkManyRecords gives a server as many templates as a team may have, by copying one's record.
func BenchmarkManyRecords(b *testing.B) {
	task := func(n int) (name, image string) {
		name = fmt.Sprint("task", n)
		return name, push(b, "records:"+name, newImage(b, v1.Config{}, busybox(b), randomFiles("app/"+name, 1)))
	}
	many, few := harness.Start(b), harness.Start(b)
	name, image := task(-1)
	for s, copies := range map[*harness.Server]int{many: 99_900, few: 9} {
		build(b, s, name, "--from", image)
		s.Stop(b)
		db, err := sql.Open("sqlite", filepath.Join(s.Data, "torpor.db"))
		must(b, err)
		_, err = db.Exec(`WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < $1)
			INSERT INTO templates (id, team, name, record) SELECT id || n, team, name || n, replace(replace(record, id, id || n), name, name || n)
			FROM copies, templates WHERE name = $2`, copies, name)
		must(b, errors.Join(err, db.Close()))
		if took := timed(func() { s.Start(b) }); s == many {
			b.ReportMetric(took/1000, "s-to-index")
		}
	}
	compareServers(b, few, many, task)
	b.ReportMetric(anonymousMiB(b, many), "MiB-server-many")
	b.ReportMetric(anonymousMiB(b, few), "MiB-server-few")
}

// BenchmarkDeepImage reads the same files in new sandboxes of an image of one layer and of one of 200.
func BenchmarkDeepImage(b *testing.B) {
	s := harness.Start(b)
	layers := [][]entry{busybox(b)}
	for i := range 199 {
		var entries []entry
		for j := range 20 {
			entries = append(entries, file(fmt.Sprintf("usr/lib/python/package%d/module%d.py", i, j), strings.Repeat("#", 4000)))
		}
		layers = append(layers, entries)
	}
	images := []string{push(b, "depth:flat", newImage(b, v1.Config{}, slices.Concat(layers...))), push(b, "depth:deep", newImage(b, v1.Config{}, layers...))}
	times := make([][]float64, len(images))
	for range 15 {
		for i, image := range images {
			id := s.CLI(b, "create", "--image", image)
			times[i] = append(times[i], timed(func() { s.Exec(b, id, "find /usr -type f | xargs cat > /dev/null") }))
			s.CLI(b, "rm", id)
		}
	}
	b.ReportMetric(median(times[0]), "ms-flat")
	atMost(b, "deep/flat", median(times[1])/median(times[0]), 1.2)
}
