package postgres

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"
)

func TestDatabasesAreApartAndOutliveARestart(t *testing.T) {
	s := Start(t)
	first, second := s.NewDatabase(t), s.NewDatabase(t)
	s.Query(t, first, "CREATE TABLE kept AS SELECT 7")
	s.Stop(t)
	if _, err := s.psql(first, "SELECT 1"); err == nil {
		t.Error("a stopped server answered")
	}
	s.Start(t)
	if got := s.Query(t, first, "TABLE kept"); got != "7" {
		t.Errorf("after a restart, the table holds %q", got)
	}
	if _, err := s.psql(second, "TABLE kept"); err == nil {
		t.Error("the table is in both databases")
	}
}

func TestNothingOutlivesAKilledTest(t *testing.T) {
	const victim = "TORPOR_POSTGRES_VICTIM"
	if os.Getenv(victim) != "" {
		s := Start(t)
		fmt.Println(s.process.Pid, s.dir)
		time.Sleep(patience)
		return
	}
	cmd := exec.Command(os.Args[0], "-test.run", t.Name())
	cmd.Env = append(os.Environ(), victim+"=1")
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	var pid, dir string
	_, err = fmt.Fscanln(bufio.NewReader(output), &pid, &dir)
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	if err != nil {
		t.Fatal(err)
	}
	// A zombie has no exe, so this does not depend on who reaps orphans.
	for _, path := range []string{"/proc/" + pid + "/exe", dir} {
		for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
			if _, err := os.Stat(path); err != nil {
				break
			}
			if time.Now().After(deadline) {
				t.Fatalf("%s remains", path)
			}
		}
	}
}
