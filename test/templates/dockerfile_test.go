package templates

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"torpor/test/harness"
)

const stages = `ARG TOOLS
FROM ${TOOLS} AS tools
ARG WORD=unset
RUN <<END
mkdir /out
echo "$WORD" > /out/word
END

FROM base AS unused
RUN false

FROM base
ARG SITE
ENV HOME_DIR=/srv/app MESSAGE="two words"
RUN rm /usr/bin/jq && mv /etc/apt /etc/moved
USER user
WORKDIR $HOME_DIR
COPY --from=tools /out/ ./
COPY --chown=user:user --chmod=600 src/ src/
COPY <<END note
$MESSAGE
END
ADD bundle.tar $SITE/download ./
RUN ["sh", "-c", "{ id -un; curl -sS $SITE/download; echo $?; cat /proc/version; } > ran"]
`

func TestDockerfile(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	site := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "fetched") }))
	dir := files{
		"Dockerfile": stages, ".dockerignore": "**/*.log\n!src/keep.log\n", "bundle.tar": string(pack(t, file("bundle/inner", ""))),
		"src/main.py": "one", "src/debug.log": "", "src/keep.log": "",
	}.write(t, t.TempDir())
	args := []string{"stages", dir, "--build-arg", "TOOLS=" + pushBusybox(t), "--build-arg", "WORD=given", "--build-arg", "SITE=" + site}
	build(t, s, args...)

	id := s.Create(t, "--template", "stages")
	prints(t, s, id, "find . -type f | sort | xargs", "./bundle/inner ./download ./note ./ran ./src/keep.log ./src/main.py ./word")
	prints(t, s, id, "echo $PWD $USER $MESSAGE ${SITE-unset}; cat word note; stat -c '%U %a' src/main.py word",
		"/srv/app user two words unset\ngiven\ntwo words\nuser 600\nroot 644")
	prints(t, s, id, "ls -d /usr/bin/jq /etc/apt /out /etc/moved/sources.list 2>/dev/null; head -2 ran; grep -cFf /proc/version ran",
		"/etc/moved/sources.list\nuser\nfetched0\n1")

	if log := build(t, s, args...); strings.Count(log, "Cached.") != 10 {
		t.Errorf("want every step that writes files to be cached:\n%s", log)
	}
	edited := "\ufeff" + strings.NewReplacer("\n", "\r\n", "FROM ", "from ", "RUN ", "run ", "COPY ", "copy ", " AS ", " as ").Replace(stages)
	files{"Dockerfile": edited, "src/debug.log": "is ignored"}.write(t, dir)
	if log := build(t, s, args...); strings.Count(log, "Cached.") != 10 {
		t.Errorf("want the same steps from a file that Windows saved:\n%s", log)
	}

	files{"src/main.py": "two"}.write(t, dir)
	before, after, _ := strings.Cut(build(t, s, args...), "COPY --chown")
	if strings.Count(before, "Cached.") != 5 || strings.Contains(after, "Cached.") {
		t.Errorf("want the steps to run again from the changed file on:\n%s%s", before, after)
	}
	prints(t, s, s.Create(t, "--template", "stages"), "cat src/main.py", "two")
	prints(t, s, id, "cat src/main.py", "one")
}

func TestNoCacheAndTags(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	dir := dockerfile(t, "FROM base\nRUN echo output-$((6 * 7)) && cat /proc/sys/kernel/random/uuid > /stamp\n")
	stamp := func(template string) string { return s.Exec(t, s.Create(t, "--template", template), "cat /stamp") }
	mentions(t, build(t, s, "tagged", dir, "--tag", "default", "--tag", "v1"), "output-42")
	mentions(t, build(t, s, "tagged", dir, "--no-cache"), "output-42")
	first := stamp("tagged:v1")
	if stamp("tagged") == first {
		t.Error("--no-cache used the earlier step")
	}
	s.CLI(t, "template", "tag", "tagged:v1", "default")
	s.CLI(t, "template", "rm", "tagged:v1")
	if stamp("tagged") != first {
		t.Error("the tag did not move back")
	}
	s.Fails(t, "no tag", "create", "--template", "tagged:v1")
}

// startHanging returns once the step's output has reached the client, so logs are seen to stream.
func startHanging(t *testing.T, s *harness.Server, template, dir string) (*exec.Cmd, io.Reader) {
	t.Helper()
	cmd := s.Command("template", "build", template, dir)
	stderr, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	for log := bufio.NewReader(stderr); ; {
		line, err := log.ReadString('\n')
		must(t, err)
		if line == "halfway\n" {
			return cmd, log
		}
	}
}

func TestFailedAndInterruptedBuilds(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	from := "FROM " + pushBusybox(t) + "\n"
	build(t, s, "app", dockerfile(t, from+"ENV VERSION=good\n"))

	result := s.Try("template", "build", "app", dockerfile(t, from+"\nRUN echo no-$((1 + 1)) >&2; exit 3\n"))
	if mentions(t, result.Stderr, "no-2", "Step 2/2, line 3: RUN", "exited with code 3"); result.Code == 0 {
		t.Error("a failed build exited with 0")
	}

	hanging := dockerfile(t, from+"RUN echo halfway; sleep 500\n")
	cmd, log := startHanging(t, s, "app", hanging)
	must(t, cmd.Process.Signal(os.Interrupt))
	rest, _ := io.ReadAll(log)
	mentions(t, string(rest), "line 2: RUN", "canceled")
	s.WaitNoGuests(t)

	startHanging(t, s, "app", hanging)
	s.Kill(t)
	s.Start(t)
	mentions(t, s.CLI(t, "template", "inspect", "app"), "sleep 500: the server stopped")
	mentions(t, s.CLI(t, "template", "logs", "app"), "\nhalfway")
	s.WaitNoGuests(t)
	prints(t, s, s.Create(t, "--template", "app"), "echo $VERSION", "good")
}

func count(s *harness.Server, pattern string) int {
	found, _ := filepath.Glob(filepath.Join(s.Data, pattern))
	return len(found)
}

func TestUnpackLimitAndCollection(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--template-max-size", "8MiB")
	const layers, work = "layers/*", "templates/work/*"
	builtIn := count(s, layers)
	zeros := strings.Repeat("\x00", 9<<20)
	s.Fails(t, "more than 8MiB", "template", "build", "big", "--from", push(t, "zeros", newImage(t, v1.Config{}, []entry{file("zeros", zeros)})))
	s.Fails(t, "more than 8MiB", "template", "build", "big", files{"Dockerfile": "FROM base\nCOPY . /\n", "zeros": zeros}.write(t, t.TempDir()))
	s.Fails(t, "more than 8MiB", "template", "build", "big", dockerfile(t, "FROM base\nRUN truncate -s 1G /sparse\n"))

	version := func(text string) string {
		return files{"Dockerfile": "FROM base\nCOPY " + text + " /\n", text: text}.write(t, t.TempDir())
	}
	holds := func(file string) bool { return count(s, layers+"/"+file) > 0 }
	build(t, s, "app", version("first"))
	sleeper := s.Create(t, "--template", "app")
	s.CLI(t, "hibernate", sleeper)
	build(t, s, "app", version("second"))
	source := s.Create(t, "--template", "app")
	snapshot := s.CLI(t, "snapshot", "create", source)
	s.CLI(t, "rm", source)
	build(t, s, "app", version("unused"))
	if !holds("unused") {
		t.Fatal("the test looks for layers in the wrong place")
	}
	s.CLI(t, "template", "rm", "app")
	harness.Until(t, "the unused layer is collected", func() bool { return !holds("unused") })

	restored := s.Create(t, "--snapshot", snapshot)
	prints(t, s, sleeper, "cat /first", "first")
	prints(t, s, restored, "cat /second", "second")
	s.CLI(t, "rm", sleeper, restored)
	s.CLI(t, "snapshot", "rm", snapshot)
	s.CLI(t, "template", "rm", "big") // which prompts a collection
	harness.Until(t, "all is collected", func() bool { return count(s, layers) == builtIn && count(s, work) == 0 })
}
