package gvisor

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// CreateGated starts the container's processes, and has them do all that depends on neither files nor
// memory. They wait for OpenGate before they look at any path of the bundle's mounts. See gate.patch
// and work-ahead.patch in engine/patches.
func (c *Container) CreateGated(ctx context.Context) (err error) {
	if c.gate, err = os.OpenFile(c.path("gate"), os.O_CREATE|os.O_RDONLY, 0o600); err != nil {
		return err
	}
	if err := unix.Flock(int(c.gate.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	c.created = true
	return c.runsc(ctx, c.Spawn, "create", "--bundle", c.Dir, "--pid-file", c.path("pid"))
}

// Created reports whether CreateGated has started the container's processes.
func (c *Container) Created() bool { return c.created }

// OpenGate lets the processes of CreateGated go on. It does nothing to a container without a gate.
func (c *Container) OpenGate() error {
	gate := c.gate
	c.gate = nil
	if gate == nil {
		return nil
	}
	// Closing alone would leave the lock to any child that is between fork and exec.
	return errors.Join(unix.Flock(int(gate.Fd()), unix.LOCK_UN), gate.Close())
}
