package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// A container that CreateGated has made is started by calls to its sentry, with no runsc command.
// Such a container always has this build's engine.

const markName = "may-have-run"

// restoreArgs is the engine's sentryapi.RestoreOpts.
type restoreArgs struct {
	HavePagesFile, Background bool
	ChainFiles                int

	files []*os.File
}

// BeginRestore has the sentry read an image, which it can do before the disks are mounted. Until
// FinishRestore the guest sends no packet and opens no file, whatever becomes of the server.
func (c *Container) BeginRestore(ctx context.Context, imageDir string) error {
	args := restoreArgs{HavePagesFile: true, Background: true}
	if err := args.openImage(imageDir); err != nil {
		args.close()
		return fmt.Errorf("open memory image: %w", err)
	}
	mark, err := c.makeMark()
	if err != nil {
		args.close()
		return err
	}
	args.files = append(args.files, mark)
	c.restored = make(chan error, 1)
	// The call ends with the sentry at the latest.
	go func() {
		defer args.close()
		c.restored <- c.callToStart(context.WithoutCancel(ctx), "containerManager.Restore", args, args.files...)
	}()
	return nil
}

// FinishRestore starts the guest of BeginRestore, whose pages go on loading after it returns.
func (c *Container) FinishRestore(ctx context.Context) error {
	if err := c.callWithFiles(ctx, "containerManager.GoAhead", nil, nil, nil); err != nil {
		select {
		case failure := <-c.restored:
			return errors.Join(failure, err)
		default:
			return err
		}
	}
	select {
	case err := <-c.restored:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (a *restoreArgs) close() { closeAll(a.files) }

// openImage opens the files in the order in which the sentry takes them.
func (a *restoreArgs) openImage(dir string) error {
	tree, err := openReadOnly(dir)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	for _, name := range []string{stateName, metadataName} {
		file, err := openIn(tree, name)
		if err != nil {
			return err
		}
		a.files = append(a.files, file)
	}
	chain, err := openChain(tree)
	a.files, a.ChainFiles = append(a.files, chain...), len(chain)
	return err
}

// openReadOnly opens dir on a read-only copy of its mount, since the sentry could otherwise open its
// files again for writing. Like runsc, it goes without before Linux 5.12.
func openReadOnly(dir string) (int, error) {
	tree, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return -1, err
	}
	err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	if err != nil && !errors.Is(err, unix.ENOSYS) {
		return -1, errors.Join(err, unix.Close(tree))
	}
	return tree, nil
}

// makeMark makes the file of MayHaveRun. It appears only when it is whole, since an empty one means yes.
func (c *Container) makeMark() (*os.File, error) {
	mark, err := os.Create(c.path(markName + ".partial"))
	if err != nil {
		return nil, err
	}
	if _, err = mark.WriteString("not yet\n"); err == nil {
		err = os.Rename(mark.Name(), c.path(markName))
	}
	if err != nil {
		return nil, errors.Join(err, mark.Close())
	}
	return mark, nil
}

func (c *Container) callToStart(ctx context.Context, method string, arg any, files ...*os.File) error {
	return likeRunsc(c.callWithFiles(ctx, method, arg, nil, files))
}

// likeRunsc words a refusal as runsc would.
func likeRunsc(err error) error {
	if refused, ok := errors.AsType[*refusal](err); ok {
		line, _, _ := strings.Cut(refused.text, "\n")
		return errors.New("gVisor: " + line[:min(len(line), maxErrorLen)])
	}
	return err
}

// AwaitStart returns once a restore that an earlier server asked the sentry for has started the guest.
// It fails if that server died before FinishRestore.
func (c *Container) AwaitStart(ctx context.Context) error {
	err := c.callWithFiles(ctx, "containerManager.AwaitStart", nil, nil, nil)
	if refused, ok := errors.AsType[*refusal](err); ok && refused.text == "unknown method" {
		return nil // An older engine is only ever started by runsc.
	}
	return err
}
