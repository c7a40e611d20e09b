package peer

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"

	"torpor/internal/guest/agentclient"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// A call is an HTTP request whose answer is one line of JSON, a reply. The connection then carries:
//   - for callAgent, a tunnel to a guest's agent;
//   - for callSync and callPromise, nothing;
//   - for the others, a session of the single bytes below, which lasts as long as the guest does.
//
// Workers of two releases must understand each other.
const (
	callAcquire = "acquire"
	callObserve = "observe"
	callAgent   = "agent"
	callSync    = "sync"
	callPromise = "promise"
)

const (
	askBusy    = '?'
	sayBusy    = 'y'
	sayIdle    = 'n'
	releasePin = 'r'
)

type reply struct {
	Session string `json:"session,omitempty"`
	Boots   int    `json:"boots,omitempty"`
	// Kind and Error describe a failure.
	Kind  sandbox.Kind `json:"kind,omitempty"`
	Error string       `json:"error,omitempty"`
}

// Acquire implements lifecycle.Peers.
func (p *Peers) Acquire(ctx context.Context, worker, id string, busy lifecycle.BusyFunc) (*lifecycle.Pin, error) {
	guest, session, err := p.borrow(ctx, worker, callAcquire, url.Values{"id": {id}}, busy)
	if err != nil {
		return nil, err
	}
	return &lifecycle.Pin{Guest: guest, Release: sync.OnceFunc(func() { _, _ = session.Write([]byte{releasePin}) })}, nil
}

// Observe implements lifecycle.Peers.
func (p *Peers) Observe(ctx context.Context, worker, id string, boots int, busy lifecycle.BusyFunc) (*lifecycle.Guest, error) {
	guest, _, err := p.borrow(ctx, worker, callObserve, url.Values{"id": {id}, "boots": {strconv.Itoa(boots)}}, busy)
	return guest, err
}

func (p *Peers) borrow(ctx context.Context, worker, call string, query url.Values, busy lifecycle.BusyFunc) (*lifecycle.Guest, net.Conn, error) {
	ctx, cancel := p.whileAlive(ctx, worker)
	session, lent, err := p.call(ctx, worker, call, query)
	if err != nil {
		cancel()
		return nil, nil, err
	}
	client := agentclient.New(func(ctx context.Context) (net.Conn, error) {
		conn, _, err := p.call(ctx, worker, callAgent, url.Values{"session": {lent.Session}})
		return conn, err
	})
	done := make(chan struct{})
	context.AfterFunc(ctx, func() { _ = session.Close() })
	go func() {
		defer client.Close()
		defer close(done)
		defer cancel()
		for asked := make([]byte, 1); ; {
			if _, err := session.Read(asked); err != nil {
				return
			}
			answer := byte(sayIdle)
			if busy(ctx, client) {
				answer = sayBusy
			}
			_, _ = session.Write([]byte{answer}) // The next read fails too.
		}
	}()
	return lifecycle.RemoteGuest(client, lent.Boots, done), session, nil
}

// call gives sandbox.ErrMoved if the worker did not reply, since the sandbox will then move.
func (p *Peers) call(ctx context.Context, id, call string, query url.Values) (_ net.Conn, got reply, err error) {
	worker, err := p.member.Find(ctx, id)
	if err != nil {
		return nil, got, err
	}
	conn, err := p.dial(ctx, worker.Address)
	if err != nil {
		p.member.Suspect(ctx, id)
		return nil, got, fmt.Errorf("%w (%w)", sandbox.ErrMoved, err)
	}
	return p.callOn(ctx, conn, worker, call, query)
}

// AskPromise is a cluster.AskPromise. It needs no database.
func (p *Peers) AskPromise(ctx context.Context, witness store.Worker) error {
	conn, err := p.dial(ctx, witness.Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, _, err = p.callOn(ctx, conn, witness, callPromise, url.Values{"id": {witness.ID}})
	return err
}

func (p *Peers) callOn(ctx context.Context, conn net.Conn, worker store.Worker, call string, query url.Values) (_ net.Conn, got reply, err error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request := &http.Request{
		Method: http.MethodGet, URL: &url.URL{Host: worker.Address, Path: "/", RawQuery: query.Encode()},
		Header: http.Header{callHeader: {call}, fromHeader: {p.member.ID()}},
	}
	reader := bufio.NewReader(conn)
	var line []byte
	if err = request.Write(conn); err == nil {
		line, err = reader.ReadSlice('\n')
	}
	if err == nil {
		err = json.Unmarshal(line, &got)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("%w (%w)", sandbox.ErrMoved, err)
	case got.Error != "":
		err = sandbox.Errorf(got.Kind, "%s", got.Error)
	default:
		return bufferedConn{conn, reader}, got, nil
	}
	_ = conn.Close()
	return nil, got, err
}

type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(data []byte) (int, error) { return c.reader.Read(data) }

// CloseWrite lets a tunnel to a port be half closed.
func (c bufferedConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}
