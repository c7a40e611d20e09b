package secrets

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"torpor/test/harness"
)

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// measure runs a line in each sandbox in turn, and returns for each the median of the numbers that it printed in each round.
func measure(b *testing.B, s *harness.Server, ids []string, line string) (rounds [][]float64) {
	rounds = make([][]float64, len(ids))
	for range 7 {
		for i, id := range ids {
			var numbers []float64
			for _, field := range strings.Fields(s.Exec(b, id, line)) {
				number, err := strconv.ParseFloat(field, 64)
				if err != nil {
					b.Fatal(err)
				}
				numbers = append(numbers, number)
			}
			rounds[i] = append(rounds[i], median(numbers))
		}
	}
	b.Logf("without a secret %.3g, with one %.3g", rounds[0], rounds[1])
	return rounds
}

func goroutines(b *testing.B, s *harness.Server) float64 {
	match := regexp.MustCompile(`(?m)^go_goroutines (\d+)`).FindStringSubmatch(s.HTTP(b, http.MethodGet, "/metrics", nil).Body)
	if match == nil {
		b.Fatal("the metrics have no count of goroutines")
	}
	count, _ := strconv.ParseFloat(match[1], 64)
	return count
}

// BenchmarkProxy compares a sandbox that has a secret with one that has none, whose packets the kernel forwards.
func BenchmarkProxy(b *testing.B) {
	s := harness.Start(b, "--pool", "0")
	setSecret(b, s, "api", token)
	secret := []string{"--template", "slim", "--secret", "TOKEN=api@www.one.test"}
	ids := []string{s.Create(b, secret[:2]...), s.Create(b, secret...)}

	rounds := measure(b, s, ids, ask(`-k -o /dev/null -w '%{time_total}\n' 'https://www.one.test/?n=[1-500]'`))
	b.ReportMetric(1000*(median(rounds[1])-median(rounds[0])), "ms-added/request")
	rounds = measure(b, s, ids, fmt.Sprintf(`curl -sSk --http1.1 -o /dev/null -w '%%{speed_download}' 'https://bulk.one.test/bytes?n=%d'`, 256<<20))
	b.ReportMetric(median(rounds[1])/median(rounds[0]), "x-throughput")

	const sleepers = 20
	for _, id := range ids {
		s.CLI(b, "hibernate", id)
	}
	before := goroutines(b, s)
	for range sleepers {
		id := s.Create(b, secret...)
		s.WantOutput(b, id, ask("https://www.one.test/"), "Bearer REAL")
		s.CLI(b, "hibernate", id)
	}
	b.ReportMetric((goroutines(b, s)-before)/sleepers, "goroutines/sleeper")
}
