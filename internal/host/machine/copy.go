package machine

import (
	"context"
	"errors"
	"fmt"

	"torpor/internal/base/fault"
	"torpor/internal/host/memimage"
	"torpor/internal/sandbox"
)

// Hibernate leaves the guest halted, with its disks and a memory image of that name durable. It
// gives up as soon as work ends. Unless the machine is then destroyed, call Continue, also after an error.
func (m *Machine) Hibernate(ctx, work context.Context, memory string) (bytes int64, err error) {
	dir := m.host.Data.Memory(memory)
	if err := m.beginImage(work, dir); err != nil {
		return 0, err
	}
	if err := m.halt(ctx); err != nil {
		return 0, err
	}
	// The network stack of a halted guest still acknowledges bytes, and the image would lack those
	// that arrived after the checkpoint.
	if err := m.link.SetDown(); err != nil {
		return 0, err
	}
	writing, stop := context.WithCancel(work)
	go memimage.WriteBehind(writing, dir)
	manifest, err := m.checkpoint(work, dir)
	stop()
	if err != nil {
		return 0, err
	}
	if bytes, err = m.sealWithDisks(work, dir, manifest); err == nil && manifest.Launch.PacksPages() {
		m.host.checkAhead(dir)
	}
	return bytes, err
}

// checkAhead checks a new image in the background, so that its wake need not. It drops errors, since the wake then checks again.
func (h *Host) checkAhead(dir string) {
	h.background.Go(func() {
		if image, err := memimage.Open(context.Background(), dir, &h.sound); err == nil {
			_ = image.CheckPages()
		}
	})
}

// sealWithDisks returns as soon as ctx ends, although a sync cannot be interrupted.
func (m *Machine) sealWithDisks(ctx context.Context, dir string, manifest memimage.Manifest) (int64, error) {
	var size int64
	results := make(chan error, 2)
	m.host.background.Go(func() { results <- m.SyncDisks() })
	sealed := make(chan struct{})
	m.seals.Store(dir, sealed)
	m.host.background.Go(func() {
		defer close(sealed)
		defer m.seals.Delete(dir)
		var err error
		size, err = m.seal(ctx, dir, manifest)
		results <- errors.Join(err, fault.Point("save.sealed"))
	})
	var failure error
	for range cap(results) {
		select {
		case err := <-results:
			failure = errors.Join(failure, err)
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
	return size, failure
}

// AwaitSeal waits until a Hibernate that gave up has stopped writing its image, which can then be removed.
func (m *Machine) AwaitSeal(memory string) {
	running, _ := m.seals.Load(m.host.Data.Memory(memory))
	if sealed, ok := running.(chan struct{}); ok {
		<-sealed
	}
}

// Snapshot copies the guest's memory and disk as they are at one instant. It gives up as soon as
// work ends. Once beforeHalt has succeeded it calls resume, which must call Continue, as soon as the guest
// need no longer stand still, also after an error.
func (m *Machine) Snapshot(ctx, work context.Context, to sandbox.Saved, beforeHalt, resume func() error) (bytes int64, err error) {
	dir := m.host.Data.Memory(to.Memory)
	if err := m.beginImage(work, dir); err != nil {
		return 0, err
	}
	release, err := m.copyAhead(work, dir)
	defer release()
	if err != nil {
		return 0, err
	}
	if err := beforeHalt(); err != nil {
		return 0, err
	}
	var manifest memimage.Manifest
	if err = m.halt(ctx); err == nil {
		manifest, err = m.checkpoint(work, dir)
	}
	if err == nil && to.Disk != "" { // Otherwise resume copies the disk.
		err = m.CopyDisk(to.Disk)
	}
	if err := errors.Join(err, resume()); err != nil {
		return 0, err
	}
	if bytes, err = m.seal(work, dir, manifest); err == nil && manifest.Launch.PacksPages() {
		m.keepAsBase(dir)
		m.tidyBase()
	}
	return bytes, errors.Join(err, fault.Point("copy.sealed"))
}

// FlushDisk writes out what the guest has written to its disk, and leaves out /scratch.
func (m *Machine) FlushDisk() error { return m.root.Sync() }

// CopyDisk copies the guest's files as they are at one instant. Writers wait meanwhile, so call FlushDisk first.
func (m *Machine) CopyDisk(name string) error {
	return errors.Join(m.root.CloneTo(name), fault.Point("copy.live-disk"))
}

// FilesVersion changes whenever the guest's disk does. It is empty if that cannot be told.
func (m *Machine) FilesVersion() string {
	if m.root.Sync() != nil {
		return ""
	}
	written, err := m.root.Written()
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%s/%d", m.instance, written)
}

// ChangesDir is the overlay directory of what the guest has changed. Its contents are untrusted.
func (m *Machine) ChangesDir() string { return m.root.Upper() }
