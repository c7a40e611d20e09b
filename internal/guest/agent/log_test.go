package agent

import (
	"bytes"
	"testing"
	"testing/synctest"
	"time"

	"torpor/internal/guest/wire/agentpb"
)

const printedBytes = 3 * logBytes

// printing returns a log that a command is filling, and a channel that gets how long that took.
func printing(readers ...string) (*outputLog, <-chan time.Duration) {
	l, took := newOutputLog(), make(chan time.Duration, 1)
	for _, reader := range readers {
		_, _ = l.attach(reader, 0)
	}
	go func() {
		start := time.Now()
		for i := range printedBytes / chunkBytes {
			l.write(agentpb.Stream_STREAM_STDOUT, bytes.Repeat([]byte{byte(i)}, chunkBytes))
		}
		l.finish(&agentpb.Exit{})
		took <- time.Since(start)
	}()
	return l, took
}

// readAll reads to the exit, checks that each byte is at its offset, and returns how many it missed.
func readAll(t *testing.T, l *outputLog, reader string, pause time.Duration) (missed int64) {
	t.Helper()
	for offset := int64(0); ; time.Sleep(pause) {
		response, err := l.read(t.Context(), reader, offset)
		if err != nil {
			t.Fatal(err)
		}
		missed, offset = missed+response.GetMissed(), offset+response.GetMissed()
		for _, c := range response.GetChunks() {
			if want := bytes.Repeat([]byte{byte(offset / chunkBytes)}, chunkBytes); !bytes.Equal(c.GetData(), want) {
				t.Fatalf("the chunk at %d is not the one that was printed there", offset)
			}
			offset += chunkBytes
		}
		if response.GetExit() != nil {
			if offset != printedBytes {
				t.Errorf("the exit came at %d, want %d", offset, printedBytes)
			}
			return missed
		}
	}
}

func TestSlowReaderMissesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := printing("slow")
		if missed := readAll(t, l, "slow", 9*time.Second); missed != 0 {
			t.Errorf("missed %d bytes", missed)
		}
	})
}

func TestStalledReaderDelaysACommandOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, took := printing("stalled")
		if got := <-took; got != 10*time.Second {
			t.Errorf("the command took %s, want 10s", got)
		}
		if missed := readAll(t, l, "stalled", 0); missed != printedBytes-logBytes {
			t.Errorf("missed %d bytes, want all but the last %d", missed, logBytes)
		}
	})
}

func TestStalledReaderHoldsUpAnotherForUnderASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, took := printing("stalled", "quick")
		if missed, got := readAll(t, l, "quick", 0), <-took; missed != 0 || got >= time.Second {
			t.Errorf("missed %d bytes, and took %s", missed, got)
		}
	})
}

func TestAbsentReaderDelaysNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, took := printing()
		if got := <-took; got != 0 {
			t.Errorf("the command took %s", got)
		}
	})
}

func TestLogOfTinyWritesIsBounded(t *testing.T) {
	l := newOutputLog()
	for range logChunks {
		l.write(agentpb.Stream_STREAM_STDOUT, []byte("a"))
		l.write(agentpb.Stream_STREAM_STDERR, []byte("b"))
	}
	if len(l.chunks) != logChunks {
		t.Errorf("the log has %d chunks, want %d", len(l.chunks), logChunks)
	}
}
