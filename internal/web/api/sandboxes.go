package api

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

const (
	maxSearchWords = 8
	maxSearchBytes = 512
)

// CreateSandbox makes a sandbox, or finds the one that has the name.
func (s *Server) CreateSandbox(w http.ResponseWriter, r *http.Request) error {
	var body apiv1.SandboxRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	request, err := requestOf(body)
	if err == nil {
		request.Egress.Secrets, err = s.grantsOf(r.Context(), body.Secrets)
	}
	if err != nil {
		return err
	}
	sb, created, err := s.Sandboxes.Create(r.Context(), request)
	status := http.StatusOK
	if created {
		status = http.StatusCreated
	}
	return respond(w, status, s.sandboxView(sb), err)
}

// ListSandboxes returns one page of the team's sandboxes.
func (s *Server) ListSandboxes(w http.ResponseWriter, r *http.Request, params apiv1.ListSandboxesParams) error {
	filter, err := filterOf(params)
	if err != nil {
		return err
	}
	var page []sandbox.Sandbox
	var next string
	if params.Sort == "" {
		page, next, err = s.Sandboxes.List(r.Context(), filter)
	} else {
		page, next, err = s.listSorted(r.Context(), filter, params.Sort)
	}
	return respond(w, http.StatusOK, apiv1.SandboxList{Sandboxes: httpx.Map(page, s.sandboxView), NextCursor: next}, err)
}

// GetSandbox describes a sandbox.
func (s *Server) GetSandbox(w http.ResponseWriter, r *http.Request, ref string) error {
	sb, err := s.Sandboxes.Get(r.Context(), ref)
	return s.respondSandbox(w, sb, err)
}

// UpdateSandbox changes a sandbox's settings.
func (s *Server) UpdateSandbox(w http.ResponseWriter, r *http.Request, ref string) error {
	var body apiv1.SandboxChange
	if err := readJSON(r, &body); err != nil {
		return err
	}
	change, err := changeOf(body)
	if err == nil && body.Secrets != nil {
		change.Secrets = new([]sandbox.SecretGrant)
		*change.Secrets, err = s.grantsOf(r.Context(), *body.Secrets)
	}
	if err != nil {
		return err
	}
	sb, err := s.Sandboxes.Update(r.Context(), ref, change)
	return s.respondSandbox(w, sb, err)
}

// DeleteSandbox deletes a sandbox.
func (s *Server) DeleteSandbox(w http.ResponseWriter, r *http.Request, ref string) error {
	return httpx.NoContent(w, s.Sandboxes.Delete(r.Context(), ref))
}

func (s *Server) respondSandbox(w http.ResponseWriter, sb sandbox.Sandbox, err error) error {
	return respond(w, http.StatusOK, s.sandboxView(sb), err)
}

func requestOf(body apiv1.SandboxRequest) (sandbox.Request, error) {
	if body.PublicPorts && body.PrivatePorts {
		return sandbox.Request{}, sandbox.Errorf(sandbox.Invalid,
			"ports cannot be both public and private: ask for one, or for neither to get secret URLs")
	}
	policy, err := policyOf(body.Policy)
	if err != nil {
		return sandbox.Request{}, err
	}
	hookTimeout, err := parseDuration("hook-timeout", body.Hooks.Timeout)
	return sandbox.Request{
		Name: body.Name, Template: body.Template, Snapshot: body.Snapshot, Labels: body.Labels, Env: body.Env,
		Resources: resourcesOf(body.Resources),
		Policy:    policy,
		Egress:    egressOf(body.Egress),
		Ports:     sandbox.Ports{Private: body.PrivatePorts, Public: body.PublicPorts}.OrSecretURLs(),
		Mounts: httpx.Map(body.Volumes, func(mount apiv1.VolumeMount) sandbox.Mount {
			return sandbox.Mount{Name: mount.Volume, Path: mount.Path, ReadOnly: mount.ReadOnly}
		}),
		Hooks: sandbox.Hooks{OnStart: body.Hooks.OnStart, OnPause: body.Hooks.OnPause, OnResume: body.Hooks.OnResume, Timeout: hookTimeout},
		Where: sandbox.Where{Pool: body.Pool, Region: body.Region},
	}, err
}

func changeOf(body apiv1.SandboxChange) (change sandbox.Change, err error) {
	change.Name, change.Labels, change.Env, change.Resources = body.Name, body.Labels, body.Env, resourcesOf(body.Resources)
	change.Hooks = sandbox.HookChange{OnStart: body.Hooks.OnStart, OnPause: body.Hooks.OnPause, OnResume: body.Hooks.OnResume}
	if change.Hooks.Timeout, err = parseDuration("hook-timeout", body.Hooks.Timeout); err != nil {
		return change, err
	}
	change.PublicPorts, change.Pool, change.Region = body.PublicPorts, body.Pool, body.Region
	if body.Egress != nil {
		change.Egress = new(egressOf(*body.Egress))
	}
	if body.Policy != (apiv1.Policy{}) {
		change.Policy = new(sandbox.Policy)
		*change.Policy, err = policyOf(body.Policy)
	}
	return change, err
}

func resourcesOf(body apiv1.Resources) sandbox.Resources {
	return sandbox.Resources{CPUs: body.CPUs, MemoryBytes: body.MemoryBytes, DiskBytes: body.DiskBytes, Processes: body.Processes}
}

func policyOf(body apiv1.Policy) (policy sandbox.Policy, err error) {
	policy.SnapshotKeep = body.SnapshotKeep
	for _, clock := range []struct {
		name, text string
		value      *time.Duration
	}{
		{"auto-pause", body.AutoPause, &policy.AutoPause},
		{"hibernate-after", body.HibernateAfter, &policy.HibernateAfter},
		{"max-runtime", body.MaxRuntime, &policy.MaxRuntime},
		{"auto-delete", body.AutoDelete, &policy.AutoDelete},
		{"snapshot-every", body.SnapshotEvery, &policy.SnapshotEvery},
	} {
		if *clock.value, err = parseDuration(clock.name, clock.text); err != nil {
			return policy, err
		}
	}
	return policy, nil
}

func egressOf(body apiv1.Egress) sandbox.Egress {
	return sandbox.Egress{NoInternet: body.NoInternet, Allow: body.Allow, Deny: body.Deny}
}

func filterOf(params apiv1.ListSandboxesParams) (sandbox.Filter, error) {
	filter := sandbox.Filter{Template: params.Template, Cursor: params.Cursor, Labels: map[string]string{}, Words: strings.Fields(params.Search)}
	if len(filter.Words) > maxSearchWords || len(params.Search) > maxSearchBytes {
		return filter, sandbox.Errorf(sandbox.Invalid, "a search has at most %d words and %d bytes", maxSearchWords, maxSearchBytes)
	}
	if !utf8.ValidString(params.Search) || strings.ContainsRune(params.Search, 0) {
		return filter, sandbox.Errorf(sandbox.Invalid, "a search must be UTF-8 text without NUL bytes")
	}
	for _, name := range params.State {
		switch state := sandbox.State(name); state {
		case "":
		case sandbox.Running, sandbox.Paused, sandbox.Hibernated, sandbox.Expired:
			if !slices.Contains(filter.States, state) {
				filter.States = append(filter.States, state)
			}
		default:
			return filter, sandbox.Errorf(sandbox.Invalid, "%.40q is not a state: use running, paused, hibernated or expired", name)
		}
	}
	for _, label := range params.Label {
		key, value, found := strings.Cut(label, "=")
		if earlier, repeated := filter.Labels[key]; repeated && earlier != value {
			return filter, sandbox.Errorf(sandbox.Invalid, "label %.40q is given two values, and a sandbox must match all", key)
		}
		if !found {
			return filter, sandbox.Errorf(sandbox.Invalid, "%.40q is not a label: write it as KEY=VALUE", label)
		}
		filter.Labels[key] = value
	}
	var err error
	filter.Limit, err = httpx.PageLimit(params.Limit)
	return filter, cmp.Or(err, sandbox.ValidateLabels(filter.Labels))
}
