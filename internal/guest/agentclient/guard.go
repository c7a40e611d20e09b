package agentclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/filesystempb"
	"torpor/internal/guest/wire/processpb"
)

const (
	maxMessageBytes = 1 << 20
	maxListsAtOnce  = 2
	// maxElements leaves room for what the entries of a full list hold.
	maxElements = 2 * wire.MaxEntries

	callTimeout = 2 * time.Minute
	// fileCallTimeout leaves time to remove or list a huge tree.
	fileCallTimeout = 15 * time.Minute
)

func returnsList(procedure string) bool {
	switch procedure {
	case filesystempb.FilesystemListDirProcedure, filesystempb.FilesystemGetWatcherEventsProcedure, processpb.ProcessListProcedure:
		return true
	}
	return false
}

// timeoutOf is 0 for the calls that wait on a user's process.
func timeoutOf(procedure string) time.Duration {
	switch procedure {
	case agentpb.AgentReadProcedure, agentpb.AgentReadEventsProcedure, processpb.ProcessSendInputProcedure,
		agentpb.AgentReceiveProcedure, agentpb.AgentSendProcedure, agentpb.AgentTetherProcedure:
		return 0
	case filesystempb.FilesystemListDirProcedure, filesystempb.FilesystemRemoveProcedure, filesystempb.FilesystemMoveProcedure:
		return fileCallTimeout
	}
	return callTimeout
}

// newGuard returns the interceptor that every call passes through.
func newGuard() connect.UnaryInterceptorFunc {
	lists := make(chan struct{}, maxListsAtOnce)
	return func(next connect.UnaryFunc) connect.UnaryFunc {
		return func(caller context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
			ctx, procedure := caller, request.Spec().Procedure
			if limit := timeoutOf(procedure); limit > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, limit)
				defer cancel()
			}
			if returnsList(procedure) {
				select {
				case lists <- struct{}{}:
					defer func() { <-lists }()
				case <-ctx.Done():
					return nil, explain(caller, ctx.Err())
				}
			}
			setHeaders(ctx, request.Header())
			response, err := next(ctx, request)
			if err != nil {
				return nil, explain(caller, err)
			}
			return response, nil
		}
	}
}

type (
	userKey  struct{}
	retryKey struct{}
)

// AsUser returns a context whose file calls act for user. The empty name is the default user.
func AsUser(ctx context.Context, user string) context.Context {
	return context.WithValue(ctx, userKey{}, user)
}

type retrySequence struct {
	key   string
	calls atomic.Int64
}

// WithRetryKey returns a context whose RPCs run at most once. Making the same calls in the same
// order, under a new context with the same key, yields the answers of those that already ran.
func WithRetryKey(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, retryKey{}, &retrySequence{key: key})
}

func setHeaders(ctx context.Context, header http.Header) {
	if user, _ := ctx.Value(userKey{}).(string); user != "" {
		header.Set(wire.UserHeader, url.QueryEscape(user))
	}
	if sequence, ok := ctx.Value(retryKey{}).(*retrySequence); ok {
		header.Set(wire.RetryKeyHeader, fmt.Sprintf("%s-%d", sequence.key, sequence.calls.Add(1)))
	}
}

// boundedCodec is the binary codec, with a limit on repeated fields: two bytes on the wire can
// stand for an entry that takes hundreds in memory.
type boundedCodec struct{}

var errNotProto = errors.New("not a protobuf message")

func (boundedCodec) Name() string { return "proto" }

func (boundedCodec) Marshal(value any) ([]byte, error) {
	message, ok := value.(proto.Message)
	if !ok {
		return nil, errNotProto
	}
	return proto.Marshal(message)
}

func (boundedCodec) Unmarshal(data []byte, value any) error {
	message, ok := value.(proto.Message)
	if !ok {
		return errNotProto
	}
	budget := maxElements
	if err := spend(&budget, data, message.ProtoReflect().Descriptor()); err != nil {
		return err
	}
	return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, message)
}

// spend takes one from budget for each element of a list or map, at any depth.
func spend(budget *int, data []byte, message protoreflect.MessageDescriptor) error {
	for len(data) > 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return protowire.ParseError(size)
		}
		field := message.Fields().ByNumber(number)
		if field != nil && field.Cardinality() == protoreflect.Repeated {
			if *budget--; *budget < 0 {
				return fmt.Errorf("more than %d entries", maxElements)
			}
		}
		if field != nil && field.Message() != nil && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(data)
			inner, _ := protowire.ConsumeBytes(data[tagSize:])
			if err := spend(budget, inner, field.Message()); err != nil {
				return err
			}
		}
		data = data[size:]
	}
	return nil
}
