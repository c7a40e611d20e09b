// Package examples_test runs the programs in examples/ as their READMEs say.
package examples_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"torpor/test/clients"
	"torpor/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// program is an example that runs while the test does things to its server.
type program struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr string
}

func start(t *testing.T, cmd *exec.Cmd) *program {
	t.Helper()
	dir := t.TempDir()
	p := &program{t: t, cmd: cmd, stdout: filepath.Join(dir, "stdout"), stderr: filepath.Join(dir, "stderr")}
	for path, stream := range map[string]*io.Writer{p.stdout: &cmd.Stdout, p.stderr: &cmd.Stderr} {
		file, err := os.Create(path)
		must(t, err)
		defer file.Close()
		*stream = file
	}
	must(t, cmd.Start())
	return p
}

func (p *program) read(path string) string {
	text, err := os.ReadFile(path)
	must(p.t, err)
	return string(text)
}

func (p *program) await(text string) {
	p.t.Helper()
	harness.Eventually(p.t, func() error {
		if output := p.read(p.stdout); !strings.Contains(output, text) {
			return fmt.Errorf("no %q in:\n%s%s", text, output, p.read(p.stderr))
		}
		return nil
	})
}

func (p *program) finish() string {
	p.t.Helper()
	defer time.AfterFunc(2*harness.Patience, func() { _ = p.cmd.Process.Kill() }).Stop()
	if err := p.cmd.Wait(); err != nil {
		p.t.Fatalf("%v\n%s%s", err, p.read(p.stdout), p.read(p.stderr))
	}
	return p.read(p.stdout)
}

func script(t *testing.T, s *harness.Server, example string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), harness.Root("examples", example, "run.sh"), args...)
	cmd.Env, cmd.Dir = s.Env(), t.TempDir()
	return cmd
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantNoSandboxes(t *testing.T, s *harness.Server) {
	t.Helper()
	if left := s.List(t, "ls"); len(left) > 0 {
		t.Errorf("the example left sandboxes behind: %v", left)
	}
}

func TestApproval(t *testing.T) {
	for answer, want := range map[string]string{"y": "committed: 880 customers remain\n", "n": "rolled back: 1000 customers remain\n"} {
		t.Run(answer, func(t *testing.T) {
			t.Parallel()
			s := harness.Start(t)
			cmd := clients.Newest.Python(t, s, harness.Root("examples", "approval", "agent.py"))
			keyboard, err := cmd.StdinPipe()
			must(t, err)
			agent := start(t, cmd)
			agent.await("plan: delete 120 duplicates among 1000 customers\napprove?")

			id := s.List(t, "ls")[0].String("id")
			s.CLI(t, "update", id, "--auto-pause", "500ms", "--hibernate-after", "1s")
			s.WaitState(t, id, "hibernated")
			s.Restart(t)

			_, err = io.WriteString(keyboard, answer+"\n")
			must(t, err)
			if output := agent.finish(); !strings.HasSuffix(output, "approve? [y/N] "+want) {
				t.Errorf("the agent printed:\n%s", output)
			}
			wantNoSandboxes(t, s)
		})
	}
}

func TestEvaluation(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	output := start(t, script(t, s, "evaluation")).finish()
	t.Log("\n" + output)
	want := regexp.MustCompile(`^delete-rows.sql +failed: the answer changed
drop-table.sql +failed: no such table: orders
index.sql +passed: \d{3} steps, from \d{6}
wrong-index.sql +passed: \d{6} steps, from \d{6}
$`)
	if !want.MatchString(output) {
		t.Errorf("the output does not match:\n%s", want)
	}
	wantNoSandboxes(t, s)
}

func TestTraining(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	// The job must outlast the restarts on any machine, so it is given more than it can finish.
	job := start(t, script(t, s, "training", "1000000"))
	epochs := func() int { return strings.Count(job.read(job.stdout), "\n") }
	goesOn := func() { job.await(fmt.Sprintf("epoch %d/", epochs()+3)) }
	goesOn()
	id := s.List(t, "ls")[0].String("id")
	s.Restart(t)
	goesOn()
	s.Kill(t)
	s.Start(t)
	goesOn()
	s.WaitEvent(t, id, "hibernate")
	s.WaitEvent(t, id, "adopt")
	count := strconv.Itoa(epochs())
	s.CLI(t, "rm", id)
	_ = job.cmd.Wait() // it fails, with its sandbox gone

	undisturbed := script(t, s, "training", count)
	want := start(t, undisturbed).finish()
	if got := strings.ReplaceAll(job.read(job.stdout), "/1000000:", "/"+count+":"); !strings.HasPrefix(got, want) || !strings.Contains(want, count+"/"+count) {
		t.Errorf("across two restarts the job printed:\n%s\nwant:\n%s", got, want)
	}
	var weights []float64
	must(t, json.Unmarshal([]byte(job.read(filepath.Join(undisturbed.Dir, "model.json"))), &weights))
	if len(weights) != 20 {
		t.Errorf("the model is %v", weights)
	}
	wantNoSandboxes(t, s)
}
