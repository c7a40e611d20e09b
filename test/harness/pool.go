package harness

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"testing"
)

// PoolSize is how many guests of each kind, template and size a server keeps ready by default.
const PoolSize = 4

// Pool counts the guests that a server has started ahead of any sandbox.
type Pool struct{ Booted, Blank int }

// Guests is how many there are of both kinds.
func (p Pool) Guests() int { return p.Booted + p.Blank }

// Disks is how many disk images they hold. A booted guest has one for its root and one for /scratch.
func (p Pool) Disks() int { return 2 * p.Booted }

// Pool asks the server which guests are ready. One that is still starting is not counted, so compare
// the answer with the host within Eventually.
func (s *Server) Pool(t testing.TB) Pool {
	t.Helper()
	if !s.Running() {
		return Pool{}
	}
	metrics := s.HTTP(t, http.MethodGet, "/metrics", nil).Body
	count := func(kind string) int {
		found := regexp.MustCompile(`(?m)^torpor_ready_guests\{kind="` + kind + `"\} (\d+)$`).FindStringSubmatch(metrics)
		if found == nil {
			t.Fatalf("the metrics do not count %s guests:\n%s", kind, metrics)
		}
		number, _ := strconv.Atoi(found[1])
		return number
	}
	return Pool{Booted: count("booted"), Blank: count("blank")}
}

// WaitPool waits until just so many guests are ready.
func (s *Server) WaitPool(t testing.TB, want Pool) {
	t.Helper()
	Eventually(t, func() error {
		if got := s.Pool(t); got != want {
			return fmt.Errorf("the pool holds %+v, want %+v", got, want)
		}
		return nil
	})
}
