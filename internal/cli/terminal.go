package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

const (
	inputChunk = 256 << 10
	ctrlD      = 4
)

// terminalFD returns the descriptor of stream if it is a terminal.
func terminalFD(stream any) (int, bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	fd := int(file.Fd())
	return fd, term.IsTerminal(fd)
}

// terminalSize returns the size of the user's terminal, or the usual one if there is none.
func (a *app) terminalSize() *apiv1.TerminalSize {
	for _, stream := range []any{a.out, a.in} {
		if fd, ok := terminalFD(stream); ok {
			if cols, rows, err := term.GetSize(fd); err == nil && cols > 0 && rows > 0 {
				return &apiv1.TerminalSize{Cols: uint16(cols), Rows: uint16(rows)}
			}
		}
	}
	return &apiv1.TerminalSize{Cols: 80, Rows: 24}
}

// attachInput begins to pass on input and changes of the window's size.
func (s *session) attachInput(ctx context.Context, stop context.CancelCauseFunc) {
	if s.terminal && !s.watching {
		resized := make(chan os.Signal, 1)
		signal.Notify(resized, syscall.SIGWINCH)
		go s.forwardSize(ctx, resized)
	}
	if !s.interactive {
		return
	}
	if fd, ok := terminalFD(s.in); ok && s.terminal {
		if before, err := term.MakeRaw(fd); err == nil {
			s.restoreTerminal = func() { _ = term.Restore(fd, before) }
		}
	}
	go func() {
		if err := s.forwardInput(ctx); err != nil {
			stop(fmt.Errorf("pass on input: %w", err))
		}
	}()
}

func (s *session) forwardSize(ctx context.Context, resized chan os.Signal) {
	defer signal.Stop(resized)
	for {
		select {
		case <-ctx.Done():
			return
		case <-resized:
			_ = apiv1.Check(s.api.ResizeTerminal(ctx, s.sandbox, s.id, *s.terminalSize())) // The next resize may succeed.
		}
	}
}

func (s *session) forwardInput(ctx context.Context) error {
	_, typed := terminalFD(s.in)
	buffer := make([]byte, inputChunk)
	for {
		n, err := s.in.Read(buffer)
		ended := errors.Is(err, io.EOF)
		if err != nil && !ended {
			return err
		}
		data := bytes.Clone(buffer[:n]) // The transport may read it after the call has returned.
		if ended && s.terminal {
			// The first Ctrl-D ends an unfinished line, and the second ends the input.
			data = append(data, ctrlD, ctrlD)
		}
		params := &apiv1.SendInputParams{Close: ended && !s.terminal}
		err = apiv1.Check(s.api.SendInputWithBody(ctx, s.sandbox, s.id, params, "application/octet-stream", bytes.NewReader(data)))
		switch kind := sandbox.KindOf(err); {
		case kind == sandbox.NotFound || kind == sandbox.Conflict:
			return nil // The command takes no more input.
		// Lost input is an error unless it was typed, since a person sees that a key had no echo.
		case err != nil && (!typed || !s.terminal):
			return err
		case ended:
			return nil
		}
	}
}
