package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"torpor/internal/host/network"
	"torpor/internal/host/proxy"
	"torpor/internal/sandbox"
)

// reconfigureTimeout is how long a change of variables waits for the guest's agent.
const reconfigureTimeout = 30 * time.Second

// Update changes a sandbox's settings, all or none, without waking it. A change of pool or region may move it.
func (m *Manager) Update(ctx context.Context, ref string, change sandbox.Change) (sandbox.Sandbox, error) {
	changed, err := validateChange(change)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	if change.Name != nil {
		unlock, err := m.claimName(ctx, ref, *change.Name)
		if err != nil {
			return sandbox.Sandbox{}, err
		}
		defer unlock()
	}
	adjust, leaves := m.adjustment(change), false
	sb, err := m.do(ctx, ref, turn{}, func(ctx context.Context, c *controller) error {
		before, after := c.current(), c.current()
		adjust(&after)
		size := change.Resources.Or(before.Resources)
		// An expired sandbox may only be resized, which its recovery may need.
		if before.State == sandbox.Expired && (size == before.Resources || len(changed) > 0) {
			return before.Refusal()
		}
		if err := m.validateMerged(after, change); err != nil {
			return err
		}
		if change.Pool != nil || change.Region != nil {
			if size != before.Resources {
				return sandbox.Errorf(sandbox.Invalid, "a sandbox cannot be moved and resized at once: do one, and then the other")
			}
			var err error
			if leaves, err = c.mustLeave(ctx, after); leaves || err != nil {
				return err
			}
		}
		if size != before.Resources {
			return c.resize(ctx, size, strings.Join(append(changed, describeSize(size)), ", "), adjust)
		}
		guest := c.liveGuest()
		err := tellGuest(ctx, guest, after, change)
		if err == nil {
			err = c.update(ctx, strings.Join(changed, ", "), adjust)
		}
		if err != nil {
			c.logFailure("undo a change of settings", tellGuest(ctx, guest, before, change))
		}
		return err
	})
	if err == nil && leaves {
		return m.relocate(ctx, sb.ID, change, strings.Join(changed, ", "))
	}
	return sb, err
}

// adjustment returns the function that makes a change to a record.
func (m *Manager) adjustment(change sandbox.Change) func(*sandbox.Sandbox) {
	return func(sb *sandbox.Sandbox) {
		applyChange(sb, change)
		*sb = sb.Sealed(m.opts.Keys.Seal)
	}
}

// claimName refuses a name that another sandbox has, and keeps this host from giving it out until unlock is called.
func (m *Manager) claimName(ctx context.Context, ref, name string) (unlock func(), err error) {
	sb, err := m.Get(ctx, ref)
	if err != nil {
		return nil, err
	}
	if unlock, err = m.nameLocks.Lock(ctx, sb.Team+"/"+name); err != nil {
		return nil, err
	}
	other, found, err := m.named(ctx, sandbox.Request{Team: sb.Team, Name: name})
	if err == nil && found && other.ID != sb.ID {
		err = sandbox.Errorf(sandbox.Conflict, "%s already names sandbox %s: choose another name, or rename that one first", name, other.ID)
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// tellGuest gives a live guest those settings of sb that a change touches, and that take effect at once.
func tellGuest(ctx context.Context, guest *Guest, sb sandbox.Sandbox, change sandbox.Change) (err error) {
	if guest == nil {
		return nil
	}
	if change.Egress != nil || change.Secrets != nil {
		err = guest.machine.SetEgress(sb.Egress)
	}
	// Secrets bring variables, and they and E2B's rules bring an authority to trust.
	if err != nil || len(change.Env) == 0 && change.Secrets == nil && (!change.Routes || len(sb.Egress.Headers) == 0) {
		return err
	}
	if sb.State == sandbox.Paused {
		if err := guest.machine.Thaw(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, guest.machine.Freeze(ctx)) }()
	}
	limited, cancel := context.WithTimeout(ctx, reconfigureTimeout)
	defer cancel()
	return guest.machine.Reconfigure(limited, sb)
}

// validateMerged checks what a change has added to. It leaves alone what an earlier server may have allowed.
func (m *Manager) validateMerged(sb sandbox.Sandbox, change sandbox.Change) error {
	if _, err := proxy.ParseRewrites(sb.Egress); err != nil {
		return err
	}
	if err := sandbox.ValidateLabels(sb.Labels); err != nil || len(change.Env) == 0 {
		return err
	}
	env, _ := m.opts.Keys.OpenAll(sb.Env)
	return sandbox.ValidateEnv(env)
}

// validateChange names what changes, for the event. Timeouts have none, as some clients set one
// every few seconds.
func validateChange(change sandbox.Change) (changed []string, err error) {
	err = errors.Join(change.Resources.Validate(), change.Hooks.Validate())
	if change.Name != nil {
		changed = append(changed, "name")
		if *change.Name != "" {
			err = errors.Join(err, sandbox.ValidateName(*change.Name))
		}
	}
	if len(change.Labels) > 0 {
		changed = append(changed, "labels")
	}
	if len(change.Env) > 0 {
		changed = append(changed, "variables")
	}
	// This also keeps a caller from having a sealed text opened, by giving it as a value.
	for name, value := range change.Env {
		if value != nil {
			err = cmp.Or(err, sandbox.ValidateVariable(name, *value))
		}
	}
	if change.Secrets != nil {
		changed, err = append(changed, "secrets"), errors.Join(err, network.Validate(sandbox.Egress{Secrets: *change.Secrets}))
	}
	if change.Hooks != (sandbox.HookChange{}) {
		changed = append(changed, "hooks")
	}
	if change.Egress != nil {
		changed, err = append(changed, "outbound rules"), errors.Join(err, network.Validate(*change.Egress))
	}
	if change.PublicPorts != nil {
		changed = append(changed, "ports")
	}
	if change.Policy != nil {
		changed, err = append(changed, "policy"), errors.Join(err, change.Policy.Validate())
	}
	if change.Pool != nil || change.Region != nil {
		changed, err = append(changed, "place"), errors.Join(err, change.ApplyWhere(sandbox.Where{}).Validate())
	}
	if change.Timeout != nil && *change.Timeout < 0 {
		err = errors.Join(err, sandbox.Errorf(sandbox.Invalid, "the timeout must not be negative"))
	}
	return changed, err
}

// merge sets the changes that have a value, and removes the others.
func merge(values map[string]string, changes map[string]*string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, values)
	for key, value := range changes {
		if value == nil {
			delete(merged, key)
		} else {
			merged[key] = *value
		}
	}
	return merged
}

func applyChange(sb *sandbox.Sandbox, change sandbox.Change) {
	now := time.Now()
	if len(change.Labels) > 0 {
		sb.Labels = merge(sb.Labels, change.Labels)
	}
	if len(change.Env) > 0 {
		sb.Env = merge(sb.Env, change.Env)
	}
	sb.Name, sb.Hooks = *cmp.Or(change.Name, &sb.Name), change.Hooks.Apply(sb.Hooks)
	sb.Egress, sb.Where = change.ApplyEgress(sb.Egress), change.ApplyWhere(sb.Where)
	if change.PublicPorts != nil {
		sb.Ports = sb.Ports.WithPublic(*change.PublicPorts)
	}
	if change.Timeout != nil {
		sb.Timeout.EndAt, sb.Timeout.Length = now.Add(*change.Timeout), *change.Timeout
	}
	if change.Policy == nil {
		return
	}
	sb.Policy = change.Policy.Or(sb.Policy)
	if change.Policy.MaxRuntime != 0 {
		setRuntime(sb, sb.Policy.MaxRuntime, now)
		if sb.Hold == sandbox.HoldRuntime {
			sb.Hold = sandbox.HoldPause
		}
	}
}
