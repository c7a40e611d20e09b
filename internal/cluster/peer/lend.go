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
	answers, ended := make(chan bool, 1), make(chan struct{})
	go func() {
		defer close(ended)
		for said := make([]byte, 1); ; {
			if _, err := conn.Read(said); err != nil {
				return
			}
			if said[0] == releasePin {
				pin.Release()
			} else if len(answers) == 0 {
				answers <- said[0] == sayBusy
			}
		}
	}()
	defer c.manager.AddWaiter(id, func(ctx context.Context, _ *agentclient.Client) bool {
		_, _ = conn.Write([]byte{askBusy})
		select {
		case busy := <-answers:
			return busy
		case <-ended:
			return false
		case <-ctx.Done():
			return true
		}
	})()
	select {
	case <-pin.Done():
	case <-ended:
	}
}
