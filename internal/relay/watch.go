package relay

import (
	"context"

	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/wire/filesystempb"
)

// Watch is a stream of the changes in a directory. It does not keep its sandbox busy.
type Watch struct {
	stream
	cursor *agentclient.WatchCursor
}

// Watch returns once every later change will be seen. A relative path is taken from the home of user.
func (r *Relay) Watch(ctx context.Context, ref, user string, request *filesystempb.CreateWatcherRequest) (*Watch, error) {
	w := &Watch{}
	var err error
	w.stream, err = r.open(ctx, ref, func(ctx context.Context, client *agentclient.Client) (err error) {
		w.cursor, err = client.Watch(agentclient.AsUser(ctx, user), request)
		return err
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

// Next waits for one or more events, through any sleep.
func (w *Watch) Next(ctx context.Context) (events []*filesystempb.FilesystemEvent, err error) {
	err = w.follow(ctx, func(ctx context.Context, client *agentclient.Client) (err error) {
		events, err = client.NextEvents(ctx, w.cursor)
		return err
	})
	return events, err
}

// Close ends the watch.
func (w *Watch) Close() {
	w.detach(func(ctx context.Context, client *agentclient.Client) error { return client.Unwatch(ctx, w.cursor) })
}
