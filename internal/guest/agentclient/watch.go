package agentclient

import (
	"context"

	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/filesystempb"
	"torpor/internal/sandbox"
)

// WatchCursor is a place in a watcher's events. Like a Cursor, it belongs to no Client.
type WatchCursor struct {
	watcherID string
	offset    int64
}

// Watch starts to watch a directory. Unwatch ends that.
func (c *Client) Watch(ctx context.Context, request *filesystempb.CreateWatcherRequest) (*WatchCursor, error) {
	response, err := c.rpc.Watch(ctx, request)
	if err != nil {
		return nil, err
	}
	return &WatchCursor{watcherID: response.GetWatcherId()}, nil
}

// NextEvents waits for events at the cursor, and moves past them. It fails if some were lost.
func (c *Client) NextEvents(ctx context.Context, cursor *WatchCursor) ([]*filesystempb.FilesystemEvent, error) {
	response, err := c.rpc.ReadEvents(ctx, &agentpb.ReadEventsRequest{WatcherId: cursor.watcherID, Offset: cursor.offset})
	switch {
	case err != nil:
		return nil, err
	case response.GetMissed() > 0:
		return nil, sandbox.Errorf(sandbox.Exhausted,
			"the watch missed %d or more events because they were not read in time: list the directory and watch it again",
			response.GetMissed())
	case len(response.GetEvents()) == 0:
		return nil, unreachable(errEmptyRead)
	}
	cursor.offset += int64(len(response.GetEvents()))
	return response.GetEvents(), nil
}

// Unwatch ends a watcher.
func (c *Client) Unwatch(ctx context.Context, cursor *WatchCursor) error {
	_, err := c.Filesystem.RemoveWatcher(ctx, &filesystempb.RemoveWatcherRequest{WatcherId: cursor.watcherID})
	return err
}
