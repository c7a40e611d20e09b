package e2b

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"net/http"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

const (
	// templateWaitTimeout is under the 60 s after which clients give up, so that they learn why a create failed.
	templateWaitTimeout = 50 * time.Second
	minRetention        = 60 * 60
	// mcpTemplate is what the SDKs ask for when they are given mcp and no template.
	mcpTemplate = "mcp-gateway"
)

type createRequest struct {
	TemplateID string            `json:"templateID"`
	Metadata   map[string]string `json:"metadata"`
	EnvVars    map[string]string `json:"envVars"`
	sizeRequest
	lifecycleRequest
	retentionRequest
	AllowInternetAccess *bool          `json:"allow_internet_access"`
	Network             networkRequest `json:"network"`
	VolumeMounts        []volumeMount  `json:"volumeMounts"`
	// Secure asks for an access token, which every sandbox has.
	Secure bool `json:"secure"`
	// MCP is not read: the SDK starts the gateway itself, with a command. It may hold keys, so it is never logged.
	MCP map[string]any `json:"mcp"`
	IAM struct {
		Tokens map[string]any `json:"tokens"`
	} `json:"iam"`
}

func (h *Handler) create(w http.ResponseWriter, r *http.Request) error {
	var body createRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	request, err := body.request(h.PauseOnTimeout)
	if err == nil {
		err = h.checkEgress(r.Context(), request.Egress)
	}
	if err != nil {
		return err
	}
	// The server's setting overrules allowPublicTraffic: true, which some clients send by default.
	if h.PrivatePorts {
		request.Ports = request.Ports.OrSecretURLs()
	}
	if key := r.Header.Get("Idempotency-Key"); key != "" {
		// A create under a name in use returns that sandbox. The digest fits any key into a name.
		request.Name = fmt.Sprintf("e2b-%.16x", sha256.Sum256([]byte(key)))
	}
	// Only the wait for a template obeys this timeout. A create that times out has made nothing, so a retry makes
	// no duplicate.
	ctx, cancel := context.WithTimeout(r.Context(), templateWaitTimeout)
	defer cancel()
	sb, _, err := h.Sandboxes.Create(ctx, request)
	if sandbox.KindOf(err) == sandbox.NotFound && request.Template == mcpTemplate && len(request.Mounts) == 0 {
		return sandbox.Errorf(sandbox.Invalid, "mcp needs a template named %s, which Torpor does not bring: make one that has a program of that name "+
			"with `torpor template build %[1]s DIR`, as docs/e2b.md describes", mcpTemplate)
	}
	if err != nil {
		return err
	}
	if sb.State == sandbox.Expired {
		return sandbox.Errorf(sandbox.Conflict, "that idempotency key was used before, and %v", sb.Refusal())
	}
	return writeJSON(w, http.StatusCreated, h.connectionOf(r.Context(), sb))
}

func (body createRequest) request(pauseOnTimeout bool) (request sandbox.Request, err error) {
	switch {
	case body.TemplateID == "":
		return request, sandbox.Errorf(sandbox.Invalid, "templateID is required")
	case len(body.IAM.Tokens) > 0:
		return request, unsupported("iam", "use secrets and network.rules")
	}
	request = sandbox.Request{Template: body.TemplateID, Labels: body.Metadata, Env: body.EnvVars}
	// E2B has no field for a pool or a region, so they come in the metadata.
	request.Where = sandbox.Where{Pool: body.Metadata["torpor.pool"], Region: body.Metadata["torpor.region"]}
	for _, mount := range body.VolumeMounts {
		request.Mounts = append(request.Mounts, sandbox.Mount{Name: mount.Name, Path: mount.Path})
	}
	if request.Resources, err = body.resources(); err != nil {
		return request, err
	}
	if request.Timeout, err = body.timeout(pauseOnTimeout); err != nil {
		return request, err
	}
	if request.Policy.AutoDelete, err = body.autoDelete(); err != nil {
		return request, err
	}
	if request.Egress, err = body.Network.egress(body.AllowInternetAccess); err != nil {
		return request, err
	}
	if request.Ports, err = body.Network.ports(); err != nil {
		return request, err
	}
	return request, request.Validate()
}

type lifecycleRequest struct {
	Timeout         *int64 `json:"timeout"`
	AutoPause       *bool  `json:"autoPause"`
	AutoPauseMemory *bool  `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled *bool `json:"enabled"`
	} `json:"autoResume"`
}

// timeout returns the sandbox's timeout and what happens at it. If the client asked for no action, the sandbox
// only goes to sleep.
func (body lifecycleRequest) timeout(pauseOnTimeout bool) (sandbox.Timeout, error) {
	length, err := readTimeout("timeout", body.Timeout, defaultTimeout)
	timeout := sandbox.Timeout{Length: length, NoAutoResume: isFalse(body.AutoResume.Enabled)}
	switch filesOnly := isFalse(body.AutoPauseMemory); {
	case filesOnly && !isTrue(body.AutoPause):
		return timeout, sandbox.Errorf(sandbox.Invalid, "autoPauseMemory: false needs autoPause: true")
	case filesOnly && isTrue(body.AutoResume.Enabled):
		return timeout, sandbox.Errorf(sandbox.Invalid, "autoPauseMemory: false cannot go with autoResume")
	case filesOnly:
		timeout.Action, timeout.NoAutoResume = sandbox.KeepFilesOnly, true
	case isTrue(body.AutoPause):
		timeout.Action = sandbox.PauseNow
	case isFalse(body.AutoPause) && pauseOnTimeout:
		// A program that expected a kill never calls connect, so its requests must wake the sandbox.
		timeout.NoAutoResume = false
	case isFalse(body.AutoPause):
		timeout.Action = sandbox.Expire
	}
	return timeout, err
}

type sizeRequest struct {
	CPUCount *int64 `json:"cpuCount"`
	MemoryMB *int64 `json:"memoryMB"`
}

func (body sizeRequest) resources() (size sandbox.Resources, err error) {
	if body.CPUCount != nil {
		if *body.CPUCount < 1 || *body.CPUCount > math.MaxInt16 {
			return size, sandbox.Errorf(sandbox.Invalid, "cpuCount must be from 1 to the number of the host's CPUs")
		}
		size.CPUs = int(*body.CPUCount)
	}
	if body.MemoryMB != nil {
		if least := sandbox.MinMemory / units.MiB; *body.MemoryMB < least || *body.MemoryMB > math.MaxInt32 {
			return size, sandbox.Errorf(sandbox.Invalid, "memoryMB must be from %d to the size of the host's memory", least)
		}
		size.MemoryBytes = *body.MemoryMB * units.MiB
	}
	return size, nil
}

type retentionRequest struct {
	Seconds *int64 `json:"pausedRetentionSeconds"`
}

// autoDelete is zero when no retention was asked for.
func (body retentionRequest) autoDelete() (time.Duration, error) {
	if body.Seconds == nil {
		return 0, nil
	}
	// The maximum allows for a century's leap days, which the clients count.
	if *body.Seconds < minRetention || *body.Seconds > maxSeconds+25*24*60*60 {
		return 0, sandbox.Errorf(sandbox.Invalid, "pausedRetentionSeconds must be from 1 hour to 100 years")
	}
	return time.Duration(*body.Seconds) * time.Second, nil
}
