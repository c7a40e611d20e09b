package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/web/apiv1"
)

func (a *app) connectionsCommand() *cobra.Command {
	var (
		limit  int
		all    bool
		follow bool
	)
	cmd := a.sandboxCommand("connections", "Show where a sandbox has connected, and what was refused", func(cmd *cobra.Command, ref string) error {
		params := apiv1.ListConnectionsParams{Limit: cmp.Or(limit, fullPage)}
		if all {
			params = apiv1.ListConnectionsParams{Limit: fullPage, After: new(int64)}
		}
		list, err := a.readConnections(cmd.Context(), ref, params)
		if err != nil {
			return err
		}
		if follow {
			return a.followConnections(cmd.Context(), list)
		}
		return a.print(list.Connections, func(t *table) {
			t.row(connectionHeader...)
			for _, c := range list.Connections {
				t.row(connectionCells(c)...)
			}
		})
	})
	cmd.Long = `Show where a sandbox has connected, and what was refused, oldest first. It wakes nothing, and works for a deleted
sandbox too. Attempts in one second to one place share a line. With -f, a line has the bytes so far, and --json
prints one object a line.`
	cmd.Example += "\n  torpor connections demo -f"
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on to print connections as they happen")
	cmd.Flags().VarP(countFlag{&limit}, "limit", "n", withDefault("show only the newest N, up to 1000", fullPage))
	cmd.Flags().BoolVar(&all, "all", false, "show all that are kept")
	cmd.MarkFlagsMutuallyExclusive("limit", "all")
	return cmd
}

// readConnections returns the newest lines or, with params.After, all that follow that.
func (a *app) readConnections(ctx context.Context, ref string, params apiv1.ListConnectionsParams) (apiv1.ConnectionList, error) {
	list := apiv1.ConnectionList{SandboxID: ref, Connections: []apiv1.Connection{}}
	for {
		page, err := apiv1.Decode[apiv1.ConnectionList](a.api.ListConnections(ctx, list.SandboxID, &params))
		list.SandboxID, list.Connections = page.SandboxID, append(list.Connections, page.Connections...)
		if err != nil || params.After == nil || len(page.Connections) < params.Limit {
			return list, err
		}
		params.After = &page.Connections[len(page.Connections)-1].Seq
	}
}

func (a *app) followConnections(ctx context.Context, list apiv1.ConnectionList) (err error) {
	t := table{widths: []int{19, 7, 30, 15, 9, 5, 8, 8}}
	if !a.json {
		t.row(connectionHeader...)
	}
	params := apiv1.ListConnectionsParams{Limit: fullPage, After: new(int64)}
	for err == nil {
		for _, c := range list.Connections {
			params.After = &c.Seq
			if !a.json {
				t.row(connectionCells(c)...)
			} else if err := a.printJSON(c, ""); err != nil {
				return err
			}
		}
		if err := t.writeTo(a.out); err != nil || !wait.For(ctx, time.Second) {
			return cmp.Or(err, ctx.Err())
		}
		list, err = a.readConnections(ctx, list.SandboxID, params)
	}
	return err
}

var connectionHeader = []any{"TIME", "RESULT", "NAME", "ADDRESS", "PORT", "COUNT", "SENT", "RECEIVED", "SECRETS"}

func connectionCells(c apiv1.Connection) []any {
	name := c.Name
	if c.Protocol == "" {
		name = "(too many to list)"
	}
	size := func(bytes int64) string { return when(c.Allowed, units.FormatSize(bytes)) }
	return []any{
		c.Time.Local().Format(time.DateTime), cmp.Or(when(c.Allowed, "allowed"), "refused"), name, c.Address,
		when(c.Port > 0, fmt.Sprint(c.Port, "/")) + c.Protocol, c.Count, size(c.SentBytes), size(c.ReceivedBytes), strings.Join(c.Secrets, ","),
	}
}
