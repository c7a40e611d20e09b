package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"
	"time"

	"torpor/internal/base/tail"
	"torpor/internal/base/units"
	"torpor/internal/guest/agentclient"
	"torpor/internal/sandbox"
)

const (
	hookOutputKept = 512
	// hookGrace is how long past a hook's limit the guest agent has to say that it killed the hook.
	hookGrace         = 5 * time.Second
	bootScriptTimeout = 2 * time.Minute
)

// onBoot runs what a boot from disk runs: the template's scripts and start command, then --on-start.
func onBoot(ctx context.Context, guest *Guest, sb sandbox.Sandbox, cause sandbox.Cause) []sandbox.Event {
	if sb.Hidden {
		return nil
	}
	var results []sandbox.Event
	scripts := report(ctx, sb, "start-up scripts", cause, bootScriptTimeout, func(ctx context.Context, output io.Writer) error {
		err := guest.Agent.RunBootScripts(ctx, output)
		if sb.Image.Start != "" {
			err = errors.Join(err, runLine(ctx, guest, agentclient.Command{Line: sb.Image.Start, Output: output}))
		}
		return err
	})
	if scripts.Error != "" {
		results = append(results, scripts)
	}
	return append(results, runHook(ctx, guest, sb, "on-start", sb.Hooks.OnStart, cause, nil)...)
}

// onPause runs --on-pause once, until it next resumes. It leaves the guest frozen if it was.
func (c *controller) onPause(ctx context.Context, guest *Guest, transition string, cause sandbox.Cause) {
	sb := c.current()
	if guest.pauseHookRan {
		return
	}
	guest.pauseHookRan = true
	if sb.Hooks.OnPause == "" {
		return
	}
	if sb.State == sandbox.Paused {
		c.logFailure("thaw for a hook", guest.machine.Thaw())
		defer func() { c.logFailure("freeze after a hook", guest.machine.Freeze(ctx)) }()
	}
	results := runHook(ctx, guest, sb, "on-pause", sb.Hooks.OnPause, cause, map[string]string{"TORPOR_TRANSITION": transition})
	c.logFailure("store a hook's result", c.m.store.Apply(ctx, events(results...)))
}

// onResume runs in a guest that was asleep, or a copy of one, and is now awake.
func onResume(ctx context.Context, guest *Guest, asleep, awake sandbox.Sandbox, w wakeup) []sandbox.Event {
	guest.pauseHookRan = false
	var slept time.Duration
	if !asleep.AsleepSince.IsZero() {
		slept = time.Since(asleep.AsleepSince)
	}
	return runHook(ctx, guest, awake, "on-resume", awake.Hooks.OnResume, w.cause, map[string]string{
		"TORPOR_CAUSE":         cmp.Or(w.resumeCause, string(w.cause)),
		"TORPOR_SLEEP_CAUSE":   string(asleep.Cause),
		"TORPOR_SLEPT_SECONDS": strconv.FormatInt(int64(slept.Round(time.Second).Seconds()), 10),
	})
}

// runHook returns the event of a hook's result, or none if the hook is not set.
func runHook(ctx context.Context, guest *Guest, sb sandbox.Sandbox, name, line string, cause sandbox.Cause, extra map[string]string) []sandbox.Event {
	if line == "" {
		return nil
	}
	env := map[string]string{"TORPOR_HOOK": name, "TORPOR_CAUSE": string(cause)}
	maps.Copy(env, extra)
	limit := cmp.Or(sb.Hooks.Timeout, sandbox.DefaultHookTimeout)
	return []sandbox.Event{report(ctx, sb, name, cause, limit+hookGrace, func(ctx context.Context, output io.Writer) error {
		err := runLine(ctx, guest, agentclient.Command{Line: line, Env: env, Timeout: limit, Output: output})
		if errors.Is(err, agentclient.ErrTimedOut) {
			return fmt.Errorf("killed at its time limit of %s", units.FormatDuration(limit))
		}
		return err
	})}
}

func runLine(ctx context.Context, guest *Guest, command agentclient.Command) error {
	code, err := guest.Agent.Run(ctx, command)
	if err == nil && code != 0 {
		return fmt.Errorf("exit status %d", code)
	}
	return err
}

// report runs work in a guest under a time limit, and describes how it went.
func report(ctx context.Context, sb sandbox.Sandbox, name string, cause sandbox.Cause, limit time.Duration, work func(context.Context, io.Writer) error) sandbox.Event {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	start := time.Now()
	output := tail.New(hookOutputKept)
	err := work(limited, output)
	event := withDetail(sandbox.NewEvent(ctx, sandbox.EventHook, sb, sb, cause, start), name)
	if text := asText(output.String()); text != "" {
		event.Detail += ": " + text
	}
	if err != nil {
		text := err.Error()
		if known, ok := errors.AsType[*sandbox.Error](err); ok {
			text = known.Message
		}
		event.Error = asText(text[:min(len(text), hookOutputKept)])
	}
	return event
}

func asText(fromGuest string) string {
	return strings.TrimSpace(strings.ToValidUTF8(strings.ReplaceAll(fromGuest, "\x00", ""), "?"))
}
