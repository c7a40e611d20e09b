package e2b

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
	"torpor/internal/web/httpx"
)

const (
	defaultTimeout     = 300 * time.Second
	maxSeconds         = 100 * 365 * 24 * 60 * 60
	healthCheckTimeout = 10 * time.Second
)

func (h *Handler) sandboxRoutes() []Route {
	return []Route{
		{"POST /sandboxes", Write, h.create},
		{"POST /v2/sandboxes", Write, h.create},
		{"GET /sandboxes", Read, h.listRunning},
		{"GET /v2/sandboxes", Read, h.list},
		{"GET /sandboxes/{id}", Read, h.withSandbox(h.info)},
		{"DELETE /sandboxes/{id}", Write, h.kill},
		{"POST /sandboxes/{id}/connect", Write, h.withSandbox(h.connect)},
		{"POST /v2/sandboxes/{id}/connect", Write, h.withSandbox(h.connect)},
		{"POST /sandboxes/{id}/resume", Write, h.withSandbox(h.resume)},
		{"POST /sandboxes/{id}/pause", Write, h.withSandbox(h.pause)},
		{"POST /sandboxes/{id}/timeout", Write, h.withSandbox(h.setTimeout)},
		{"POST /sandboxes/{id}/refreshes", Write, h.withSandbox(h.refresh)},
		{"PUT /sandboxes/{id}/paused-retention", Write, h.withSandbox(h.setRetention)},
		{"PUT /sandboxes/{id}/network", Write, h.withSandbox(h.updateNetwork)},
		{"GET /sandboxes/{id}/metrics", Read, h.withSandbox(h.metrics)},
		{"GET /sandboxes/{id}/logs", Read, h.withSandbox(h.logs)},
		{"GET /v2/sandboxes/{id}/logs", Read, h.withSandbox(h.searchLogs)},
		{"POST /sandboxes/{id}/fork", Write, h.withSandbox(h.fork)},
		{"POST /sandboxes/{id}/snapshots", Write, h.withSandbox(h.createSnapshot)},
		{"GET /snapshots", Read, h.listSnapshots},
	}
}

// withSandbox finds the sandbox that the path names. An expired sandbox is not found, since its client asked for a
// kill at the timeout.
func (h *Handler) withSandbox(handle func(http.ResponseWriter, *http.Request, sandbox.Sandbox) error) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		sb, err := h.Sandboxes.Get(r.Context(), r.PathValue("id"))
		if err != nil {
			return err
		}
		if sb.State == sandbox.Expired {
			return sb.Refusal()
		}
		return handle(w, r, sb)
	}
}

func (h *Handler) info(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	detail := h.detailOf(r.Context(), sb)
	detail.AccessToken = h.Keys.Token(r.Context(), auth.AccessScope(sb))
	return writeJSON(w, http.StatusOK, detail)
}

// kill also deletes a sandbox that has expired, since its caller wants the data gone.
func (h *Handler) kill(w http.ResponseWriter, r *http.Request) error {
	return httpx.NoContent(w, h.Sandboxes.Delete(r.Context(), r.PathValue("id")))
}

type connectRequest struct {
	Timeout *int64 `json:"timeout"`
	Memory  *bool  `json:"memory"`
	sizeRequest
}

func (h *Handler) connect(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	var body connectRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	return h.wake(w, r, sb, body)
}

// resume is how older clients connect. They take a conflict to mean that the sandbox was already running.
func (h *Handler) resume(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	var body struct {
		connectRequest
		AutoPause *bool `json:"autoPause"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	if sb.Hold == sandbox.HoldNone {
		return sandbox.Errorf(sandbox.Conflict, "sandbox %s is already running", sb.ID)
	}
	if isTrue(body.AutoPause) && sb.Timeout.Action == sandbox.Expire {
		return unsupported("autoPause on resume", "choose it when you create the sandbox")
	}
	return h.wake(w, r, sb, body.connectRequest)
}

func (h *Handler) wake(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox, body connectRequest) error {
	timeout, err := readTimeout("timeout", body.Timeout, defaultTimeout)
	if err != nil {
		return err
	}
	size, err := body.resources()
	if err != nil {
		return err
	}
	if size.Or(sb.Resources) != sb.Resources {
		if _, err := h.Sandboxes.Update(r.Context(), sb.ID, sandbox.Change{Resources: size}); err != nil {
			return err
		}
	}
	sb, wasHeld, err := h.Sandboxes.Resume(r.Context(), sb.ID, lifecycle.ResumeOptions{AtLeast: timeout, FromDisk: isFalse(body.Memory)})
	if err != nil {
		return err
	}
	if wasHeld {
		return writeJSON(w, http.StatusCreated, h.connectionOf(r.Context(), sb))
	}
	return writeJSON(w, http.StatusOK, h.connectionOf(r.Context(), sb))
}

func (h *Handler) pause(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	var body struct {
		Memory              *bool `json:"memory"`
		RequireHealthyGuest bool  `json:"requireHealthyGuest"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	if body.RequireHealthyGuest && sb.Hold == sandbox.HoldNone {
		if err := h.checkGuest(r.Context(), sb); err != nil {
			return err
		}
	}
	_, changed, err := h.Sandboxes.Pause(r.Context(), sb.ID, lifecycle.PauseOptions{FilesOnly: isFalse(body.Memory)})
	switch {
	case sandbox.KindOf(err) == sandbox.Conflict: // Clients would read a conflict as "already paused".
		return sandbox.Errorf(sandbox.Unavailable, "%v", err)
	case err != nil:
		return err
	case !changed:
		return sandbox.Errorf(sandbox.Conflict, "sandbox %s is already paused", sb.ID)
	}
	return httpx.NoContent(w, nil)
}

func (h *Handler) checkGuest(ctx context.Context, sb sandbox.Sandbox) error {
	pin, err := h.Sandboxes.Acquire(ctx, sb.ID)
	if err != nil {
		return err
	}
	defer pin.Release()
	ctx, cancel := context.WithTimeout(ctx, healthCheckTimeout)
	defer cancel()
	if _, err := pin.Agent.Metrics(ctx); err != nil {
		return sandbox.Errorf(sandbox.Unavailable, "sandbox %s does not answer, so it was not paused", sb.ID)
	}
	return nil
}

func (h *Handler) setTimeout(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	var body struct {
		Timeout *int64 `json:"timeout"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	if body.Timeout == nil {
		return sandbox.Errorf(sandbox.Invalid, "timeout is required")
	}
	timeout, err := readTimeout("timeout", body.Timeout, 0)
	if err != nil {
		return err
	}
	return h.moveDeadline(w, r, sb, timeout)
}

// refresh moves the deadline, but only later.
func (h *Handler) refresh(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	var body struct {
		Duration *int64 `json:"duration"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	duration, err := readTimeout("duration", body.Duration, defaultTimeout)
	if err != nil {
		return err
	}
	if time.Until(endOf(sb)) >= duration {
		return httpx.NoContent(w, nil)
	}
	return h.moveDeadline(w, r, sb, duration)
}

func (h *Handler) moveDeadline(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox, timeout time.Duration) error {
	// A sleeping sandbox that any request would wake counts as running.
	if refusal := sb.Refusal(); refusal != nil {
		return sandbox.Errorf(sandbox.NotFound, "%v", refusal)
	}
	return h.update(w, r, sb, sandbox.Change{Timeout: &timeout})
}

func (h *Handler) setRetention(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	var body retentionRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	retention, err := body.autoDelete()
	if err != nil {
		return err
	}
	return h.update(w, r, sb, sandbox.Change{Policy: &sandbox.Policy{AutoDelete: cmp.Or(retention, units.Never)}})
}

func (h *Handler) update(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox, change sandbox.Change) error {
	_, err := h.Sandboxes.Update(r.Context(), sb.ID, change)
	return httpx.NoContent(w, err)
}

// readTimeout converts seconds to a duration. It turns 0 into a millisecond, since elsewhere a zero timeout means
// none.
func readTimeout(name string, seconds *int64, fallback time.Duration) (time.Duration, error) {
	if seconds == nil {
		return fallback, nil
	}
	if *seconds < 0 || *seconds > maxSeconds {
		return 0, sandbox.Errorf(sandbox.Invalid, "%s must be from 0 seconds to 100 years", name)
	}
	return max(time.Duration(*seconds)*time.Second, time.Millisecond), nil
}

func isTrue(flag *bool) bool  { return flag != nil && *flag }
func isFalse(flag *bool) bool { return flag != nil && !*flag }
