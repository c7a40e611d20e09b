// Package mcp offers sandboxes to agents as Model Context Protocol tools. It is a client of
// Torpor's API, and can do only what its key can.
package mcp

import (
	"context"
	"io"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"torpor/internal/base/version"
	"torpor/internal/web/apiv1"
)

const instructions = `A sandbox is a Linux machine of your own that keeps its files and running processes for as long as you like.
Call get_sandbox with a name first; the same name gives the same sandbox in any later conversation.
It sleeps when idle and wakes by itself, so there is nothing to start, stop or keep alive.
Background jobs finish on time: it wakes for their timers, such as those of sleep, a loop or cron.
An idle server sleeps with it, timers included, and a request to its URL wakes it.
If someone pauses or hibernates the sandbox, everything in it stops until its next use.
Take a snapshot before a risky step, and roll back if it goes wrong.`

// tools holds the handlers.
type tools struct{ api *apiv1.Client }

// Serve speaks the protocol on in and out until in ends.
func Serve(ctx context.Context, api *apiv1.Client, in io.Reader, out io.Writer) error {
	server := sdk.NewServer(&sdk.Implementation{Name: "torpor", Version: version.String()}, &sdk.ServerOptions{Instructions: instructions})
	life, end := context.WithCancel(ctx)
	defer end()
	t, commands := tools{api}, newRunner(life, api)
	reads := &sdk.ToolAnnotations{ReadOnlyHint: true}
	adds := &sdk.ToolAnnotations{DestructiveHint: new(false)}

	add(server, t.getSandbox, "get_sandbox", &sdk.ToolAnnotations{DestructiveHint: new(false), IdempotentHint: true},
		"Get the sandbox that has a name, creating it if there is none.")
	add(server, t.listSandboxes, "list_sandboxes", reads, "List the newest 100 sandboxes.")
	addWithCall(server, commands.run, "run", nil,
		"Run a shell line in a sandbox and return its exit code and the end of its output. "+
			"A long command may come back as running, or the call may time out: it goes on either way, so call wait and do not run it again. "+
			"Start a server or a background job with `nohup CMD > log 2>&1 &`: it runs on afterwards.")
	addWithCall(server, commands.wait, "wait", reads, "Wait for a command that run left running, and return its new output and its exit code.")
	add(server, t.readFile, "read_file", reads, "Read a file in a sandbox, a part at a time if it is long.")
	add(server, t.writeFile, "write_file", &sdk.ToolAnnotations{IdempotentHint: true}, "Write a whole file in a sandbox, making its folders.")
	add(server, t.snapshot, "snapshot", adds, "Save a sandbox's files and running processes, to roll back to later.")
	add(server, t.listSnapshots, "list_snapshots", reads, "List a sandbox's newest 100 snapshots.")
	add(server, t.rollback, "rollback", adds,
		"Return a sandbox's files and processes to a snapshot. The state that this replaces is kept as another snapshot.")
	add(server, t.getURL, "get_url", reads, "Get the lasting URL of a server that listens on a port in a sandbox. "+
		"The URL may hold a secret that admits whoever has it, so use it whole and share it with care.")

	return server.Run(ctx, transport{in, out})
}

// add registers a tool. Its error reaches the agent as the tool's result, so that it can act on it.
func add[In, Out any](server *sdk.Server, handle func(context.Context, In) (Out, error), name string, hints *sdk.ToolAnnotations, description string) {
	addWithCall(server, func(ctx context.Context, _ *sdk.CallToolRequest, input In) (Out, error) { return handle(ctx, input) }, name, hints, description)
}

// addWithCall is add for a handler that looks at the call itself.
func addWithCall[In, Out any](
	server *sdk.Server, handle func(context.Context, *sdk.CallToolRequest, In) (Out, error), name string, hints *sdk.ToolAnnotations, description string,
) {
	sdk.AddTool(server, &sdk.Tool{Name: name, Description: description, Annotations: hints},
		func(ctx context.Context, call *sdk.CallToolRequest, input In) (*sdk.CallToolResult, Out, error) {
			defer reportProgress(ctx, call)()
			output, err := handle(ctx, call, input)
			return nil, output, err
		})
}
