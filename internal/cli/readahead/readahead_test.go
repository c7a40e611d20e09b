package readahead

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

type counted struct {
	io.Reader
	taken atomic.Int64
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.taken.Add(int64(n))
	return n, err
}

func (*counted) Close() error { return nil }

func TestStalledConsumerGetsEveryByteAndThenTheError(t *testing.T) {
	const rate, capacity, slack = 1 << 20, 3<<20 + 12345, 4 * pieceBytes
	want, broken := make([]byte, 10<<20), errors.New("broken")
	_, _ = rand.Read(want)
	for name, test := range map[string]struct {
		tempDir                 string
		afterSecond, afterStall int64
	}{
		"with room":              {t.TempDir(), rate, capacity},
		"with no place for file": {"/nonexistent", 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("TMPDIR", test.tempDir)
			synctest.Test(t, func(t *testing.T) {
				source := &counted{Reader: io.MultiReader(bytes.NewReader(want), iotest.ErrReader(broken))}
				r := New(source, Limits{Rate: rate, Backlog: capacity})
				defer r.Close()
				wantTaken := func(after time.Duration, least int64) {
					time.Sleep(after)
					if got := source.taken.Load(); got < least || got > least+slack {
						t.Errorf("after %v, took %d bytes, want about %d", after, got, least)
					}
				}
				wantTaken(time.Second, test.afterSecond)
				wantTaken(time.Hour, test.afterStall)

				var got bytes.Buffer
				_, err := io.CopyN(&got, r, rate)
				wantTaken(time.Hour, test.afterStall+rate)
				for err == nil {
					_, err = io.CopyN(&got, r, 50_000)
					time.Sleep(time.Second)
				}
				if !errors.Is(err, broken) || !bytes.Equal(got.Bytes(), want) {
					t.Errorf("got %d bytes and %v, want the same %d bytes and %v", got.Len(), err, len(want), broken)
				}
			})
		})
	}
}

func TestFastConsumerIsNotHeldToTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		r := New(io.NopCloser(io.LimitReader(rand.Reader, 1<<20)), Limits{Rate: 1, Backlog: 1 << 20})
		defer r.Close()
		if n, err := io.Copy(io.Discard, r); n != 1<<20 || err != nil || time.Since(start) > 0 {
			t.Errorf("copied %d bytes in %v: %v", n, time.Since(start), err)
		}
	})
}
