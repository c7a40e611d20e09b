package machine

import (
	"errors"

	"torpor/internal/sandbox"
)

// damageFound returns the damage in its memory image that ended the guest's kernel, or nil.
func (m *Machine) damageFound() error {
	what, found := m.container.Damage()
	if !found {
		return nil
	}
	return sandbox.Errorf(sandbox.Damaged, "the memory image is damaged: %s", what)
}

// withDamage marks a failed start as one that a boot from disk gets round, if damage caused it.
func (m *Machine) withDamage(err error) error {
	return errors.Join(asDamagedMemory(m.damageFound()), err)
}
