package machine

import "context"

// Written returns the bytes that have reached the guest's disks in this life of it, and those that
// are still on their way to any disk. What cannot be read counts as nothing.
func (m *Machine) Written() (flushed, unflushed int64) {
	root, _ := m.root.Written()
	scratch, _ := m.scratch.Written()
	return root + scratch, m.group.Unflushed()
}

// ImageBytes is about the size that the guest's memory image would have.
func (m *Machine) ImageBytes() int64 {
	resident := m.Usage().MemoryBytes
	if m.image != nil && m.sentry.Holding(m.image.Pages)() {
		resident = max(resident, m.image.PagesBytes())
	}
	return resident + m.heldDeleted()
}

// Brake is Freeze for a caller that cannot wait for other changes to end. It leaves alone a guest
// that is being saved or ended, whose processes stand still anyway.
func (m *Machine) Brake(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.clockStopped {
		return nil
	}
	return m.group.Freeze(ctx)
}
