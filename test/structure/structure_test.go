// Package structure checks the shape of the source.
package structure

import (
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"torpor/test/harness"
)

const internal = "torpor/internal/"

// layers lists the folders of internal/ from the centre outward. A package may import those of its
// own layer and of the layers before it. It belongs to the nearest of its folders that is listed.
var layers = [][]string{
	{"base"},
	{"sandbox"},
	// These leaves lie beside their main users, but need only the nouns.
	{"cluster/detour", "meter/cost", "web/apiv1", "web/httpx", "web/stall"},
	{"store", "guest"},
	{"host", "template/layer"},
	// The core reaches these only through its own interfaces, and they know nothing of it.
	{"archive", "cluster"},
	{"lifecycle"},
	{"archive/replicate", "cluster/fleet", "cluster/peer"},
	{"connection", "meter", "relay", "secret", "team", "template", "thread", "volume", "webhook"},
	{"web"},
	{"server"},
	{"cli"},
}

// forbidden lists, for a folder, the imports that the layers alone would allow.
var forbidden = map[string][]string{
	// The core runs one host.
	"lifecycle": {"archive", "cluster", "meter", "team", "template", "volume", "web"},
	"host":      {"cluster", "guest/agent", "meter", "template", "web"},
	"store":     {"cluster", "guest", "meter", "web"},
	"guest":     {"cluster", "meter", "store", "web"},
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

// imports returns what each package of internal/ imports from this module.
func imports(t *testing.T) map[string][]string {
	t.Helper()
	all := map[string][]string{}
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./internal/...") {
		all[line[0]] = slices.DeleteFunc(line[1:], func(pkg string) bool {
			return !strings.HasPrefix(pkg, "torpor/") || pkg == "torpor/api" // That one holds no code.
		})
	}
	return all
}

// within reports whether a package is in or beneath one of these folders of internal/.
func within(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(pkg+"/", internal+folder+"/") })
}

// layerOf returns -1 for a package that is in no layer.
func layerOf(pkg string) int {
	for ; strings.HasPrefix(pkg, internal); pkg = path.Dir(pkg) {
		for i, layer := range layers {
			if slices.Contains(layer, strings.TrimPrefix(pkg, internal)) {
				return i
			}
		}
	}
	return -1
}

func TestImportsPointInward(t *testing.T) {
	for pkg, list := range imports(t) {
		own := layerOf(pkg)
		if own < 0 {
			t.Errorf("%s is in no layer: add it to the innermost that allows its imports", pkg)
			continue
		}
		for _, imported := range list {
			if layer := layerOf(imported); layer > own || layer < 0 {
				t.Errorf("%s imports %s, which lies outward of it", pkg, imported)
			}
		}
	}
}

func TestForbiddenImports(t *testing.T) {
	for pkg, list := range imports(t) {
		for _, imported := range list {
			for folder, others := range forbidden {
				if within(pkg, folder) && within(imported, others...) {
					t.Errorf("%s imports %s: let it declare an interface, and join the two in internal/server", pkg, imported)
				}
			}
			if within(pkg, "cli/folder", "cli/readahead") && !within(imported, "base") {
				t.Errorf("%s is a leaf, but imports %s", pkg, imported)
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
		if pkg := line[0]; strings.HasPrefix(pkg, internal) && !within(pkg, "base", "sandbox", "guest/agent", "guest/stepmount", "guest/wire") {
			t.Errorf("the guest agent holds %s", pkg)
		}
	}
}
