// Package postgres runs a real, throwaway PostgreSQL for tests, inside test/isolate or outside it.
// However the test binary ends, neither the server nor its files remain.
package postgres

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

const (
	superuser   = "torpor"
	defaultPort = "5432"
	patience    = 2 * time.Minute
)

// Server is one PostgreSQL. It trusts whoever can reach it, and does not sync its writes.
type Server struct {
	install    installation
	dir        string
	host, port string
	databases  atomic.Int32

	process  *os.Process
	exited   chan struct{}
	janitor  *exec.Cmd
	lifeline io.Closer
}

var shared = sync.OnceValues(func() (*Server, error) { return Launch("") })

// NewDatabase returns the URL of an empty database on a server that a package's tests have in common.
func NewDatabase(t testing.TB) string {
	t.Helper()
	s, err := shared()
	if err != nil {
		t.Fatal(err)
	}
	return s.NewDatabase(t)
}

// Start starts a server for this test alone, on a unix socket.
func Start(t testing.TB) *Server {
	t.Helper()
	return StartOn(t, "")
}

// StartOn is Start for a server that also listens on a TCP address, which its URLs then name.
func StartOn(t testing.TB, address string) *Server {
	t.Helper()
	s, err := Launch(address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// Launch is StartOn outside any test. The server lasts until Close, or until this process ends.
func Launch(address string) (_ *Server, err error) {
	s := &Server{port: defaultPort}
	if address != "" {
		if s.host, s.port, err = net.SplitHostPort(address); err != nil {
			return nil, err
		}
	}
	if s.install, err = findInstallation(); err != nil {
		return nil, err
	}
	if err := s.makeDir(); err != nil {
		return nil, err
	}
	if err = s.initialise(); err == nil {
		err = s.start()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// makeDir leaves a process that removes the directory once its input closes, as it does when this process dies.
func (s *Server) makeDir() (err error) {
	if s.dir, err = os.MkdirTemp("", "postgres-"); err != nil {
		return err
	}
	if err := os.Chown(s.dir, s.install.uid, s.install.gid); err != nil {
		return errors.Join(err, os.Remove(s.dir))
	}
	// A server that is still dying may add files, so one try may not do.
	s.janitor = exec.Command("sh", "-c", `read _; for _ in 1 2 3 4 5; do rm -rf "$0" && break; sleep 1; done`, s.dir)
	s.janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if s.lifeline, err = s.janitor.StdinPipe(); err == nil {
		err = s.janitor.Start()
	}
	if err != nil {
		return errors.Join(err, os.Remove(s.dir))
	}
	return nil
}

func (s *Server) initialise() error {
	output, err := s.install.unprivileged("initdb", "--pgdata", s.data(), "--username", superuser, "--auth", "trust",
		"--encoding", "UTF8", "--no-locale", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, output)
	}
	return os.WriteFile(filepath.Join(s.data(), "pg_hba.conf"), []byte("local all all trust\nlocal replication all trust\nhost all all all trust\n"), 0o600)
}

func (s *Server) data() string { return filepath.Join(s.dir, "data") }

// Start starts a stopped server again, with its databases and at its address.
func (s *Server) Start(t testing.TB) {
	t.Helper()
	if err := s.start(); err != nil {
		t.Fatal(err)
	}
}

func (s *Server) start() error {
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.install.unprivileged("postgres", "-D", s.data(), "-k", s.dir, "-h", s.host, "-p", s.port,
		"--fsync=off", "--full_page_writes=off", "--shared_buffers=32MB", "--max_connections=300",
		"--dynamic_shared_memory_type=mmap", "--jit=off")
	cmd.Stdout, cmd.Stderr = log, log
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// The signal for a parent's death comes when the thread that forked ends, so keep that one.
		runtime.LockOSThread()
		defer close(exited)
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	if err := <-started; err != nil {
		return err
	}
	s.process, s.exited = cmd.Process, exited

	expired := time.After(patience)
	for {
		_, err := s.psql(s.localURL(), "SELECT 1")
		if err == nil {
			return nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-exited:
		case <-expired:
		}
		return fmt.Errorf("PostgreSQL did not start: %w\n%s", err, s.Log())
	}
}

// Stop ends every connection and stops the server. All that was committed is kept.
func (s *Server) Stop(t testing.TB) {
	t.Helper()
	if s.process == nil {
		t.Fatal("PostgreSQL is not running")
	}
	s.stop(syscall.SIGINT)
}

// Crash ends the server at once, with no word to its standby.
func (s *Server) Crash() { s.stop(syscall.SIGQUIT) }

func (s *Server) stop(signal syscall.Signal) {
	if s.process != nil {
		_ = s.process.Signal(signal)
		<-s.exited
		s.process = nil
	}
}

// Close stops the server at once, and removes its files.
func (s *Server) Close() {
	s.Crash()
	_ = s.lifeline.Close()
	_ = s.janitor.Wait()
}

// Log returns all that the server has printed.
func (s *Server) Log() string {
	text, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return string(text)
}

// NewDatabase returns the URL of a new, empty database.
func (s *Server) NewDatabase(t testing.TB) string {
	t.Helper()
	name := fmt.Sprint("test", s.databases.Add(1))
	s.Query(t, s.localURL(), "CREATE DATABASE "+name)
	if s.host == "" {
		return s.socketURL(name)
	}
	return fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", superuser, net.JoinHostPort(s.host, s.port), name)
}

func (s *Server) localURL() string { return s.socketURL("postgres") }

func (s *Server) socketURL(database string) string {
	return fmt.Sprintf("postgres:///%s?%s", database, url.Values{"host": {s.dir}, "port": {s.port}, "user": {superuser}}.Encode())
}

// Query runs SQL in the database at a URL. It returns a line for each row, with | between columns.
func (s *Server) Query(t testing.TB, database, sql string) string {
	t.Helper()
	rows, err := s.psql(database, sql)
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

func (s *Server) psql(database, sql string) (string, error) {
	output, err := s.install.command("psql", "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--command", sql, database).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", sql, err, output)
	}
	return strings.TrimSpace(string(output)), nil
}
