package agent

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"torpor/internal/guest/wire/agentpb"
)

func TestATetherLapsesOnlyWhenNoCallHoldsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table tetherTable
		ends := make(chan bool, 1)
		table.add("c", nil, func(clientLeft bool) { ends <- clientLeft })
		for range 3 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			table.hold(ctx, "c")
			cancel()
			time.Sleep((tetherTicks - 1) * time.Second)
		}
		if len(ends) > 0 {
			t.Fatal("it lapsed although each call came in time")
		}
		time.Sleep(2 * time.Second)
		if len(ends) == 0 || <-ends {
			t.Fatal("it should have lapsed, with no hang-up")
		}
	})
}

func TestALogWaitsForItsOwnerButNotForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newOutputLog()
		log.owner, log.readers = "owner", map[string]int64{"owner": 0, "onlooker": 0}
		const total = 3 * logBytes
		go func() {
			for range total / chunkBytes {
				log.write(agentpb.Stream_STREAM_STDOUT, make([]byte, chunkBytes))
			}
		}()
		for offset := int64(0); offset < total; {
			time.Sleep(time.Hour)
			response, err := log.read(t.Context(), "owner", offset)
			if err != nil || response.GetMissed() > 0 {
				t.Fatalf("at %d the owner missed %d bytes: %v", offset, response.GetMissed(), err)
			}
			for _, chunk := range response.GetChunks() {
				offset += int64(len(chunk.GetData()))
			}
		}
	})
}
