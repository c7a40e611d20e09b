package harness

import (
	"strconv"
	"testing"
)

// StartCounter starts a process that holds a number in its memory alone.
func (s *Server) StartCounter(t testing.TB, id string) {
	t.Helper()
	s.Exec(t, id, `mkfifo /dev/shm/ask /dev/shm/answer
		(n=0; while read -r < /dev/shm/ask; do echo $((++n)) > /dev/shm/answer; done) > /dev/null 2>&1 &`)
}

// CountLine is a shell line that bumps the counter and prints it, or prints 0 if it is gone.
const CountLine = `if [ -p /dev/shm/ask ]; then echo > /dev/shm/ask; cat /dev/shm/answer; else echo 0; fi`

// WantCount bumps the counter and checks its new value. Zero means that the sandbox has booted afresh.
func (s *Server) WantCount(t testing.TB, id string, want int) {
	t.Helper()
	s.WantOutput(t, id, CountLine, strconv.Itoa(want))
}

// WantOutput runs a shell line in a sandbox and checks what it prints.
func (s *Server) WantOutput(t testing.TB, id, line, want string) {
	t.Helper()
	if got := s.Exec(t, id, line); got != want {
		t.Fatalf("%s\nprinted %q, want %q\nevents:\n%s", line, got, want, s.Try("events", id))
	}
}

// WantState checks a sandbox's state now.
func (s *Server) WantState(t testing.TB, id, state string) Object {
	t.Helper()
	sandbox := s.Inspect(t, id)
	if got := sandbox.String("state"); got != state {
		t.Fatalf("sandbox is %s, want %s\nevents:\n%s", got, state, s.Try("events", id))
	}
	return sandbox
}

// EventsOfType lists a sandbox's events of one type, oldest first.
func (s *Server) EventsOfType(t testing.TB, id, eventType string) []Object {
	t.Helper()
	var matching []Object
	for _, event := range s.Events(t, id) {
		if event.String("type") == eventType {
			matching = append(matching, event)
		}
	}
	return matching
}
