package build

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/guest/agentclient"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
)

// DefaultReadyTimeout is how long a template may take to become ready.
const DefaultReadyTimeout = 5 * time.Minute

const (
	startLog  = "/tmp/torpor-start.log"
	startExit = "/tmp/.torpor-start.exit"

	readyPoll = 250 * time.Millisecond
	// assumeReadyAfter is given to a start command when nothing says whether it is ready.
	assumeReadyAfter = 3 * time.Second
	maxStartOutput   = units.MiB
)

// StartLine returns a shell line that runs a start command in the background.
func StartLine(command string) string {
	if command == "" {
		return ""
	}
	quoted := "'" + strings.ReplaceAll(command, "'", `'\''`) + "'"
	return fmt.Sprintf(`{ "${BASH:-/bin/sh}" -l -c %s; echo $? >%s; } >%s 2>&1 </dev/null &`, quoted, startExit, startLog)
}

// Launch says how a template's processes are started.
type Launch struct {
	Start, Ready string
	Timeout      time.Duration
	// User runs both commands in place of the template's user.
	User string
}

// SaveRunning boots the state, starts its processes, and takes a snapshot once they are ready.
// The snapshot is kept at least until Close.
func (b *Builder) SaveRunning(ctx context.Context, state State, launch Launch) (snapshot sandbox.Snapshot, err error) {
	image := state.Image()
	err = b.inSandbox(ctx, sandbox.Request{Image: &image, Resources: b.Resources.Or(state.Resources), Egress: sandbox.Egress{TrustAhead: true}},
		func(guest *agentclient.Client) error {
			defer b.showStartOutput(ctx, guest)
			return b.launch(ctx, guest, launch)
		},
		func(id string) error {
			b.Log.Notef(LevelInfo, "Saving the running processes.")
			b.Defer(b.Layers.Pin(id))
			snapshot, err = b.Sandboxes.Snapshot(context.WithoutCancel(ctx), id, lifecycle.SnapshotOptions{Reason: sandbox.ReasonTemplate})
			return err
		})
	return snapshot, err
}

func (b *Builder) launch(parent context.Context, guest *agentclient.Client, launch Launch) error {
	timeout := cmp.Or(launch.Timeout, DefaultReadyTimeout)
	ctx, cancel := context.WithTimeout(parent, timeout)
	defer cancel()
	var readyOutput limitedBuffer
	err := b.startAndWait(ctx, guest, launch, &readyOutput)
	if err != nil && ctx.Err() != nil && parent.Err() == nil {
		_, _ = b.Log.Write(readyOutput.kept)
		return sandbox.Errorf(sandbox.Invalid, "the template was not ready within %s: check the ready command, or raise --ready-timeout",
			units.FormatDuration(timeout))
	}
	return err
}

func (b *Builder) startAndWait(ctx context.Context, guest *agentclient.Client, launch Launch, readyOutput *limitedBuffer) error {
	if err := guest.RunBootScripts(ctx, b.Log); err != nil {
		return err
	}
	if launch.Start != "" {
		if _, err := guest.Run(ctx, agentclient.Command{Line: StartLine(launch.Start), User: launch.User, Output: b.Log}); err != nil {
			return err
		}
	}
	for began := time.Now(); ; {
		ready := time.Since(began) >= assumeReadyAfter
		if launch.Ready != "" {
			var err error
			if ready, err = isReady(ctx, guest, launch, readyOutput); err != nil {
				return err
			}
		}
		if code := startExitCode(ctx, guest); code != 0 {
			return sandbox.Errorf(sandbox.Invalid, "the start command %s", exited(code))
		}
		if ready {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(readyPoll):
		}
	}
}

// e2bPortCheck matches what E2B's waitForPort sends. It needs ss, which few images have.
var e2bPortCheck = regexp.MustCompile(`^(?:ss -tuln \| grep :(\d+)|\[ -n "\$\(ss -Htuln sport = :(\d+)\)" \])$`)

func isReady(ctx context.Context, guest *agentclient.Client, launch Launch, output *limitedBuffer) (bool, error) {
	if match := e2bPortCheck.FindStringSubmatch(launch.Ready); match != nil {
		port, _ := strconv.Atoi(match[1] + match[2])
		if connection, err := guest.DialPort(ctx, port); err == nil {
			return true, connection.Close()
		}
	}
	var latest limitedBuffer
	code, err := guest.Run(ctx, agentclient.Command{Line: launch.Ready, Login: true, User: launch.User, Output: &latest})
	if len(latest.kept) > 0 {
		*output = latest
	}
	return code == 0 && err == nil, err
}

// startExitCode is 0 for as long as the start command runs.
func startExitCode(ctx context.Context, guest *agentclient.Client) int {
	var text limitedBuffer
	if download(ctx, guest, startExit, &text) != nil {
		return 0
	}
	code, _ := strconv.Atoi(string(bytes.TrimSpace(text.kept)))
	return code
}

func (b *Builder) showStartOutput(ctx context.Context, guest *agentclient.Client) {
	const limit = 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = download(ctx, guest, startLog, b.Log) // there is no log without a start command
}

func download(ctx context.Context, guest *agentclient.Client, path string, to io.Writer) error {
	content, err := guest.Download(ctx, agentclient.File{Path: path, User: Root})
	if err != nil {
		return err
	}
	_, err = io.Copy(to, io.LimitReader(content, maxStartOutput))
	return errors.Join(err, content.Close())
}

// limitedBuffer keeps the beginning of what a guest wrote.
type limitedBuffer struct{ kept []byte }

func (l *limitedBuffer) Write(data []byte) (int, error) {
	l.kept = append(l.kept, data[:min(len(data), maxLineBytes-len(l.kept))]...)
	return len(data), nil
}
