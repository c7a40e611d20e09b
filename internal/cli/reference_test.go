package cli

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

const referencePath = "../../docs/cli.md"

var update = flag.Bool("update", false, "rewrite docs/cli.md")

const referenceHead = `# Command reference

<!-- Generated from the commands' help by ` + "`make generate-cli-docs`" + `. -->

%s

Every command takes these flags:

%s
| Exit status | Meaning |
|---|---|
| 0 | Success |
| %d | Failure; standard error gives the cause |
| %d | A mistake on the command line |
| any | ` + "`exec`, `attach` and `ssh`" + ` exit as the command did, with %d after a timeout and %d if torpor itself failed |

`

func fenced(language, text string) string {
	return "```" + language + "\n" + strings.TrimRight(text, "\n") + "\n```\n"
}

// leaves returns the commands beneath parent that do something themselves.
func leaves(parent *cobra.Command) (found []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.HasSubCommands() && cmd.Name() != "completion" {
			found = append(found, leaves(cmd)...)
		} else if cmd.IsAvailableCommand() {
			found = append(found, cmd)
		}
	}
	return found
}

func sectionOf(cmd *cobra.Command) string {
	for cmd.Parent().HasParent() {
		cmd = cmd.Parent()
	}
	return cmp.Or(cmd.GroupID, "Your shell")
}

// prose keeps Markdown from reading the help's plain text as markup.
var prose = strings.NewReplacer("*", `\*`, "<", `\<`)

func reference(root *cobra.Command) string {
	var index, body strings.Builder
	index.WriteString("| Area | Commands |\n|---|---")
	section := ""
	for _, cmd := range leaves(root) {
		name, separator := strings.TrimPrefix(cmd.CommandPath(), "torpor "), ", "
		if sectionOf(cmd) != section {
			section, separator = sectionOf(cmd), ""
			fmt.Fprintf(&index, " |\n| %s | ", section)
			fmt.Fprintf(&body, "\n## %s\n", section)
		}
		fmt.Fprintf(&index, "%s[%s](#%s)", separator, name, strings.ReplaceAll(name, " ", "-"))
		usage := cmd.Parent().CommandPath() + " " + cmd.Use + "\n" + cmd.LocalFlags().FlagUsages()
		examples := strings.ReplaceAll(strings.TrimPrefix(cmd.Example, "  "), "\n  ", "\n")
		fmt.Fprintf(&body, "\n### %s\n\n%s\n\n%s\n%s", name, prose.Replace(cmp.Or(cmd.Long, cmd.Short+".")), fenced("", usage), fenced("sh", examples))
	}
	_, conventions, _ := strings.Cut(root.Long, "\n\n")
	head := fmt.Sprintf(referenceHead, conventions, fenced("", root.PersistentFlags().FlagUsages()), exitFailure, exitUsage, exitTimedOut, exitNotRun)
	return head + index.String() + " |\n" + body.String()
}

func TestReferenceIsCurrent(t *testing.T) {
	want := reference(newApp(nil, io.Discard, io.Discard).rootCommand())
	if *update {
		if err := os.WriteFile(referencePath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, _ := os.ReadFile(referencePath); string(got) != want {
		t.Error("docs/cli.md is stale: run `make generate-cli-docs`")
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for _, cmd := range leaves(newApp(nil, io.Discard, io.Discard).rootCommand()) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("the help of `%s` has no example of it", cmd.CommandPath())
		}
	}
}
