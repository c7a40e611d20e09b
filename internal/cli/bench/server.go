package bench

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"torpor/internal/host/datadir"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

// server is a `torpor serve` that the benchmark started.
type server struct {
	// otherBuild is the program to run, if it is not this one.
	otherBuild    string
	data          datadir.Dir
	templateCache string
	flags         []string
	url           string
	http          *http.Client
	api           *apiv1.Client
	// records tells the benchmark where things are on the host. Nothing that is timed uses it.
	records *sql.DB

	cmd    *exec.Cmd
	exited chan error
}

func newServer(data, templateCache string) *server {
	return &server{
		data: datadir.Dir(data), templateCache: templateCache,
		http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256, WriteBufferSize: 256 << 10, ReadBufferSize: 256 << 10}},
	}
}

func (s *server) start(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	address := free.Addr().String()
	log, err := os.Create(string(s.data) + ".log")
	if err := errors.Join(err, free.Close()); err != nil {
		return err
	}
	defer log.Close()
	args := append([]string{"serve", "--data", string(s.data), "--listen", address, "--template-cache", s.templateCache}, s.flags...)
	cmd := exec.Command(cmp.Or(s.otherBuild, self), args...)
	// The server gets its own session, so that it survives a Ctrl-C and can delete its sandboxes.
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd, s.url, s.exited = cmd, "http://"+address, make(chan error, 1)
	go func() { s.exited <- cmd.Wait() }()
	for !s.healthy() {
		select {
		case err := <-s.exited:
			s.cmd = nil
			text, _ := os.ReadFile(log.Name())
			return fmt.Errorf("the server did not start (%w): %s", err, text[max(0, len(text)-500):])
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(5 * time.Millisecond):
		}
	}
	client, err := datadir.ReadClient(string(s.data))
	if err != nil {
		return err
	}
	s.api = &apiv1.Client{Server: s.url + apiv1.Prefix + "/", Client: withHeaders{s.http, map[string]string{"Authorization": "Bearer " + client.APIKey}}}
	// Package store would migrate another build's database.
	s.records, err = sql.Open("sqlite", (&url.URL{Scheme: "file", Path: s.data.Database(), RawQuery: "mode=ro&_pragma=busy_timeout(10000)"}).String())
	return err
}

func (s *server) record(ctx context.Context, id string) (sb sandbox.Sandbox, err error) {
	var text []byte
	if err := s.records.QueryRowContext(ctx, "SELECT record FROM sandboxes WHERE id = ?", id).Scan(&text); err != nil {
		return sb, fmt.Errorf("read the record of %s: %w", id, err)
	}
	err = json.Unmarshal(text, &sb)
	return sb, err
}

func (s *server) healthy() bool {
	response, err := s.http.Get(s.url + "/health")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode < http.StatusMultipleChoices
}

func (s *server) stop() (err error) {
	if s.records != nil {
		err, s.records = s.records.Close(), nil
	}
	if s.cmd != nil {
		err, s.cmd = errors.Join(err, s.cmd.Process.Signal(syscall.SIGTERM), <-s.exited), nil
	}
	return err
}

// residentBytes returns the server's resident memory, which includes the pages of its executable.
func (s *server) residentBytes() (int64, error) {
	fields, err := s.stat()
	return fields[24] * int64(os.Getpagesize()), err
}

func (s *server) cpu() (time.Duration, error) {
	const tick = 10 * time.Millisecond
	fields, err := s.stat()
	return time.Duration(fields[14]+fields[15]) * tick, err
}

// stat returns the fields of the server's stat file, numbered as in proc(5).
func (s *server) stat() (map[int]int64, error) {
	if s.cmd == nil {
		return nil, errors.New("the server is not running")
	}
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.cmd.Process.Pid))
	_, rest, _ := strings.Cut(string(text), ") ")
	fields := map[int]int64{}
	for i, field := range strings.Fields(rest) {
		fields[i+3], _ = strconv.ParseInt(field, 10, 64)
	}
	return fields, err
}

type withHeaders struct {
	client  *http.Client
	headers map[string]string
}

func (w withHeaders) Do(request *http.Request) (*http.Response, error) {
	for name, value := range w.headers {
		request.Header.Set(name, value)
	}
	return w.client.Do(request)
}
