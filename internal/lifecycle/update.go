package lifecycle

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"torpor/internal/host/network"
	"torpor/internal/sandbox"
)

// Update changes a sandbox's settings without waking it.
func (m *Manager) Update(ctx context.Context, ref string, change sandbox.Change) (sandbox.Sandbox, error) {
	changed, err := validateChange(change)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	return m.command(ctx, ref, func(ctx context.Context, c *controller, before sandbox.Sandbox) error {
		if err := sandbox.ValidateLabels(mergeLabels(before.Labels, change.Labels)); err != nil {
			return err
		}
		guest := c.liveGuest()
		rewire := guest != nil && change.Egress != nil
		if rewire {
			if err := guest.machine.SetEgress(*change.Egress); err != nil {
				return err
			}
		}
		err := c.update(ctx, strings.Join(changed, ", "), func(sb *sandbox.Sandbox) { applyChange(sb, change) })
		if err != nil && rewire {
			return errors.Join(err, guest.machine.SetEgress(before.Egress))
		}
		return err
	})
}

// validateChange names what changes, for the event. Timeouts have none, as some clients set one
// every few seconds.
func validateChange(change sandbox.Change) (changed []string, err error) {
	if len(change.Labels) > 0 {
		changed = append(changed, "labels")
	}
	if change.Egress != nil {
		changed, err = append(changed, "outbound rules"), network.Validate(*change.Egress)
	}
	if change.PublicPorts != nil {
		changed = append(changed, "ports")
	}
	if change.Policy != nil {
		changed, err = append(changed, "policy"), errors.Join(err, change.Policy.Validate())
	}
	if change.Timeout != nil && *change.Timeout < 0 {
		err = errors.Join(err, sandbox.Errorf(sandbox.Invalid, "the timeout must not be negative"))
	}
	return changed, err
}

func mergeLabels(labels map[string]string, changes map[string]*string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, labels)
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
		sb.Labels = mergeLabels(sb.Labels, change.Labels)
	}
	if change.Egress != nil {
		sb.Egress = *change.Egress
	}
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
