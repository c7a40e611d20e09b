package mcp

import (
	"context"
	"fmt"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"torpor/internal/base/wait"
)

const progressInterval = 5 * time.Second

// reportProgress sends progress reports, if the client asked for them. Many clients restart their timeout at each.
// Nothing is sent once stop has returned.
func reportProgress(ctx context.Context, call *sdk.CallToolRequest) (stop func()) {
	if !wantsProgress(call) {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for waited := progressInterval; wait.For(ctx, progressInterval); waited += progressInterval {
			// If the connection is broken, the call itself will fail.
			_ = call.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{
				ProgressToken: call.Params.GetProgressToken(), Progress: waited.Seconds(), Message: fmt.Sprintf("still working after %s", waited),
			})
		}
	})
	return func() {
		cancel()
		reporter.Wait()
	}
}

func wantsProgress(call *sdk.CallToolRequest) bool { return call.Params.GetProgressToken() != nil }
