package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// wantsRaceServer reports whether TORPOR_TEST_RACE names the package under test, whose servers
// then run with the race detector. Commands and the guest agent never do.
func wantsRaceServer() bool {
	dir, _ := os.Getwd()
	return slices.Contains(strings.Fields(os.Getenv("TORPOR_TEST_RACE")), filepath.Base(dir))
}

// racesIn returns the race detector's reports in a server's log as an error. The exit code would
// not do, since tests kill servers. The processes that a server starts from its own binary share its log.
func racesIn(log string) error {
	const heading, end = "WARNING: DATA RACE", "=================="
	reports := strings.Split(log, heading)[1:]
	if len(reports) == 0 {
		return nil
	}
	for i := range reports {
		reports[i], _, _ = strings.Cut(reports[i], end)
	}
	return fmt.Errorf("the server has a data race\n%s%s", heading, strings.Join(reports, heading))
}
