// Package structure checks the shape of the source.
package structure

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"torpor/test/harness"
)

// rings lists the folders of internal/ from the centre outward. A package may import those of its
// own ring and of the rings before it.
var rings = [][]string{
	{"units", "version", "fault", "durable", "shell", "tail", "readahead", "wait"},
	{"sandbox"},
	{"datadir", "wire", "cost", "folder", "stall"},
	{"store", "gvisor", "disk", "cgroup", "network", "agent", "guest", "apiv1"},
	{"memimage", "auth", "doctor", "cluster"},
	{"machine", "volume"},
	{"lifecycle"},
	{"template", "archive", "meter", "quota", "webhook", "relay", "thread"},
	{"api", "e2b", "gateway", "web", "mcp", "bench", "peer"},
	{"server"},
	{"cli"},
}

// goList returns the fields of each line that go list prints for the product's packages.
func goList(t *testing.T, args ...string) (lines [][]string) {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir = harness.Root()
	result := harness.Run(cmd)
	if result.Code != 0 || result.Stdout == "" {
		t.Fatal(result)
	}
	for line := range strings.Lines(result.Stdout) {
		lines = append(lines, strings.Fields(line))
	}
	return lines
}

// folderOf returns "" for a package that is not in internal/.
func folderOf(pkg string) string {
	rest, ok := strings.CutPrefix(pkg, "torpor/internal/")
	if !ok {
		return ""
	}
	folder, _, _ := strings.Cut(rest, "/")
	return folder
}

func ringOf(pkg string) int {
	return slices.IndexFunc(rings, func(ring []string) bool { return slices.Contains(ring, folderOf(pkg)) })
}

func TestImportsPointInward(t *testing.T) {
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./internal/...") {
		pkg, own := line[0], ringOf(line[0])
		if own < 0 {
			t.Errorf("%s is in no ring: add it to the innermost that allows its imports", pkg)
			continue
		}
		for _, imported := range line[1:] {
			if ringOf(imported) > own || (strings.HasPrefix(imported, "torpor/") && folderOf(imported) == "") {
				t.Errorf("%s imports %s, which lies outward of it", pkg, imported)
			}
		}
	}
}

func TestTheNounsDoNoIO(t *testing.T) {
	for _, imported := range goList(t, "-f", `{{join .Imports " "}}`, "./internal/sandbox")[0] {
		if slices.Contains([]string{"os", "os/exec", "net", "net/http", "syscall", "database/sql", "log", "log/slog"}, imported) {
			t.Errorf("internal/sandbox imports %s", imported)
		}
	}
}

// The agent is in every memory image, and tenants can read it.
func TestTheGuestAgentHoldsNothingOfTheServer(t *testing.T) {
	for _, line := range goList(t, "-deps", "./cmd/torpor-guest") {
		if folder := folderOf(line[0]); folder != "" && folder != "guest" && ringOf(line[0]) >= ringOf("torpor/internal/guest/agent") {
			t.Errorf("the guest agent holds %s", line[0])
		}
	}
}
