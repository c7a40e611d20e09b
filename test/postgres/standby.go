package postgres

import (
	"fmt"
	"testing"
)

// Standby starts a hot standby of s, on a unix socket. Commits at s do not wait for it.
func (s *Server) Standby(t testing.TB) *Server {
	t.Helper()
	standby := &Server{install: s.install, port: defaultPort}
	if err := standby.makeDir(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(standby.Close)
	output, err := s.install.unprivileged("pg_basebackup", "--dbname", s.localURL(), "--pgdata", standby.data(),
		"--write-recovery-conf", "--checkpoint", "fast", "--no-sync").CombinedOutput()
	if err != nil {
		t.Fatalf("pg_basebackup: %v\n%s", err, output)
	}
	standby.Start(t)
	return standby
}

// AwaitStandbys returns once each commit at s waits until so many standbys have it.
func (s *Server) AwaitStandbys(t testing.TB, count int) {
	t.Helper()
	s.Query(t, s.localURL(), fmt.Sprintf(`ALTER SYSTEM SET synchronous_standby_names = '%d (*)'`, count))
	s.Query(t, s.localURL(), `SELECT pg_reload_conf()`)
	s.Query(t, s.localURL(), fmt.Sprintf(`SET statement_timeout = %d; DO $$ BEGIN
		WHILE (SELECT COUNT(*) FROM pg_stat_replication WHERE sync_state = 'sync') < %d LOOP
			PERFORM pg_sleep(0.02), pg_stat_clear_snapshot();
		END LOOP; END $$`, patience.Milliseconds(), count))
}

// Promote makes a standby take writes.
func (s *Server) Promote(t testing.TB) {
	t.Helper()
	if s.Query(t, s.localURL(), fmt.Sprintf(`SELECT pg_promote(true, %d)`, int(patience.Seconds()))) != "t" {
		t.Fatalf("the standby was not promoted:\n%s", s.Log())
	}
}
