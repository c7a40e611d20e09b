package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"strings"
	"syscall"
	"testing"
)

func TestExplainKeepsHostDetailToTheLog(t *testing.T) {
	const secret = "/srv/private"
	denied := &fs.PathError{Op: "open", Path: secret, Err: syscall.EACCES}
	full := Errorf(NoSpace, "the disk is full")
	for _, test := range []struct {
		err     error
		kind    Kind
		message string
		logged  bool
	}{
		{full, NoSpace, "the disk is full", false},
		{fmt.Errorf("write %s: %w", secret, full), NoSpace, "the disk is full", false},
		{Errorf(Invalid, "cannot save: %v", errors.Join(full, denied)), Invalid, "cannot save: the disk is full", false},
		{Errorf(Invalid, "line 3: %v", errors.New("no such word")), Invalid, "line 3: no such word", false},
		{Errorf(Invalid, "no archive: %v", denied), Invalid, "no archive: the server met an error (permission denied)", true},
		{errors.New(secret), Internal, "the server met an error", true},
		{denied, Internal, "the server met an error (permission denied)", true},
		{&net.DNSError{Server: secret}, Internal, "a host name could not be resolved", true},
		{
			Errorf(Conflict, "wake: %w", Errorf(Unavailable, "fetch: %.99v; try again", denied)),
			Conflict, "wake: fetch: the server met an error (permission denied); try again", true,
		},
	} {
		var log strings.Builder
		logger := slog.New(slog.NewTextHandler(&log, nil))
		told := Explain(logger, "failed", test.err)
		message, reference, _ := strings.Cut(told.Error(), "; the server's log has the cause under ")
		if told.Kind != test.kind || message != test.message || (reference != "") != test.logged {
			t.Errorf("%v is told as %s: %v", test.err, told.Kind, told)
		}
		if !strings.Contains(log.String(), reference) || strings.Contains(log.String(), secret) != test.logged {
			t.Errorf("%v is logged as %q", test.err, log.String())
		}
		if again := Explain(logger, "failed", told); again.Message != told.Message {
			t.Errorf("%v is told a second time as %v", told, again)
		}
	}
}

func TestErrorfKeepsTheWholeTextAndTheChain(t *testing.T) {
	err := Errorf(Unavailable, "fetch: %w", &fs.PathError{Op: "open", Path: "/srv", Err: syscall.ENOENT})
	if err.Error() != "fetch: open /srv: no such file or directory" || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
