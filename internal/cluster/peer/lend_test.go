package peer

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestALateAnswerIsNotTakenForTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		here, there := net.Pipe()
		defer here.Close()
		go func() {
			for i, answer := range []byte{sayIdle, sayBusy, sayIdle} {
				_, _ = there.Read(make([]byte, 1))
				if i == 0 {
					time.Sleep(2 * time.Second)
				}
				_, _ = there.Write([]byte{answer})
			}
		}()
		b := listenTo(here, func() {})
		hurried, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if got := [3]bool{b.busy(hurried), b.busy(t.Context()), b.busy(t.Context())}; got != [3]bool{true, true, false} {
			t.Errorf("the answers were %v, want busy for the silence, and then busy and idle as they were said", got)
		}
	})
}
