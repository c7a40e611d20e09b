package build

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/stepmount"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
	"torpor/internal/team/quota"
	"torpor/internal/template/builtin"
	"torpor/internal/template/layer"
)

// Sandboxes is the part of the lifecycle manager that templates use.
type Sandboxes interface {
	Create(context.Context, sandbox.Request) (sandbox.Sandbox, bool, error)
	Get(ctx context.Context, ref string) (sandbox.Sandbox, error)
	Acquire(ctx context.Context, ref string) (*lifecycle.Pin, error)
	ExportChanges(ctx context.Context, ref string, export func(upperDir string) error) error
	Snapshot(ctx context.Context, ref string, options lifecycle.SnapshotOptions) (sandbox.Snapshot, error)
	Delete(ctx context.Context, ref string) error
	DeleteSnapshot(ctx context.Context, ref string) error
}

const scriptPath = sandbox.ScratchDir + "/torpor-step"

// Command is a step that runs in a sandbox. Exactly one of Args, Line and Script is set.
type Command struct {
	Args []string
	// Line is run by a login shell.
	Line string
	// Script begins with #!.
	Script string

	User, Dir string
	// Env is added to the state's.
	Env        map[string]string
	NoInternet bool
	Mounts     Mounts
	// PassingEnv is also added, but a change to it does not make the step run again.
	PassingEnv map[string]string `json:"-"`
}

// Run runs a command in a new sandbox, and keeps the files that it changed.
func (b *Builder) Run(ctx context.Context, state *State, c Command) error {
	if err := b.makeRoom(ctx, state); err != nil {
		return err
	}
	inputs := []any{"run", c, state.Env}
	key, err := stepKey(b.teamScope(), state.Layers, []any{"cache mounts", inputs})
	if err != nil {
		return err
	}
	c.Mounts.cacheKey = key
	return b.stepWith(ctx, state, inputs,
		func(work string) error { return b.fillByRunning(ctx, *state, c, work) },
		func() (bool, error) { return b.restoreCacheMounts(ctx, c.Mounts) })
}

func (b *Builder) fillByRunning(ctx context.Context, state State, c Command, work string) error {
	if err := b.View(state, func(tree *layer.Tree) error { return checkBootable(tree, c.User) }); err != nil {
		return err
	}
	// With no working directory, a command that names none starts in its user's home.
	image := sandbox.Image{Layers: slices.Concat(state.Layers, b.layersOf(c.Mounts)), Env: state.Env, User: Root}
	request := sandbox.Request{Image: &image, Resources: b.Resources.Or(state.Resources), Egress: sandbox.Egress{NoInternet: c.NoInternet}}
	return b.inSandbox(ctx, request,
		func(guest *agentclient.Client) error {
			return b.withMounts(ctx, guest, c.Mounts, func() error { return b.runCommand(ctx, guest, c) })
		},
		func(id string) error {
			return b.Sandboxes.ExportChanges(ctx, id, func(upperDir string) error {
				if err := b.keepChanges(ctx, upperDir, work); err != nil {
					return err
				}
				return b.keepCacheMounts(ctx, upperDir, c.Mounts)
			})
		})
}

// inSandbox makes a hidden sandbox, uses it, saves it, and deletes it whatever happens.
func (b *Builder) inSandbox(ctx context.Context, request sandbox.Request, use func(*agentclient.Client) error, save func(id string) error) (err error) {
	request.Team, request.Hidden = b.Team, true
	request.Policy = sandbox.Policy{AutoPause: units.Never, HibernateAfter: units.Never}
	sb, err := b.create(ctx, request)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Sandboxes.Delete(context.WithoutCancel(ctx), sb.ID)) }()
	lease, err := b.Sandboxes.Acquire(ctx, sb.ID)
	if err != nil {
		return err
	}
	err = use(lease.Agent)
	lease.Release()
	if err != nil {
		return err
	}
	return save(sb.ID)
}

// create waits a while for room within the team's quota, which the sandboxes of an evaluation may have filled.
func (b *Builder) create(ctx context.Context, request sandbox.Request) (sandbox.Sandbox, error) {
	const patience, poll = 10 * time.Minute, 250 * time.Millisecond
	for began, told := time.Now(), false; ; told = true {
		// A create that its caller gave up on would leave a sandbox that nobody deletes.
		sb, _, err := b.Sandboxes.Create(context.WithoutCancel(ctx), request)
		if !quota.IsPassing(err) || time.Since(began) > patience || !wait.For(ctx, poll) {
			return sb, err
		}
		if !told {
			b.Log.Notef(LevelInfo, "Waiting for up to %s, since %v.", units.FormatDuration(patience), err)
		}
	}
}

func (b *Builder) runCommand(ctx context.Context, guest *agentclient.Client, c Command) error {
	command := agentclient.Command{Args: c.Args, Line: c.Line, Login: c.Line != "", User: c.User, Dir: c.Dir, Env: map[string]string{}, Output: b.Log}
	maps.Copy(command.Env, c.Env)
	maps.Copy(command.Env, c.PassingEnv)
	if c.Script != "" {
		command.Args = []string{scriptPath}
		if _, err := guest.Upload(ctx, agentclient.File{Path: scriptPath, User: Root, Mode: 0o755}, strings.NewReader(c.Script)); err != nil {
			return fmt.Errorf("upload script: %w", err)
		}
	}
	code, err := guest.Run(ctx, command)
	if refusal, ok := errors.AsType[*sandbox.Error](err); ok {
		return refusal // without the protocol's code before it
	}
	if err == nil && code != 0 {
		err = sandbox.Errorf(sandbox.Invalid, "the command %s", exited(code))
	}
	return err
}

func exited(code int) string {
	const killed = 137
	if code == killed {
		return "exited with code 137, which often means that it ran out of memory: try a larger --memory"
	}
	return fmt.Sprintf("exited with code %d", code)
}

// copyChanges copies those entries that a guest wrote whose absolute names are wanted. Only the kernel can have made the
// whiteouts and marks among them: a guest's attempts at them are refused or escaped on their way through the overlay.
func copyChanges(ctx context.Context, upperDir string, writer *layer.Writer, wanted func(name string) bool) error {
	changes, err := layer.Open(upperDir)
	if err != nil {
		return err
	}
	defer changes.Close()
	writer.Raw = true
	return changes.Walk("/", func(entry *tar.Header, contents io.Reader) error {
		if entry.Name != "." && !wanted("/"+entry.Name) {
			return skip(entry)
		}
		return writer.Add(ctx, entry, contents)
	})
}

func (b *Builder) keepChanges(ctx context.Context, upperDir, work string) error {
	return b.fillNew(work, func(writer *layer.Writer) error {
		if err := copyChanges(ctx, upperDir, writer, func(name string) bool { return name != stepmount.Dir }); err != nil {
			return err
		}
		// Steps often clear /tmp. An empty /tmp would be put in memory for the next step.
		const keep = "tmp/.keep"
		if info, err := writer.Tree.Lstat("tmp"); err == nil && info.IsDir() {
			return writer.WriteFile(ctx, keep, 0o644, builtin.GuestFiles()[keep])
		}
		return nil
	})
}
