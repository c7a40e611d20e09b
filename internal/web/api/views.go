package api

import (
	"cmp"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

// sandboxView describes a sandbox. Lists and read-only keys get this view, so it has no token and no variable.
func (s *Server) sandboxView(sb sandbox.Sandbox) apiv1.Sandbox {
	return apiv1.Sandbox{
		ID: sb.ID, Name: sb.Name, Team: sb.Team, Labels: notNil(sb.Labels),
		State: apiv1.State(sb.State), Cause: string(sb.Cause), Hold: string(sb.Hold), Problem: sb.Problem,
		HasMemory: sb.State.Live() || sb.Saved.Memory != "", Boots: sb.Boots,
		Template: sb.Image.Name, TemplateID: sb.Image.TemplateID, Parent: sb.Parent,
		Engine: sb.Build.Engine, Agent: sb.Build.Agent,
		Worker: sb.Owner.Name, Pool: cmp.Or(sb.Where.Pool, sb.Owner.Pool), Region: sb.Region(), Domain: s.Domains.For(sb),
		Resources: resourcesView(sb.Resources),
		Policy: apiv1.Policy{
			AutoPause:      units.FormatDuration(sb.Policy.AutoPause),
			HibernateAfter: units.FormatDuration(sb.Policy.HibernateAfter),
			MaxRuntime:     units.FormatDuration(sb.Policy.MaxRuntime),
			AutoDelete:     units.FormatDuration(sb.Policy.AutoDelete),
			SnapshotEvery:  units.FormatDuration(sb.Policy.SnapshotEvery),
			SnapshotKeep:   sb.Policy.SnapshotKeep,
		},
		RuntimeLeft:  runtimeLeft(sb),
		Egress:       apiv1.Egress{NoInternet: sb.Egress.NoInternet, Allow: sb.Egress.Allow, Deny: sb.Egress.Deny},
		Secrets:      httpx.Map(sb.Egress.Secrets, grantView),
		PrivatePorts: sb.Ports.Private && !sb.Ports.SecretURLs, PublicPorts: !sb.Ports.Private,
		Volumes: httpx.Map(sb.Mounts, func(mount sandbox.Mount) apiv1.VolumeMount {
			return apiv1.VolumeMount{Volume: mount.Name, Path: mount.Path, ReadOnly: mount.ReadOnly}
		}),
		Hooks: apiv1.Hooks{
			OnStart: sb.Hooks.OnStart, OnPause: sb.Hooks.OnPause, OnResume: sb.Hooks.OnResume,
			Timeout: units.FormatDuration(sb.Hooks.Timeout),
		},
		CreatedAt: sb.CreatedAt, StateSince: sb.StateSince, LastUsedAt: sb.LastUsedAt,
		KeepAwakeUntil: ifFuture(sb.KeepAwakeUntil), TimeoutAt: sb.Timeout.EndAt,
		WakeAt: sb.WakeAt(), WakeFor: wakeFor(sb),
		DeleteAt: sb.DeleteAt, ArchivedAt: sb.Archive.At, Evicted: sb.Archive.Evicted, MemoryLostAt: sb.MemoryLostAt,
	}
}

func wakeFor(sb sandbox.Sandbox) string {
	if sb.WakeAt().IsZero() {
		return ""
	}
	return sb.Timer.Owner()
}

func runtimeLeft(sb sandbox.Sandbox) string {
	if sb.Policy.MaxRuntime == units.Never {
		return ""
	}
	left := sb.RuntimeLeft
	if sb.State == sandbox.Running {
		left -= time.Since(sb.StateSince)
	}
	return units.FormatDuration(max(left, 0))
}

func resourcesView(resources sandbox.Resources) apiv1.Resources {
	return apiv1.Resources{CPUs: resources.CPUs, MemoryBytes: resources.MemoryBytes, DiskBytes: resources.DiskBytes, Processes: resources.Processes}
}

func snapshotView(snapshot sandbox.Snapshot) apiv1.Snapshot {
	return apiv1.Snapshot{
		ID: snapshot.ID, Name: snapshot.Name, Team: snapshot.Team, SandboxID: snapshot.SandboxID, Reason: string(snapshot.Reason),
		HasMemory: snapshot.Saved.Memory != "", MemoryBytes: snapshot.Saved.MemoryBytes,
		Template: snapshot.Image.Name, Resources: resourcesView(snapshot.Resources), Engine: snapshot.Build.Engine,
		CreatedAt: snapshot.CreatedAt, ArchivedAt: snapshot.Archive.At, Evicted: snapshot.Archive.Evicted,
	}
}

func eventView(event sandbox.Event) apiv1.Event {
	return apiv1.Event{
		Seq: event.Seq, Time: event.Time, SandboxID: event.SandboxID, Team: event.Team, Type: string(event.Type),
		From: apiv1.State(event.From), To: apiv1.State(event.To), Cause: string(event.Cause),
		DurationMs: milliseconds(event.Duration), Error: event.Error, Detail: event.Detail, Key: event.Key,
	}
}

func ifFuture(t time.Time) time.Time {
	if t.After(time.Now()) {
		return t
	}
	return time.Time{}
}

// notNil makes an empty map {} in JSON.
func notNil(values map[string]string) map[string]string {
	if values == nil {
		return map[string]string{}
	}
	return values
}
