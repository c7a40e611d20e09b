package gvisor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const maxErrorLen = 600

// Container is one gVisor sandbox, with its bundle and runsc's state in a directory of its own.
type Container struct {
	// ID is unique on the host.
	ID string
	// Dir is the bundle. Shared is a directory that all containers of a server have in common.
	Dir, Shared string
	Engine      string
	Launch      Launch
	// HoldPages makes a restore load only the pages that the guest touches, until LoadPages.
	HoldPages bool
	// Spawn starts the commands whose children are the sandbox's processes.
	Spawn func(*exec.Cmd) error

	created bool
	gate    *os.File
	// restored gets the outcome of BeginRestore's call.
	restored chan error
}

func (c *Container) path(name string) string { return filepath.Join(c.Dir, name) }

// WriteBundle must come before Boot or Restore.
func (c *Container) WriteBundle(paths Paths) error {
	bundle := c.Launch.At(paths)
	if c.HoldPages {
		bundle.Annotations = map[string]string{holdPagesAnnotation: holdPagesTimeout.String()}
		maps.Copy(bundle.Annotations, c.Launch.Spec.Annotations)
	}
	spec, err := json.Marshal(bundle)
	if err != nil {
		return err
	}
	launch, err := json.Marshal(c.Launch)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(c.path("config.json"), spec, 0o600),
		os.WriteFile(c.path("launch.json"), launch, 0o600),
		os.WriteFile(c.path("size"), fmt.Appendln(nil, c.Launch.CPUs, c.Launch.MemoryBytes), 0o600),
	)
}

// ReadBundle loads the Launch of a container that an earlier server started.
func (c *Container) ReadBundle() error {
	text, err := os.ReadFile(c.path("launch.json"))
	if err != nil {
		return err
	}
	return json.Unmarshal(text, &c.Launch)
}

// Boot starts the guest from its disk.
func (c *Container) Boot(ctx context.Context) error {
	if c.created {
		return c.callToStart(ctx, "containerManager.StartRoot", c.ID)
	}
	return c.runsc(ctx, c.Spawn, "run", "--detach", "--bundle", c.Dir, "--pid-file", c.path("pid"))
}

// Restore starts the guest from a checkpoint, whose pages go on loading after it returns. It is not for
// a container that CreateGated has made: see BeginRestore.
func (c *Container) Restore(ctx context.Context, imageDir string) error {
	return c.runsc(ctx, c.Spawn, "restore", "--detach", "--bundle", c.Dir, "--pid-file", c.path("pid"), "--image-path", imageDir)
}

// MayHaveRun is false after a failed Restore that left the disk as it was. The answer is final only
// once the sentry has ended. See engine/patches/restore-mark.patch.
func (c *Container) MayHaveRun() bool {
	mark, err := os.Stat(c.path(markName))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	return mark.Size() == 0
}

// Run runs any runsc command on the container, outside its cgroup.
func (c *Container) Run(ctx context.Context, verb string, args ...string) error {
	return c.runsc(ctx, (*exec.Cmd).Start, verb, args...)
}

// Pause stops the guest's processes while its kernel runs on.
func (c *Container) Pause(ctx context.Context) error { return c.Run(ctx, "pause") }

// Resume undoes Pause.
func (c *Container) Resume(ctx context.Context) error {
	return c.Run(ctx, "resume")
}

// Checkpoint writes the guest's memory to a new directory, without syncing it. The guest is always
// left alive, since gVisor would otherwise destroy it even when the checkpoint fails.
func (c *Container) Checkpoint(ctx context.Context, imageDir string) error {
	return c.abandonable(ctx, func() error {
		return c.Run(ctx, "checkpoint", "--leave-running", "--compression=none", "--image-path", imageDir)
	})
}

// abandonable runs a save, which the sentry gives up when ctx ends.
func (c *Container) abandonable(ctx context.Context, save func() error) error {
	// If this fails while saves are being abandoned, so does the checkpoint.
	_ = c.abandonSaves(ctx, false)
	// Ending the call alone would leave the sentry writing, and the guest standing still, to the end.
	abandoned := make(chan error)
	stop := context.AfterFunc(ctx, func() { abandoned <- c.abandonSaves(ctx, true) })
	err := save()
	if !stop() {
		return errors.Join(context.Cause(ctx), <-abandoned)
	}
	return err
}

// Status is runsc's word for the container's state, such as "running" or "paused".
func (c *Container) Status(ctx context.Context) (string, error) {
	output, err := c.command(ctx, "state").Output()
	if err != nil {
		return "", fmt.Errorf("runsc state: %w", err)
	}
	var state struct{ Status string }
	err = json.Unmarshal(output, &state)
	return state.Status, err
}

// SentryPID returns the host's process id of the guest's kernel.
func (c *Container) SentryPID() (int, error) {
	text, err := os.ReadFile(c.path("pid"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

func (c *Container) command(ctx context.Context, verb string, args ...string) *exec.Cmd {
	global := []string{
		"--root", c.Dir, "--shared-root", c.Shared,
		"--log", c.path(verb + ".log"), "--log-format=json", "--panic-log", c.path(crashLogName),
	}
	cmd := exec.CommandContext(ctx, filepath.Join(c.Engine, "runsc"), slices.Concat(global, c.Launch.Flags, []string{verb}, args, []string{c.ID})...)
	cmd.Dir, cmd.Env = "/", []string{}
	// A session of its own keeps a terminal's Ctrl-C from it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// runsc leaves the standard streams on /dev/null, since the guest inherits them and could fill a log.
func (c *Container) runsc(ctx context.Context, start func(*exec.Cmd) error, verb string, args ...string) error {
	cmd := c.command(ctx, verb, args...)
	if err := start(cmd); err != nil {
		return fmt.Errorf("gVisor could not be started: %w", err)
	}
	err := cmd.Wait()
	switch {
	case err == nil:
		return nil
	case cmd.ProcessState != nil && cmd.ProcessState.Exited() && ctx.Err() == nil:
		return errors.New("gVisor: " + c.takeError(verb, err))
	}
	return fmt.Errorf("runsc %s: %w", verb, errors.Join(err, ctx.Err()))
}

// takeError returns the first line of the last error in a command's log, and clears the log.
func (c *Container) takeError(verb string, exit error) string {
	message := fmt.Sprintf("runsc %s: %v", verb, exit)
	log, _ := os.ReadFile(c.path(verb + ".log"))
	_ = os.Remove(c.path(verb + ".log"))
	for entries := json.NewDecoder(bytes.NewReader(log)); ; {
		var entry struct{ Msg, Level string }
		if entries.Decode(&entry) != nil {
			return message[:min(len(message), maxErrorLen)]
		}
		if entry.Level == "error" {
			message, _, _ = strings.Cut(entry.Msg, "\n")
		}
	}
}
