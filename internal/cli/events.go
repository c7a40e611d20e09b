package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"torpor/internal/base/units"
	"torpor/internal/web/apiv1"
)

func (a *app) eventsCommand() *cobra.Command {
	var (
		params apiv1.ListEventsParams
		since  string
		follow bool
	)
	cmd := &cobra.Command{
		Use:   "events [SANDBOX]",
		Short: "Show what happened to sandboxes, why, and how long it took",
		Long: `Show what happened to a sandbox, or to all of your team's, oldest first. Events outlive a sandbox, but
once it is deleted only its id finds them. With -f, --json prints one object a line.`,
		Example:           "  torpor events demo\n  torpor events --since 1h\n  torpor events -f --json",
		Args:              wantArgs("[SANDBOX]"),
		ValidArgsFunction: completeArgs(a.completeSandboxes),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				params.Sandbox = args[0]
			}
			if age, err := units.ParseDuration(since); err == nil && age != units.Never {
				params.Since = time.Now().Add(-age)
			}
			if params.Limit == 0 && params.Since.IsZero() {
				params.Limit = fullPage
			}
			events, err := a.pastEvents(cmd.Context(), params)
			if err != nil {
				return err
			}
			if follow {
				return a.followEvents(cmd.Context(), params.Sandbox, events)
			}
			return a.print(events, func(t *table) {
				t.row(eventHeader...)
				for _, event := range events {
					t.row(eventCells(event)...)
				}
			})
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on to print events as they happen")
	cmd.Flags().Var(durationFlag{&since}, "since", "show all events of this last stretch of time")
	cmd.Flags().VarP(countFlag{&params.Limit}, "limit", "n", withDefault("show only the newest N, up to 1000", fullPage))
	return cmd
}

// pastEvents returns the newest params.Limit events, or all of them if that is zero.
func (a *app) pastEvents(ctx context.Context, params apiv1.ListEventsParams) ([]apiv1.Event, error) {
	if params.Limit > 0 {
		page, err := apiv1.Decode[apiv1.EventList](a.api.ListEvents(ctx, &params))
		return page.Events, err
	}
	all := []apiv1.Event{}
	for params.Limit, params.After = fullPage, new(int64); ; params.After = &all[len(all)-1].Seq {
		page, err := apiv1.Decode[apiv1.EventList](a.api.ListEvents(ctx, &params))
		all = append(all, page.Events...)
		if err != nil || len(page.Events) < fullPage {
			return all, err
		}
	}
}

func (a *app) followEvents(ctx context.Context, ref string, past []apiv1.Event) error {
	// Later rows are unknown, so the columns are as wide as they can ever need to be.
	t := table{widths: []int{19, 20, 11, 24, 9, 8, 22}}
	show := func(event apiv1.Event) error {
		if a.json {
			return a.printJSON(event, "")
		}
		t.row(eventCells(event)...)
		return t.writeTo(a.out)
	}
	if !a.json {
		t.row(eventHeader...)
		if err := t.writeTo(a.out); err != nil {
			return err
		}
	}
	params := apiv1.FollowEventsParams{Sandbox: ref}
	for _, event := range past {
		if err := show(event); err != nil {
			return err
		}
		params.After = &event.Seq
	}
	for event, err := range apiv1.Lines[apiv1.Event](a.api.FollowEvents(ctx, &params)) {
		if err == nil {
			err = show(event)
		}
		if err != nil {
			return err
		}
	}
	return errors.New("the server ended the stream of events: it is stopping, or this key was revoked")
}

var eventHeader = []any{"TIME", "SANDBOX", "EVENT", "STATE", "CAUSE", "TOOK", "KEY", "DETAIL"}

func eventCells(event apiv1.Event) []any {
	state := string(event.To)
	if event.From != "" && event.From != event.To {
		state = string(event.From) + " -> " + state
	}
	detail := strings.TrimSpace(event.Detail + when(event.Error != "", " FAILED: "+event.Error))
	return []any{event.Time.Local().Format(time.DateTime), event.SandboxID, event.Type, state, event.Cause, took(event.DurationMs), event.Key, detail}
}

func took(milliseconds float64) string {
	switch {
	case milliseconds < 0.05:
		return ""
	case milliseconds < 10:
		return fmt.Sprintf("%.1fms", milliseconds)
	case milliseconds < 1000:
		return fmt.Sprintf("%.0fms", milliseconds)
	}
	return fmt.Sprintf("%.1fs", milliseconds/1000)
}
