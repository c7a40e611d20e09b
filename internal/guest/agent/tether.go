package agent

import (
	"context"
	"sync"
	"time"

	"torpor/internal/guest/wire/agentpb"
)

// tetherTicks is how many seconds a tether lasts with no call to hold it, which is ample for the server to
// call again after a wake. They are counted in ticks, since a clock runs on while the sandbox sleeps.
const tetherTicks = 30

// tether ties a session or a connection to the server that serves its client. Without it, one whose
// server had stopped would wait for ever, and keep its locks and transactions open.
type tether struct {
	// holds gets 1 when a Tether call begins, and -1 when it is cut off.
	holds chan int
	// cut ends the tether, and says whether the client left.
	cut  chan bool
	gone chan struct{}
}

// tetherTable holds a *tether for each id.
type tetherTable struct{ byID sync.Map }

// add calls end once the tether is cut or has lapsed, unless ended is closed first. It does nothing for an id that it has.
func (t *tetherTable) add(id string, ended <-chan struct{}, end func(clientLeft bool)) {
	added := &tether{holds: make(chan int), cut: make(chan bool), gone: make(chan struct{})}
	if _, known := t.byID.LoadOrStore(id, added); known {
		return
	}
	go func() {
		defer close(added.gone)
		defer t.byID.Delete(id)
		for calls, ticks := 0, 0; ticks < tetherTicks; {
			var tick <-chan time.Time
			if calls == 0 {
				tick = time.After(time.Second)
			}
			select {
			case <-tick:
				ticks++
			case change := <-added.holds:
				calls, ticks = calls+change, 0
			case clientLeft := <-added.cut:
				end(clientLeft)
				return
			case <-ended:
				return
			}
		}
		end(false)
	}()
}

// hold returns when the tether or ctx ends.
func (t *tetherTable) hold(ctx context.Context, id string) {
	value, _ := t.byID.Load(id)
	held, ok := value.(*tether)
	if !ok {
		return
	}
	tell(held, held.holds, 1)
	select {
	case <-ctx.Done():
		tell(held, held.holds, -1)
	case <-held.gone:
	}
}

func (t *tetherTable) cut(id string, clientLeft bool) {
	value, _ := t.byID.Load(id)
	if held, ok := value.(*tether); ok {
		tell(held, held.cut, clientLeft)
	}
}

// dropAll lets every tether lapse now.
func (t *tetherTable) dropAll() {
	for id := range t.byID.Range {
		t.cut(id.(string), false)
	}
}

// tell sends a value to a tether's goroutine, unless that has ended.
func tell[T any](to *tether, channel chan<- T, value T) {
	select {
	case channel <- value:
	case <-to.gone:
	}
}

func (a *agent) Tether(ctx context.Context, request *agentpb.TetherRequest) (*agentpb.TetherResponse, error) {
	a.tethers.hold(ctx, request.GetId())
	return &agentpb.TetherResponse{}, ctx.Err()
}

func (a *agent) HangUp(_ context.Context, request *agentpb.TetherRequest) (*agentpb.TetherResponse, error) {
	a.tethers.cut(request.GetId(), true)
	return &agentpb.TetherResponse{}, nil
}
