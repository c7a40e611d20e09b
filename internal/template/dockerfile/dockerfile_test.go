package dockerfile

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"torpor/internal/sandbox"
	"torpor/internal/template/build"
)

func TestRefusalsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"FROM a\r\nRUN a \\\r\n b\r\nFETCH x\r\n":             "line 4: unknown instruction: FETCH",
		"FROM a\nRUN --mount=type=secret,id=x,required a":     `line 2: the secret "x" is required`,
		"FROM a\nRUN --mount=type=ssh,required a":             "line 2: no SSH agent",
		"FROM a\nRUN --mount=type=tmpfs,size=big,target=/a a": "line 2: invalid value for size",
		"FROM a\nRUN --device=gpu a":                          "line 2: RUN --device",
		"FROM a\nCOPY --exclude=[ a b":                        "line 2: the pattern",
		"FROM a\nONBUILD COPY a":                              "line 2: COPY requires at least two",
		"FROM a\nCOPY --from=b x y\nFROM a AS b":              "line 2: stage \"b\" must come before",
		"FROM a\nADD git@host.test:a.git /":                   "line 2: ADD cannot clone",
		"FROM a\nRUN <<END\nEND ":                             "line 2: unterminated heredoc: its closing word",
		"ARG IMAGE\nFROM $IMAGE":                              "line 2: FROM names no image",
		"FROM --platform=windows/386 a":                       "line 1: this server builds only",
		"RUN a":                                               "line 1",
		"\xff\xfeF\x00R\x00":                                  "not UTF-8",
		"FROM a\n" + strings.Repeat("RUN a\n", 500):           "more than 500 instructions",
	} {
		if _, err := Parse(text, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%.60q) = %v, want %q", text, err, want)
		}
	}
}

func TestAllRefusalsComeAtOnce(t *testing.T) {
	_, err := Parse("FROM a AS unused\nRUN --device=gpu a\nFROM a\nFETCH x\nCOPY --chmod=rwx absent /\nCOPY --colour a b\nCOPY --chmod=$MODE $FILE /\n",
		Options{ContextDir: t.TempDir()})
	want := []string{"line 4: unknown instruction", `line 5: "rwx" is not a mode`, `line 5: "absent" is not in`, "line 6: unknown flag"}
	lines := strings.Split(fmt.Sprint(err), "\n")
	if !slices.EqualFunc(lines, want, strings.Contains) {
		t.Errorf("got\n%v\nwant %q", err, want)
	}
}

func TestReplacingAllIsBounded(t *testing.T) {
	scope := variables{escape: '\\', args: map[string]string{"V": "3.13.1", "A": strings.Repeat("a", 1000)}, expanded: new(int64)}
	if got, err := scope.expand("${V//./_}-${V//./}"); got != "3_13_1-3131" {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := scope.expand("${A//?/${A//?/${A//?/${A//?/$A}}}}"); sandbox.KindOf(err) != sandbox.TooLarge {
		t.Errorf("a word of 10^15 bytes gave %v", err)
	}
}

func TestManyWordsAreBounded(t *testing.T) {
	builder := &build.Builder{Log: &build.Log{}, Template: func(context.Context, string, bool) (build.State, bool, error) {
		return build.State{}, true, nil
	}}
	const head = "FROM a\nARG B\n"
	for text, refused := range map[string]bool{
		"LABEL" + strings.Repeat(" a=$B$B", 100):              false,
		"LABEL" + strings.Repeat(" a=$B$B", 1000):             true,
		"ENV" + strings.Repeat(" a=$B$B", 1000):               true,
		strings.Repeat("LABEL a=$B$B$B$B$B$B$B$B$B$B\n", 100): true,
	} {
		file, err := Parse(head+text, Options{Args: map[string]string{"B": strings.Repeat("b", 10_000)}})
		if err != nil {
			t.Fatal(err)
		}
		_, err = file.Plan(t.Context(), builder)
		if (err != nil) != refused || (refused && !strings.Contains(err.Error(), "8MiB in all")) {
			t.Errorf("%.30q, of %d bytes, gave %v", text, len(text), err)
		}
	}
}

func TestTargetKeepsTheStagesItNeeds(t *testing.T) {
	file, err := Parse("FROM one AS a\nFROM two AS b\nCOPY x y\nFROM a AS c\nCOPY --from=three x y\nFROM b", Options{Target: "C"})
	if err != nil {
		t.Fatal(err)
	}
	if got := file.Images(); !slices.Equal(got, []string{"one", "three"}) || file.UsesContext() {
		t.Errorf("it needs the images %v, and the context: %v", got, file.UsesContext())
	}
}

func TestIgnore(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{".env", "main.go", "logs/a", "logs/keep"} {
		path := filepath.Join(dir, name)
		_ = os.Mkdir(filepath.Dir(path), 0o700)
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, text := range []string{".env\nlogs\n!logs/keep\n", "\ufeff.env\r\n# note\r\n/logs/ \r\n!logs/keep", ".env\rlogs\r!logs/keep"} {
		patterns, err := parseIgnore(text)
		var packed bytes.Buffer
		if err == nil {
			err = Pack(&packed, dir, patterns)
		}
		var names []string
		for archive := tar.NewReader(&packed); ; {
			entry, err := archive.Next()
			if err != nil {
				break
			}
			names = append(names, entry.Name)
		}
		if err != nil || !slices.Equal(names, []string{"logs/keep", "main.go"}) {
			t.Errorf("with %q the context holds %v (%v)", text, names, err)
		}
	}
	for _, text := range []string{"[", "\xff\xfe.\x00e\x00"} {
		if _, err := parseIgnore(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("ARG A=b\nFROM ${A:-c} AS d\nRUN <<E\nx\nE\nFROM d\nCOPY --from=0 a b\n")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := Parse(text, Options{})
		if err != nil && sandbox.KindOf(err) == sandbox.Internal {
			t.Errorf("the error is not one for users: %v", err)
		} else if err == nil && len(file.Images()) == 0 {
			t.Error("the build starts from nothing")
		}
	})
}

func FuzzExpand(f *testing.F) {
	f.Add(`"${A:+$A}" ${B-x} ${A/a/b} ${A//a/b} \$A`)
	f.Fuzz(func(t *testing.T, word string) {
		scope := variables{escape: '\\', args: map[string]string{"A": strings.Repeat("a", 1000)}, expanded: new(int64)}
		if result, _ := scope.expand(word); int64(len(result)) > maxExpanded {
			t.Errorf("it expands to %d bytes", len(result))
		}
	})
}

func FuzzIgnore(f *testing.F) {
	f.Add("**/*.log\n!a/[b-c]?\n")
	dir := f.TempDir()
	if err := os.MkdirAll(filepath.Join(dir, "a", "b.log"), 0o700); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if patterns, err := parseIgnore(text); err == nil {
			if err := Pack(new(bytes.Buffer), dir, patterns); err != nil {
				t.Errorf("accepted patterns fail later: %v", err)
			}
		}
	})
}
