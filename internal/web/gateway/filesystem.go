package gateway

import (
	"context"

	"connectrpc.com/connect"

	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/wire/filesystempb"
)

// fileService is E2B's file service.
type fileService struct{ *Gateway }

func files(client *agentclient.Client) filesystempb.FilesystemClient { return client.Filesystem }

func (s fileService) Stat(ctx context.Context, request *filesystempb.StatRequest) (*filesystempb.StatResponse, error) {
	return forward(ctx, s.Gateway, files, filesystempb.FilesystemClient.Stat, request)
}

func (s fileService) ListDir(ctx context.Context, request *filesystempb.ListDirRequest) (*filesystempb.ListDirResponse, error) {
	return forward(ctx, s.Gateway, files, filesystempb.FilesystemClient.ListDir, request)
}

func (s fileService) MakeDir(ctx context.Context, request *filesystempb.MakeDirRequest) (*filesystempb.MakeDirResponse, error) {
	return forward(ctx, s.Gateway, files, filesystempb.FilesystemClient.MakeDir, request)
}

func (s fileService) Move(ctx context.Context, request *filesystempb.MoveRequest) (*filesystempb.MoveResponse, error) {
	return forward(ctx, s.Gateway, files, filesystempb.FilesystemClient.Move, request)
}

func (s fileService) Remove(ctx context.Context, request *filesystempb.RemoveRequest) (*filesystempb.RemoveResponse, error) {
	return forward(ctx, s.Gateway, files, filesystempb.FilesystemClient.Remove, request)
}

func (s fileService) CreateWatcher(ctx context.Context, request *filesystempb.CreateWatcherRequest) (*filesystempb.CreateWatcherResponse, error) {
	return forward(ctx, s.Gateway, files, filesystempb.FilesystemClient.CreateWatcher, request)
}

func (s fileService) GetWatcherEvents(ctx context.Context, request *filesystempb.GetWatcherEventsRequest) (*filesystempb.GetWatcherEventsResponse, error) {
	return forward(ctx, s.Gateway, files, filesystempb.FilesystemClient.GetWatcherEvents, request)
}

func (s fileService) RemoveWatcher(ctx context.Context, request *filesystempb.RemoveWatcherRequest) (*filesystempb.RemoveWatcherResponse, error) {
	return forward(ctx, s.Gateway, files, filesystempb.FilesystemClient.RemoveWatcher, request)
}

func (s fileService) WatchDir(
	ctx context.Context, request *filesystempb.WatchDirRequest, stream *connect.ServerStream[filesystempb.WatchDirResponse],
) error {
	return s.rpcError(ctx, s.streamWatch(ctx, request, stream))
}

func (s fileService) streamWatch(
	ctx context.Context, request *filesystempb.WatchDirRequest, stream *connect.ServerStream[filesystempb.WatchDirResponse],
) error {
	watch, err := s.relay.Watch(ctx, sandboxID(ctx), rpcUser(ctx), &filesystempb.CreateWatcherRequest{
		Path: request.GetPath(), Recursive: request.GetRecursive(), IncludeEntry: request.GetIncludeEntry(),
	})
	if err != nil {
		return err
	}
	defer watch.Close()
	out, err := startStream(ctx, stream,
		&filesystempb.WatchDirResponse{Event: &filesystempb.WatchDirResponse_Start{Start: &filesystempb.WatchDirResponse_StartEvent{}}},
		&filesystempb.WatchDirResponse{Event: &filesystempb.WatchDirResponse_Keepalive{Keepalive: &filesystempb.WatchDirResponse_KeepAlive{}}})
	if err != nil {
		return err
	}
	defer out.stop()
	for {
		events, err := watch.Next(ctx)
		if err != nil {
			return err
		}
		for _, event := range events {
			if err := out.send(&filesystempb.WatchDirResponse{Event: &filesystempb.WatchDirResponse_Filesystem{Filesystem: event}}); err != nil {
				return err
			}
		}
	}
}
