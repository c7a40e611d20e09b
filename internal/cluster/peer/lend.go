package peer

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"torpor/internal/cluster/detour"
	"torpor/internal/guest/agentclient"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
)

// observeTimeout makes a waiting caller read the record again, which may by now name another worker.
const observeTimeout = 2 * time.Second

// callee serves the calls that other workers make.
type callee struct {
	manager     *lifecycle.Manager
	syncArchive func(context.Context) error
	promise     func(witness string) error
	log         *slog.Logger
	// lent holds, by session, the *lifecycle.Guest that another worker is using.
	lent sync.Map
}

func (c *callee) answer(w http.ResponseWriter, r *http.Request, call, from string) {
	// The detour only says who asked: a call cannot be sent on.
	route := &detour.Detour{From: from}
	route.Settle()
	ctx, cancel := context.WithCancel(detour.With(sandbox.AsSystem(r.Context()), route))
	defer cancel()
	query := r.URL.Query()
	id := query.Get("id")
	var pin *lifecycle.Pin
	var tunnel net.Conn
	var err error
	switch call {
	case callAcquire:
		if pin, err = c.manager.Acquire(ctx, id); err == nil {
			defer pin.Release()
		}
	case callObserve:
		boots, _ := strconv.Atoi(query.Get("boots"))
		giveUp := time.AfterFunc(observeTimeout, cancel)
		pin = &lifecycle.Pin{Release: func() {}}
		pin.Guest, err = c.manager.Observe(ctx, id, boots)
		giveUp.Stop()
	case callAgent:
		if tunnel, err = c.dialAgent(ctx, query.Get("session")); err == nil {
			defer tunnel.Close()
		}
	case callPromise:
		err = c.promise(id)
	case callSync:
		err = c.syncArchive(ctx)
	default:
		err = sandbox.Errorf(sandbox.Unavailable, "this worker does not know the call %.40q", call)
	}
	raw, buffered, hijackErr := http.NewResponseController(w).Hijack()
	if hijackErr != nil {
		return
	}
	defer raw.Close()
	conn := bufferedConn{raw, buffered.Reader}
	switch {
	case err != nil && call == callSync: // Only the operator asks for this, and may see the whole text.
		_ = json.NewEncoder(conn).Encode(reply{Kind: sandbox.KindOf(err), Error: err.Error()})
	case errors.Is(err, context.Canceled): // This is how every observation that finds no guest ends.
		_ = json.NewEncoder(conn).Encode(reply{Kind: sandbox.KindOf(err), Error: context.Canceled.Error()})
	case err != nil:
		told := sandbox.Explain(c.log.With("sandbox", id), "another worker's call failed", err)
		_ = json.NewEncoder(conn).Encode(reply{Kind: told.Kind, Error: told.Message})
	case tunnel != nil:
		if json.NewEncoder(conn).Encode(reply{}) == nil {
			join(conn, tunnel)
		}
	case pin != nil:
		c.lend(conn, id, pin)
	default:
		_ = json.NewEncoder(conn).Encode(reply{})
	}
}

func (c *callee) dialAgent(ctx context.Context, session string) (net.Conn, error) {
	lent, _ := c.lent.Load(session)
	guest, ok := lent.(*lifecycle.Guest)
	if !ok {
		return nil, sandbox.ErrMoved
	}
	return guest.Agent.Dial(ctx)
}

// join copies both ways until either end closes.
func join(a, b net.Conn) {
	ended := make(chan struct{}, 2)
	for _, pair := range [][2]net.Conn{{a, b}, {b, a}} {
		go func() {
			_, _ = io.Copy(pair[0], pair[1])
			ended <- struct{}{}
		}()
	}
	<-ended
}

// lend lets the other end of a session use a guest, until either is done with it.
func (c *callee) lend(conn net.Conn, id string, pin *lifecycle.Pin) {
	session := sandbox.NewToken()
	c.lent.Store(session, pin.Guest)
	defer c.lent.Delete(session)
	if json.NewEncoder(conn).Encode(reply{Session: session, Boots: pin.Boots}) != nil {
		return
	}
	borrower := listenTo(conn, pin.Release)
	defer c.manager.AddWaiter(id, func(ctx context.Context, _ *agentclient.Client) bool { return borrower.busy(ctx) })()
	select {
	case <-pin.Done():
	case <-borrower.ended:
	}
}

// borrower is the other end of a session. It answers every question, in the order that they were asked.
type borrower struct {
	conn  net.Conn
	ended chan struct{}

	mu sync.Mutex
	// waiting has a channel for each question that is not yet answered, also if its asker has given up.
	waiting []chan bool
}

func listenTo(conn net.Conn, release func()) *borrower {
	b := &borrower{conn: conn, ended: make(chan struct{})}
	go func() {
		defer close(b.ended)
		for said := make([]byte, 1); ; {
			if _, err := conn.Read(said); err != nil {
				return
			}
			if said[0] == releasePin {
				release()
			} else {
				b.answered(said[0] == sayBusy)
			}
		}
	}()
	return b
}

func (b *borrower) answered(busy bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) > 0 {
		b.waiting[0] <- busy
		b.waiting = b.waiting[1:]
	}
}

// busy asks whether the borrower's clients should keep the sandbox awake. Silence counts as a yes.
func (b *borrower) busy(ctx context.Context) bool {
	answer := make(chan bool, 1)
	b.mu.Lock()
	b.waiting = append(b.waiting, answer)
	b.mu.Unlock()
	_, _ = b.conn.Write([]byte{askBusy}) // The next read fails too.
	select {
	case busy := <-answer:
		return busy
	case <-b.ended:
		return false
	case <-ctx.Done():
		return true
	}
}
