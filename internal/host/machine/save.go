package machine

import (
	"context"
	"errors"
	"os"
	"regexp"

	"golang.org/x/sync/errgroup"

	"torpor/internal/base/fault"
	"torpor/internal/base/units"
	"torpor/internal/host/cgroup"
	"torpor/internal/host/memimage"
	"torpor/internal/sandbox"
)

// smallDeletedBytes fit within the kernel's own allowance.
const smallDeletedBytes = 8 * units.MiB

// halt stops the guest's processes and leaves its kernel running, since the kernel does the saving.
// Unless the machine is then destroyed, call Continue, also after an error.
func (m *Machine) halt(ctx context.Context) error {
	m.stopTenantClock()
	if err := m.group.Thaw(); err != nil {
		return err
	}
	return errors.Join(m.container.Pause(ctx), fault.Point("save.halted"))
}

// Continue lets a guest go on after a save, by this server or an earlier one.
func (m *Machine) Continue(ctx context.Context) error {
	if err := errors.Join(m.link.SetUp(), m.group.Thaw()); err != nil {
		return err
	}
	if err := m.container.Resume(ctx); err != nil {
		if status, _ := m.container.Status(ctx); status != "running" {
			return err
		}
	}
	m.startTenantClock()
	return nil
}

// beginImage makes the directory of an image, with the packs that it may share. The guest may be running.
func (m *Machine) beginImage(ctx context.Context, dir string) error {
	// A new checksum would vouch for pages that were damaged when they were loaded.
	if err := m.CheckPages(); err != nil {
		return err
	}
	if err := errors.Join(m.lendMemory(dir, 0), os.MkdirAll(dir, 0o700)); err != nil || !m.container.Launch.PacksPages() {
		return err
	}
	m.base.Check(ctx)
	return m.base.Begin(dir)
}

// checkpoint writes a halted guest's memory to the directory of beginImage, and returns the manifest with which
// to seal it.
func (m *Machine) checkpoint(ctx context.Context, dir string) (memimage.Manifest, error) {
	manifest := memimage.Manifest{Build: m.build, Launch: m.container.Launch}
	if deleted := m.heldDeleted(); deleted > smallDeletedBytes {
		if _, available, err := cgroup.HostMemory(); err == nil && available < 2*deleted {
			return manifest, sandbox.Errorf(sandbox.Exhausted, "the host has too little free memory to save the %s of deleted files that the sandbox holds open: close them, or hibernate with --files-only", units.FormatSize(deleted))
		}
		manifest.DeletedBytes = deleted
		if err := m.lendMemory(dir, deleted); err != nil {
			return manifest, err
		}
	}
	if err := fault.Point("save.checkpoint"); err != nil {
		return manifest, err
	}
	save := m.container.Checkpoint
	if manifest.Launch.PacksPages() {
		save = m.container.SavePack
	}
	return manifest, errors.Join(nameUnsavable(save(ctx, dir)), fault.Point("save.checkpointed"))
}

// seal completes what checkpoint wrote. The guest may be running.
func (m *Machine) seal(ctx context.Context, dir string, manifest memimage.Manifest) (int64, error) {
	if manifest.Launch.PacksPages() {
		if err := memimage.Advance(dir); err != nil {
			return 0, err
		}
	}
	size, err := memimage.Seal(ctx, dir, manifest)
	return size, m.base.DropIfDamaged(err)
}

// unsavable finds the engine's words for an object of the guest's that it cannot save.
var unsavable = regexp.MustCompile(`cannot save the .*`)

// nameUnsavable turns such a refusal into an error that the tenant sees, since only the tenant can cure it.
func nameUnsavable(err error) error {
	if err == nil || !unsavable.MatchString(err.Error()) {
		return err
	}
	return sandbox.Errorf(sandbox.Conflict, "%s; close it, or use --files-only", unsavable.FindString(err.Error()))
}

func (m *Machine) heldDeleted() int64 {
	return m.sentry.DeletedBytes(m.host.Data.Memory(""), m.container.Launch.SkipsHoles())
}

// lendMemory makes room for an image, which is charged to the guest's cgroup until it has been written out.
func (m *Machine) lendMemory(dir string, deletedBytes int64) error {
	m.limitMu.Lock()
	defer m.limitMu.Unlock()
	m.lentFor, m.deletedBytes = dir, max(m.deletedBytes, deletedBytes)
	return m.group.SetMemory(2 * m.memoryLimit())
}

// RestoreLimit takes back the memory that checkpoint lent, once the memory image is sealed or removed.
// It may run at any time, and leaves alone the memory of a later checkpoint.
func (m *Machine) RestoreLimit(memory string) error {
	m.limitMu.Lock()
	defer m.limitMu.Unlock()
	if m.lentFor != m.host.Data.Memory(memory) {
		return nil
	}
	return m.group.SetMemory(m.memoryLimit())
}

// SyncDisks makes all that the guest has written durable.
func (m *Machine) SyncDisks() error {
	var work errgroup.Group
	work.Go(m.root.Sync)
	work.Go(m.scratch.Sync)
	return errors.Join(work.Wait(), fault.Point("save.synced"))
}
