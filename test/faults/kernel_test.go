package faults

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"torpor/test/harness"
)

const fullStall = "made no progress for 15s"

// kernelRig is a server whose only guest is that of one sandbox.
type kernelRig struct {
	*harness.Server
	id, orders string
	losses     int
}

func newKernelRig(t *testing.T) *kernelRig {
	t.Helper()
	orders := t.TempDir()
	s := harness.StartWith(t, harness.Options{Faults: true, Flags: []string{"--pool", "0"}, Env: []string{"TORPOR_FAULTS=" + orders}})
	return &kernelRig{Server: s, orders: orders, id: s.Create(t, "--auto-pause", "never")}
}

func only(t *testing.T, pattern ...string) string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(pattern...))
	if len(paths) != 1 {
		t.Fatalf("%v matches %v, want one path", pattern, paths)
	}
	return paths[0]
}

func (r *kernelRig) sentry(t *testing.T) int {
	t.Helper()
	text, _ := os.ReadFile(only(t, r.Data, "run/guests/*/pid"))
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		t.Fatal(err)
	}
	return pid
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wakeWith starts a wake, and calls meddle while that is held at a fault point.
func (r *kernelRig) wakeWith(t *testing.T, point string, meddle func()) <-chan harness.Result {
	t.Helper()
	writeFile(t, filepath.Join(r.orders, "trace"), "")
	writeFile(t, filepath.Join(r.orders, point), "stall")
	done := make(chan harness.Result, 1)
	go func() { done <- r.Try("exec", r.id, "--", harness.CountLine) }()
	harness.Until(t, "the wake reaches "+point, func() bool {
		trace, _ := os.ReadFile(filepath.Join(r.orders, "trace"))
		return slices.Contains(strings.Fields(string(trace)), point)
	})
	meddle()
	must(t, os.Remove(filepath.Join(r.orders, point)))
	return done
}

// pipedWake is a wake whose kernel reads the index of its pages from a pipe, as slowly as the test likes.
type pipedWake struct {
	done  <-chan harness.Result
	pipe  *os.File
	path  string
	index []byte
}

func (r *kernelRig) wakeThroughPipe(t *testing.T) *pipedWake {
	t.Helper()
	r.CLI(t, "hibernate", r.id)
	w := &pipedWake{path: only(t, r.Data, "memory/*/pages_meta.img")}
	w.done = r.wakeWith(t, "start.launch", func() {
		var err error
		w.index, err = os.ReadFile(w.path)
		must(t, err)
		must(t, os.Remove(w.path))
		must(t, syscall.Mkfifo(w.path, 0o600))
	})
	// This returns when runsc opens the other end.
	var err error
	w.pipe, err = os.OpenFile(w.path, os.O_WRONLY, 0)
	must(t, err)
	t.Cleanup(func() { w.pipe.Close() })
	must(t, os.Remove(w.path))
	must(t, os.WriteFile(w.path, w.index, 0o600))
	return w
}

func wantFailure(t *testing.T, result harness.Result, want string) {
	t.Helper()
	if result.Code <= 0 || !strings.Contains(result.Stderr, want) {
		t.Fatalf("want a failure that says %q, got %v", want, result)
	}
}

func wantHurried(t *testing.T, report string) {
	t.Helper()
	if !strings.Contains(report, "made no progress") || strings.Contains(report, fullStall) {
		t.Fatalf("the wait for the stalled restore was not cut short:\n%s", report)
	}
}

func TestAStalledRestore(t *testing.T) {
	t.Parallel()
	// These mostly wait, so they run together however few CPUs there are.
	together(t, map[string]func(*testing.T, *kernelRig){
		"fails and keeps its image": func(t *testing.T, r *kernelRig) {
			wantFailure(t, <-r.wakeThroughPipe(t).done, fullStall)
			r.WantCount(t, r.id, 1)
		},
		"is told from a slow one": func(t *testing.T, r *kernelRig) {
			w := r.wakeThroughPipe(t)
			for part := range slices.Chunk(w.index, len(w.index)/5+1) {
				time.Sleep(4 * time.Second)
				_, err := w.pipe.Write(part)
				must(t, err)
			}
			must(t, w.pipe.Close())
			if result := <-w.done; result.Stdout != "1\n" {
				t.Fatal(result)
			}
		},
		"boots from disk if the guest has run": func(t *testing.T, r *kernelRig) {
			r.CLI(t, "hibernate", r.id)
			done := r.wakeWith(t, "start.launched", func() { must(t, syscall.Kill(r.sentry(t), syscall.SIGSTOP)) })
			if result := <-done; result.Stdout != "0\n" {
				t.Fatal(result)
			}
			r.wantLoss(t, "made no progress")
		},
		"gives way to a stop and to rm": func(t *testing.T, r *kernelRig) {
			w := r.wakeThroughPipe(t)
			r.Restart(t)
			<-w.done
			wantHurried(t, r.Log())
			r.WantCount(t, r.id, 1)
			w = r.wakeThroughPipe(t)
			r.CLI(t, "rm", r.id)
			wantHurried(t, (<-w.done).Stderr)
		},
	})
}

func together(t *testing.T, cases map[string]func(*testing.T, *kernelRig)) {
	var work sync.WaitGroup
	for name, run := range cases {
		work.Go(func() {
			t.Run(name, func(t *testing.T) {
				r := newKernelRig(t)
				r.StartCounter(t, r.id)
				run(t, r)
			})
		})
	}
	work.Wait()
}

// wantLoss waits for the next memory-lost event, and checks its reason.
func (r *kernelRig) wantLoss(t *testing.T, want string) {
	t.Helper()
	harness.Until(t, "the loss is reported", func() bool { return len(r.EventsOfType(t, r.id, "memory-lost")) > r.losses })
	r.losses++
	if detail := r.WaitEvent(t, r.id, "memory-lost").String("detail"); !strings.Contains(detail, want) || strings.Contains(detail, r.Data) {
		t.Errorf("the event says %q, want %q and no host path", detail, want)
	}
}

func TestADeadKernelSaysWhy(t *testing.T) {
	t.Parallel()
	r := newKernelRig(t)
	control := func(controller, name string) string { return only(t, r.Cgroup.Dir(controller), "torpor-*/*", name) }
	const grow = `python3 -c '
import socket
held = [socket.socketpair() for _ in range(4000)]
for a, b in held: a.send(bytes(200_000))'`

	must(t, syscall.Kill(r.sentry(t), syscall.SIGKILL))
	r.wantLoss(t, "killed by SIGKILL")

	r.Exec(t, r.id, "true")
	must(t, unix.Prlimit(r.sentry(t), unix.RLIMIT_DATA, &unix.Rlimit{Cur: 1, Max: 1}, nil))
	r.Try("exec", r.id, "--", grow)
	r.wantLoss(t, "crashed: fatal error: ")

	r.Exec(t, r.id, "true")
	limit, usage := "memory.limit_in_bytes", "memory.usage_in_bytes"
	if r.Cgroup.V2() {
		limit, usage = "memory.max", "memory.current"
	}
	// cgroup v1 refuses a limit below what it cannot reclaim.
	text, err := os.ReadFile(control("memory", usage))
	must(t, err)
	used, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(t, err)
	writeFile(t, control("memory", limit), strconv.Itoa(used+32<<20))
	writeFile(t, filepath.Join("/proc", strconv.Itoa(r.sentry(t)), "oom_score_adj"), "1000")
	r.Try("exec", r.id, "--", grow)
	r.wantLoss(t, "the host's out-of-memory killer")

	r.Exec(t, r.id, "true")
	writeFile(t, control("pids", "pids.max"), "1")
	r.Try("exec", r.id, "--", "for i in $(seq 20); do sleep 1 & done; wait")
	r.wantLoss(t, "limit on processes and threads")
}
