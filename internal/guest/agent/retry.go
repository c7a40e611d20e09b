package agent

import (
	"context"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/filesystempb"
	"torpor/internal/guest/wire/processpb"
)

const (
	maxRememberedBytes = 1 << 20
	// answerOverhead is a rough cost of remembering any answer.
	answerOverhead = 512
)

// runsOnce holds the calls that would do harm, or answer differently, if they ran again.
var runsOnce = map[string]bool{
	processpb.ProcessSendInputProcedure:              true,
	processpb.ProcessCloseStdinProcedure:             true,
	processpb.ProcessSendSignalProcedure:             true,
	filesystempb.FilesystemMakeDirProcedure:          true,
	filesystempb.FilesystemMoveProcedure:             true,
	filesystempb.FilesystemRemoveProcedure:           true,
	filesystempb.FilesystemCreateWatcherProcedure:    true,
	filesystempb.FilesystemGetWatcherEventsProcedure: true,
	filesystempb.FilesystemRemoveWatcherProcedure:    true,
	agentpb.AgentConnectProcedure:                    true,
	agentpb.AgentSendProcedure:                       true,
	agentpb.AgentWatchProcedure:                      true,
}

// retryCache remembers recent answers by retry key. When a hibernation cuts a call off, the server
// cannot know whether it ran, and asks again after the wake.
type retryCache struct {
	mu      sync.Mutex
	answers map[string]*answer
	// finished is oldest first.
	finished []*answer
	bytes    int
}

type answer struct {
	key      string
	ready    chan struct{}
	response connect.AnyResponse
	err      error
	bytes    int
}

func newRetryCache() *retryCache { return &retryCache{answers: map[string]*answer{}} }

func (c *retryCache) intercept() connect.UnaryInterceptorFunc {
	return func(next connect.UnaryFunc) connect.UnaryFunc {
		return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
			key, procedure := request.Header().Get(wire.RetryKeyHeader), request.Spec().Procedure
			if key == "" || !runsOnce[procedure] {
				return next(ctx, request)
			}
			return c.once(procedure+key, func() (connect.AnyResponse, error) { return next(context.WithoutCancel(ctx), request) })
		}
	}
}

func (c *retryCache) once(key string, call func() (connect.AnyResponse, error)) (connect.AnyResponse, error) {
	c.mu.Lock()
	a, known := c.answers[key]
	if !known {
		a = &answer{key: key, ready: make(chan struct{})}
		c.answers[key] = a
	}
	c.mu.Unlock()
	if !known {
		a.response, a.err = call()
		close(a.ready)
		c.remember(a)
	}
	<-a.ready
	return a.response, a.err
}

func (c *retryCache) remember(a *answer) {
	a.bytes = answerOverhead
	if a.err == nil {
		if message, ok := a.response.Any().(proto.Message); ok {
			a.bytes += proto.Size(message)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.bytes > maxRememberedBytes {
		oldest := c.finished[0]
		c.finished[0] = nil
		c.finished, c.bytes = c.finished[1:], c.bytes-oldest.bytes
		delete(c.answers, oldest.key)
	}
	c.finished, c.bytes = append(c.finished, a), c.bytes+a.bytes
}
