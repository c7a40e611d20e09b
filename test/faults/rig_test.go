package faults

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"torpor/test/harness"
)

// step is one passing of a fault point.
type step struct {
	point string
	// earlier is how often the operation has passed the same point before.
	earlier int
}

func (s step) String() string {
	if s.earlier > 0 {
		return fmt.Sprint(s.point, "-", s.earlier+1)
	}
	return s.point
}

// mode is what goes wrong at a step.
type mode string

const (
	none mode = ""
	// The step returns an error.
	fail mode = "fail"
	// The server is killed, and its sandboxes run on.
	kill mode = "kill"
	// The client goes away.
	cancel mode = "cancel"
	// The server and every sandbox are killed, and their mounts vanish.
	powerCut mode = "power-cut"
)

// rig is a server with fault points, and one sandbox that lives through all its trials.
type rig struct {
	*harness.Server
	subject *subject
	orders  string
	words   int
}

func newRig(t *testing.T) *rig {
	t.Helper()
	orders := t.TempDir()
	writeFile(t, filepath.Join(orders, poolPoint), "refuse")
	server := harness.StartWith(t, harness.Options{Faults: true, Env: []string{"TORPOR_FAULTS=" + orders}})
	return &rig{Server: server, orders: orders, subject: newSubject(t, server, "--auto-pause", "never")}
}

func (r *rig) word() string {
	r.words++
	return fmt.Sprint(r.words, ",")
}

func (r *rig) passed() []step {
	trace, _ := os.ReadFile(filepath.Join(r.orders, "trace"))
	var steps []step
	count := map[string]int{}
	for point := range strings.FieldsSeq(string(trace)) {
		if point != poolPoint && point != compactionPoint {
			steps = append(steps, step{point, count[point]})
			count[point]++
		}
	}
	return steps
}

// trial is one run of an operation, with one fault.
type trial struct {
	*rig
	t    *testing.T
	mode mode
	at   step
	// steps are those that the operation passed.
	steps []step
	// cut means that the client cannot know whether the operation took effect.
	cut bool
}

// run runs the operation into its fault, brings the server back, and returns what the client saw.
func (tr *trial) run(args ...string) harness.Result {
	t := tr.t
	t.Helper()
	order := filepath.Join(tr.orders, tr.at.point)
	writeFile(t, filepath.Join(tr.orders, "trace"), "")
	if tr.mode != none {
		word := map[mode]string{fail: "fail", kill: "kill", powerCut: "kill", cancel: "stall"}[tr.mode]
		writeFile(t, order, strings.Repeat("pass ", tr.at.earlier)+word)
	}
	reached := func() bool { return slices.Contains(tr.passed(), tr.at) }

	if tr.mode == cancel {
		client := tr.Command(args...)
		if err := client.Start(); err != nil {
			t.Fatal(err)
		}
		harness.Until(t, "the step is reached", reached)
		_ = client.Process.Kill()
		_ = client.Wait()
		tr.CLI(t, "ls") // Queries wait for no transition, and by its end the server has seen the client go.
		if err := os.Remove(order); err != nil {
			t.Fatal(err)
		}
		tr.cut = true
		return harness.Result{Code: -1}
	}

	done := make(chan harness.Result, 1)
	go func() { done <- tr.Try(args...) }()
	if tr.mode == kill || tr.mode == powerCut {
		tr.WaitExit(t)
		if tr.cut = true; tr.mode == powerCut {
			tr.PowerOff(t)
		}
		tr.Start(t)
	}
	result := <-done
	tr.steps = tr.passed()
	switch {
	case tr.mode == none && result.Code != 0:
		t.Fatalf("with no fault: %v", result)
	case tr.mode != none && !reached():
		t.Fatalf("the step was never reached; passed %v; %v", tr.steps, result)
	case tr.mode == fail && result.Code != 0 && !tr.namesTheFault(result.Stderr):
		t.Fatalf("the error does not name its cause: %v", result)
	}
	return result
}

// namesTheFault also accepts an error that refers to a line of the server's log.
func (tr *trial) namesTheFault(message string) bool {
	if _, reference, found := strings.Cut(message, "log has the cause under "); found {
		_, after, _ := strings.Cut(tr.Log(), strings.TrimSpace(reference))
		message, _, _ = strings.Cut(after, "\n")
	}
	return strings.Contains(message, "injected fault")
}

// wantOutcome checks that the client was told the truth about whether the operation took effect.
func (tr *trial) wantOutcome(result harness.Result, tookEffect bool) {
	tr.t.Helper()
	if succeeded := result.Code == 0; succeeded != tookEffect && (succeeded || !tr.cut) {
		tr.t.Fatalf("took effect: %v, but the client saw %v", tookEffect, result)
	}
}

// mayCostMemory lists the only faults after which a sandbox may be without its processes: those
// between spending its memory image and the guest's first answer, and a power cut.
func (tr *trial) mayCostMemory() bool {
	return tr.mode == powerCut ||
		(tr.mode == kill && (tr.at.point == "spend.committed" || tr.at.point == "start.launch")) ||
		(tr.mode == fail && tr.at.point == "start.launched")
}

// survive checks a sandbox after the fault.
func (tr *trial) survive(s *subject) {
	tr.t.Helper()
	if s.survive(tr.t, tr.word()) && !tr.mayCostMemory() {
		tr.t.Fatalf("this fault should not have cost sandbox %s its memory\n%s", s.id, tr.CLI(tr.t, "events", s.id))
	}
}

// scenario is an operation whose every step is broken in turn.
type scenario struct {
	name string
	// must are steps without which the operation is not the one that was meant.
	must []string
	// skips is a step that the operation must do without, for the same reason.
	skips string
	// slow marks a variant that has few steps of its own.
	slow bool
	// try runs one trial. It finds the subject asleep, and leaves no other sandbox or snapshot.
	try func(*trial)
}

// modesAt leaves out failing where nothing can fail, and keeps the rarer faults for a long run.
func (s scenario) modesAt(at step) []mode {
	modes := []mode{kill}
	if !strings.HasSuffix(at.point, ".committed") {
		modes = append(modes, fail)
	}
	if *long || at == (step{point: s.must[0]}) {
		modes = append(modes, cancel, powerCut)
	}
	return modes
}

func (s scenario) run(t *testing.T) {
	r := newRig(t)
	r.CLI(t, "hibernate", r.subject.id)
	try := func(t *testing.T, mode mode, at step) []step {
		tr := &trial{rig: r, t: t, mode: mode, at: at}
		s.try(tr)
		r.CLI(t, "hibernate", r.subject.id)
		wantNoLeaks(t, r.Server, 2, 1)
		return tr.steps
	}
	steps := try(t, none, step{})
	for _, point := range s.must {
		if !slices.Contains(steps, step{point: point}) {
			t.Fatalf("the steps lack %s: %v", point, steps)
		}
	}
	if slices.Contains(steps, step{point: s.skips}) {
		t.Fatalf("the steps include %s: %v", s.skips, steps)
	}
	for _, at := range steps {
		for _, mode := range s.modesAt(at) {
			// Each trial builds on the last, so nothing is known after one that failed.
			if !t.Run(fmt.Sprint(mode, "@", at), func(t *testing.T) { try(t, mode, at) }) {
				return
			}
		}
	}
	r.subject.wantIntact(t, r.word())
	r.CLI(t, "rm", r.subject.id)
	wantNoLeaks(t, r.Server, 0, 0)
}

func TestTheReleasedBinaryHasNoFaultPoints(t *testing.T) {
	t.Parallel()
	for binary, want := range map[string]bool{harness.Binary(): false, harness.Binary() + "-faults": true} {
		program, err := os.ReadFile(binary)
		if err != nil {
			t.Fatal(err)
		}
		for _, text := range []string{"TORPOR_FAULTS", "injected fault", "save.checkpointed"} {
			if got := bytes.Contains(program, []byte(text)); got != want {
				t.Errorf("%s holds %q: %v, want %v", binary, text, got, want)
			}
		}
	}
}
