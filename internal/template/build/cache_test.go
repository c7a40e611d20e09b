package build

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnotherTeamsLockIsNotAwaitedForever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &Builder{Cache: &Cache{}, Log: &Log{}}
		for _, want := range []time.Duration{0, sharedPatience} {
			began := time.Now()
			if _, err := b.lockShared(t.Context(), "layer"); err != nil || time.Since(began) != want {
				t.Errorf("got %v after %s, want a wait of %s", err, time.Since(began), want)
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := b.lockShared(ctx, "layer"); err == nil {
			t.Error("a build that has ended went on")
		}
	})
}
