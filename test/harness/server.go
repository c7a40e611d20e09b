package harness

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"torpor/internal/host/datadir"
	"torpor/test/isolate"
)

const (
	// firstPort is below the ephemeral range, so a restarted server finds its port free.
	firstPort    = 17700
	logTailLines = 80
)

// Options say how a server is started. They may be changed between Stop and Start.
type Options struct {
	// Flags are added to `torpor serve`.
	Flags []string
	// Env holds NAME=value pairs for the server alone.
	Env []string
	// Faults picks the binary that has the fault points.
	Faults bool
	// Binary replaces the path of torpor altogether, for the server and for commands.
	Binary string
	// Data replaces the fresh data directory. It must lie within the temporary directory.
	Data string
	// Namespace is the path of a network namespace to run in, and Listen its address there.
	Namespace, Listen string
}

// Server is one `torpor serve` with its data directory.
type Server struct {
	Options
	URL    string
	Key    string
	Domain string
	// Cgroup holds the server and all that it starts.
	Cgroup isolate.Cgroup

	home    string
	process *process
	remote  bool
}

type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

var servers atomic.Int32

var shared = sync.OnceValues(func() (*Server, error) {
	s, err := Launch(Options{})
	if err == nil {
		onExit(s.Close)
	}
	return s, err
})

// Shared returns the one server that a package's tests have in common. They must not stop it.
func Shared(t testing.TB) *Server {
	t.Helper()
	s, err := shared()
	if err != nil {
		t.Fatal(err)
	}
	s.showLogOnFailure(t)
	return s
}

// Start starts a server for this test alone.
func Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	return StartWith(t, Options{Flags: flags})
}

// StartWith is Start with more choices.
func StartWith(t testing.TB, options Options) *Server {
	t.Helper()
	s := New(t, options)
	s.Start(t)
	return s
}

// New prepares a server for this test alone, and does not start it.
func New(t testing.TB, options Options) *Server {
	t.Helper()
	s, err := prepare(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	s.showLogOnFailure(t)
	return s
}

// Launch starts a server outside any test. The caller must Close it.
func Launch(options Options) (*Server, error) {
	s, err := prepare(options)
	if err != nil {
		return nil, err
	}
	return s, s.TryStart()
}

func requireIsolation() error {
	if isolate.Top().Dir("memory") == "" {
		return errors.New("a server may only run in isolation: call harness.Main from TestMain")
	}
	return nil
}

func prepare(options Options) (*Server, error) {
	if err := requireIsolation(); err != nil {
		return nil, err
	}
	number := int(servers.Add(1))
	name := fmt.Sprint("server", number)
	s := &Server{
		Options: options,
		URL:     "http://" + cmp.Or(options.Listen, fmt.Sprint("127.0.0.1:", firstPort+number)),
		home:    filepath.Join(os.TempDir(), name),
	}
	s.Data = cmp.Or(s.Data, filepath.Join(s.home, "data"))
	var err error
	if s.Cgroup, err = isolate.Top().Child(name); err != nil {
		return nil, err
	}
	return s, os.Mkdir(s.home, 0o755)
}

// Start starts the server, at the same address and on the same data as before.
func (s *Server) Start(t testing.TB) {
	t.Helper()
	if err := s.TryStart(); err != nil {
		t.Fatal(err)
	}
}

// TryStart is Start for a server that may refuse. The error holds the end of its log.
func (s *Server) TryStart() error {
	binary := Binary()
	if wantsRaceServer() {
		binary += "-race" // It has the fault points too.
	} else if s.Faults {
		binary += "-faults"
	}
	binary = cmp.Or(s.Binary, binary)
	if _, err := os.Stat(binary); err != nil {
		return fmt.Errorf("%w: run `make build build-faults build-race test-deps` first", err)
	}
	log, err := os.OpenFile(s.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()

	line := slices.Concat([]string{
		binary, "serve", "--data", s.Data, "--listen", strings.TrimPrefix(s.URL, "http://"), "--template-cache", Cache("templates"),
	}, s.Flags)
	if s.Namespace != "" {
		line = append([]string{"nsenter", "--net=" + s.Namespace}, line...)
	}
	cmd := s.Cgroup.Command(line[0], line[1:]...)
	// A program with the race detector would otherwise sleep for a second before it exits.
	cmd.Env = slices.Concat(cleanEnv(), []string{"GORACE=atexit_sleep_ms=0"}, s.Options.Env)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	started := &process{cmd: cmd, exited: make(chan struct{})}
	s.process = started
	go func() {
		_ = cmd.Wait()
		close(started.exited)
	}()

	err = poll(func() error {
		if !s.Running() {
			return nil
		}
		return s.checkHealth()
	})
	if !s.Running() {
		err = errors.New(cmd.ProcessState.String())
	}
	if err != nil {
		return fmt.Errorf("the server did not start: %w\n%s", err, tail(s.Log()))
	}
	return nil
}

func (s *Server) checkHealth() error {
	response, err := httpClient.Get(s.URL + "/health")
	if err != nil {
		return err
	}
	response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return errors.New("GET /health: " + response.Status)
	}
	client, err := datadir.ReadClient(s.Data)
	s.Key, s.Domain = client.APIKey, client.Domain
	return err
}

// Running reports whether the server's process is alive.
func (s *Server) Running() bool {
	if s.process == nil {
		return false
	}
	select {
	case <-s.process.exited:
		return false
	default:
		return true
	}
}

// PID is the server's process id.
func (s *Server) PID() int { return s.process.cmd.Process.Pid }

// Stop sends SIGTERM, and wants a clean exit that leaves nothing behind.
func (s *Server) Stop(t testing.TB) {
	t.Helper()
	if err := s.stop(); err != nil {
		t.Fatal(err)
	}
}

// Terminate sends SIGTERM and returns at once. WaitStopped is the rest of Stop.
func (s *Server) Terminate() { _ = s.process.cmd.Process.Signal(syscall.SIGTERM) }

// WaitStopped wants a clean exit that leaves nothing behind.
func (s *Server) WaitStopped(t testing.TB) {
	t.Helper()
	if err := s.awaitCleanExit(); err != nil {
		t.Fatal(err)
	}
}

func (s *Server) stop() error {
	s.Terminate()
	return s.awaitCleanExit()
}

func (s *Server) awaitCleanExit() error {
	if err := s.awaitExit(); err != nil {
		return err
	}
	if state := s.process.cmd.ProcessState; !state.Success() {
		return fmt.Errorf("the server ended with %v\n%s", state, tail(s.Log()))
	}
	return poll(func() error { return s.Held().asError("the stopped server leaked") })
}

// Kill is kill -9 of the server alone: its sandboxes run on.
func (s *Server) Kill(t testing.TB) {
	t.Helper()
	_ = s.process.cmd.Process.Kill()
	s.WaitExit(t)
}

// WaitExit waits until the server has died, as it does at a fault point.
func (s *Server) WaitExit(t testing.TB) {
	t.Helper()
	if err := s.awaitExit(); err != nil {
		t.Fatal(err)
	}
}

func (s *Server) awaitExit() error {
	err := poll(func() error {
		if s.Running() {
			return errors.New("the server has not exited")
		}
		return nil
	})
	if err != nil {
		_ = s.process.cmd.Process.Signal(syscall.SIGQUIT) // logs its stacks
		<-s.process.exited
		return fmt.Errorf("%w\n%s", err, s.Log())
	}
	return nil
}

// Restart stops the server, if it runs, and starts it again.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	if s.Running() {
		s.Stop(t)
	}
	s.Start(t)
}

// StartOnceStopped is the rest of Restart after Terminate, for a goroutine that is not the test's.
func (s *Server) StartOnceStopped() error {
	if err := s.awaitCleanExit(); err != nil {
		return err
	}
	return s.TryStart()
}

// PowerOff kills the server and all its sandboxes, and frees their mounts. Unlike a real loss of
// power, it keeps writes that were not yet synced.
func (s *Server) PowerOff(t testing.TB) {
	t.Helper()
	if err := s.powerOff(); err != nil {
		t.Fatal(err)
	}
}

func (s *Server) powerOff() error {
	if s.process != nil {
		_ = s.process.cmd.Process.Kill() // first, so that it cannot react to the rest
	}
	if err := s.Cgroup.Kill(s.Data); err != nil {
		return err
	}
	return errors.Join(s.awaitExit(), isolate.ReleaseBeneath(s.Data))
}

// Close stops the server, reports any leak or data race, and removes all that is left.
func (s *Server) Close() error {
	var failure error
	if s.Running() {
		failure = s.stop()
	} else if log := s.Log(); strings.Contains(log, "\ngoroutine ") {
		failure = fmt.Errorf("the server crashed\n%s", log)
	}
	failure = errors.Join(failure, racesIn(s.Log()))
	if err := errors.Join(s.powerOff(), s.Cgroup.Remove()); err != nil {
		return errors.Join(failure, err)
	}
	return errors.Join(failure, os.RemoveAll(s.home))
}

// LogPath is the file that takes the server's output, over all its starts.
func (s *Server) LogPath() string { return filepath.Join(s.home, "server.log") }

// Log returns all that the server has printed.
func (s *Server) Log() string {
	text, _ := os.ReadFile(s.LogPath())
	return string(text)
}

func (s *Server) showLogOnFailure(t testing.TB) {
	start := len(s.Log())
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("log of the server at %s:\n%s", s.URL, tail(s.Log()[start:]))
		}
	})
}

func tail(log string) string {
	if _, crash, found := strings.Cut(log, "\npanic: "); found {
		return "panic: " + crash
	}
	lines := strings.Split(strings.TrimSpace(log), "\n")
	return strings.Join(lines[max(0, len(lines)-logTailLines):], "\n")
}
