// Package isolate runs a test binary apart from its host: in new network, mount and PID namespaces,
// in cgroups of its own, and with a private temporary directory. However the binary ends, nothing
// that it made remains.
//
// The binary runs three times over. The caller's process only waits. Its child is PID 1 of the new
// namespaces, which sets up, reaps and cleans up. The third is the tests.
package isolate

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"
)

const (
	stageVariable  = "TORPOR_ISOLATE_STAGE"
	cgroupVariable = "TORPOR_ISOLATE_CGROUP"

	stageInit   = "init"
	stageInside = "inside"

	// timeoutGrace lets the testing package's own timeout, which prints stacks, come first.
	timeoutGrace = 20 * time.Second
)

// Options adjust Enter.
type Options struct {
	// Limit ends the run when it has passed. Zero is no limit.
	Limit time.Duration
	// Interactive hands the terminal, and with it Ctrl-C, to the isolated program.
	Interactive bool
}

// Main is the whole body of a TestMain.
func Main(m *testing.M) {
	EnterTests()
	os.Exit(m.Run())
}

// EnterTests is Enter for a TestMain that has more to do. The limit follows -test.timeout.
func EnterTests() {
	flag.Parse()
	limit, _ := time.ParseDuration(flag.Lookup("test.timeout").Value.String())
	if limit > 0 {
		limit += timeoutGrace
	}
	Enter(Options{Limit: limit})
}

// Enter starts this program again in isolation, and returns only in that copy.
func Enter(options Options) {
	var (
		code int
		err  error
	)
	switch os.Getenv(stageVariable) {
	case stageInside:
		return
	case stageInit:
		code, err = runInit(options)
	default:
		code, err = startInit(options)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "isolate:", err)
		code = max(code, 1)
	}
	os.Exit(code)
}

func startInit(options Options) (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("these tests mount disks and make namespaces: run them as root")
	}
	if err := prepareCallerCgroup(); err != nil {
		return 0, fmt.Errorf("prepare cgroup: %w", err)
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	// Init cleans up once this pipe closes, which it does even if this process is killed.
	lifeline, holder, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer func() { _ = holder.Close() }()

	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), stageVariable+"="+stageInit)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.ExtraFiles = []*os.File{lifeline}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		Setsid:     !options.Interactive, // so that a SIGKILL to the caller's group spares init
	}
	signals := stopSignals(options)
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("create namespaces: %w", err)
	}
	go func() {
		<-signals
		_ = holder.Close()
	}()
	if err := cmd.Wait(); err != nil && cmd.ProcessState.ExitCode() < 0 {
		return 0, fmt.Errorf("run init: %w", err)
	}
	return cmd.ProcessState.ExitCode(), nil
}

// stopSignals delivers the signals that end a run. Those that must not are caught and dropped,
// since an ignored signal would stay ignored in every child.
func stopSignals(options Options) <-chan os.Signal {
	stop, dropped := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGHUP)
	signal.Notify(dropped, syscall.SIGPIPE)
	if options.Interactive {
		signal.Notify(dropped, syscall.SIGINT, syscall.SIGQUIT)
	} else {
		signal.Notify(stop, syscall.SIGINT, syscall.SIGQUIT)
	}
	return stop
}
