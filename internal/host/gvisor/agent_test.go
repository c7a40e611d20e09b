package gvisor

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
)

func TestAnOldEngineIsAskedOnceAndThenReachedByTCP(t *testing.T) {
	container := &Container{ID: "old", Dir: t.TempDir()}
	t.Chdir(container.Dir) // The whole path may be too long for a socket's address.
	control, err := net.Listen("unix", "runsc-old.sock")
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		conn, err := control.Accept()
		_ = control.Close()
		if err == nil {
			defer conn.Close()
			_, _ = io.WriteString(conn, `{"success":false,"err":"unknown method","result":null}`)
			_, _ = io.Copy(io.Discard, conn)
		}
	}()

	overTCP := errors.New("dialled by TCP")
	dialer := NewAgentDialer(container, func(context.Context) (net.Conn, error) { return nil, overTCP })
	for range 2 {
		if _, err := dialer.Dial(t.Context()); !errors.Is(err, overTCP) {
			t.Errorf("Dial returned %v, want the result of dialling by TCP", err)
		}
	}
}
