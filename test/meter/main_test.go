// Package meter_test checks metering, cost, metrics and webhooks on real sandboxes.
package meter_test

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"torpor/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// work takes about a second of CPU and makes next to no system calls.
const work = `python3 -c 'for i in range(30_000_000): pass'`

func usage(t *testing.T, s *harness.Server, args ...string) harness.Object {
	t.Helper()
	var report harness.Object
	s.JSON(t, &report, append([]string{"usage"}, args...)...)
	return report
}

// meteredCPU first lets the last sample grow stale, since readers within a second share one.
func meteredCPU(t *testing.T, s *harness.Server, args ...string) float64 {
	t.Helper()
	time.Sleep(time.Second)
	return usage(t, s, args...).Number("total.cpuSeconds")
}

// hostCPU is the kernel's own count, in seconds, for all the guests of this run of the server. It
// includes what saving and restoring them took.
func hostCPU(t *testing.T, s *harness.Server) float64 {
	t.Helper()
	file, counter, perSecond := "cpuacct.usage", `(\d+)`, 1e9
	if s.Cgroup.V2() {
		file, counter, perSecond = "cpu.stat", `usage_usec (\d+)`, 1e6
	}
	paths, _ := filepath.Glob(filepath.Join(s.Cgroup.Dir("cpuacct"), "torpor-????????????", file))
	if len(paths) != 1 {
		t.Fatalf("the cgroups of the server's guests: %q", paths)
	}
	text, err := os.ReadFile(paths[0])
	if err != nil {
		t.Fatal(err)
	}
	count, err := strconv.ParseFloat(string(regexp.MustCompile(counter).FindSubmatch(text)[1]), 64)
	if err != nil {
		t.Fatal(err)
	}
	return count / perSecond
}

// settledHostCPU waits until the guests have nothing left to do.
func settledHostCPU(t *testing.T, s *harness.Server) float64 {
	t.Helper()
	last := hostCPU(t, s)
	harness.Until(t, "the guests are idle", func() bool {
		time.Sleep(500 * time.Millisecond)
		before := last
		last = hostCPU(t, s)
		return last-before < 0.01
	})
	return last
}

func wantNear(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	t.Logf("%s: %.3f, against %.3f ± %.3f", what, got, want, tolerance)
	if math.Abs(got-want) > tolerance {
		t.Errorf("%s = %.3f, want %.3f give or take %.3f", what, got, want, tolerance)
	}
}
