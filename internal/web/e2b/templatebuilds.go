package e2b

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/template"
	"torpor/internal/template/build"
	"torpor/internal/template/oci"
	"torpor/internal/web/httpx"
)

const uploadPath = "/templates/uploads/"

func refuseDockerBuild(http.ResponseWriter, *http.Request) error {
	return unsupported("`e2b template build`, which pushes to E2B's registry",
		"use `e2b template create` or `torpor template build` with the same Dockerfile")
}

func (h *Handler) requestBuild(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Name          string   `json:"name"`
		Alias         string   `json:"alias"`
		Tags          []string `json:"tags"`
		TeamID        string   `json:"teamID"` // It is ignored, since the key names the team.
		CPUCount      uint16   `json:"cpuCount"`
		MaxCPUCount   uint16   `json:"maxCpuCount"`
		MemoryMB      uint32   `json:"memoryMB"`
		MaxMemoryMB   uint32   `json:"maxMemoryMB"`
		MinFreeDiskMB uint32   `json:"minFreeDiskMb"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	// A sandbox consumes only the CPU and memory that it uses, so it starts with the maximum that was asked for.
	size := sandbox.Resources{CPUs: int(max(body.CPUCount, body.MaxCPUCount)), MemoryBytes: int64(max(body.MemoryMB, body.MaxMemoryMB)) * units.MiB}
	if free := int64(body.MinFreeDiskMB) * units.MiB; free > sandbox.DefaultResources.DiskBytes {
		size.DiskBytes = free
	}
	t, b, err := h.Templates.NewBuild(r.Context(), template.BuildRequest{Name: cmp.Or(body.Name, body.Alias), Tags: body.Tags, Resources: size})
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusAccepted, map[string]any{
		"templateID": t.ID, "buildID": b.ID, "public": t.Public, "names": namesOf(t), "aliases": []string{t.Name}, "tags": b.Tags,
	})
}

func (h *Handler) uploadAddress(w http.ResponseWriter, r *http.Request) error {
	if err := h.Templates.GoToBuilder(r.Context(), r.PathValue("id"), ""); err != nil {
		return err
	}
	hash := r.PathValue("hash")
	ticket, err := h.Templates.UploadTicket(r.Context(), hash)
	if err != nil {
		return err
	}
	// The upload address has the host by which the client reached this server.
	address := url.URL{Scheme: "http", Host: r.Host, Path: uploadPath + ticket}
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		address.Scheme = "https"
	}
	return writeJSON(w, http.StatusCreated, map[string]any{"present": h.Templates.UploadDir(r.Context(), hash) != "", "url": address.String()})
}

func (h *Handler) receiveUpload(w http.ResponseWriter, r *http.Request) error {
	if err := h.Templates.UploadWithTicket(r.Context(), r.PathValue("ticket"), h.Keys.Revoked, r.Body); err != nil {
		httpx.DrainIfRefused(w, r, err)
		return err
	}
	w.WriteHeader(http.StatusOK)
	return nil
}

type registryLogin struct {
	Type               string `json:"type"`
	Username           string `json:"username"`
	Password           string `json:"password"`
	ServiceAccountJSON string `json:"serviceAccountJson"`
	// The AWS fields are accepted only so that the refusal can say what to do instead.
	AWSAccessKeyID     string `json:"awsAccessKeyId"`
	AWSSecretAccessKey string `json:"awsSecretAccessKey"`
	AWSRegion          string `json:"awsRegion"`
}

func (l *registryLogin) credentials(image string) ([]oci.Credential, error) {
	if l == nil {
		return nil, nil
	}
	registry, err := oci.RegistryOf(image)
	switch l.Type {
	case "registry":
		return []oci.Credential{{Registry: registry, Username: l.Username, Password: l.Password}}, err
	case "gcp":
		return []oci.Credential{{Registry: registry, Username: "_json_key", Password: l.ServiceAccountJSON}}, err
	case "aws":
		return nil, unsupported("signing in to ECR with an access key",
			"use fromImage with the username AWS and the password that `aws ecr get-login-password` prints")
	}
	return nil, sandbox.Errorf(sandbox.Invalid, "fromImageRegistry.type must be registry or gcp, not %.40q", l.Type)
}

func (h *Handler) startBuild(w http.ResponseWriter, r *http.Request) error {
	if err := h.Templates.GoToBuilder(r.Context(), r.PathValue("id"), r.PathValue("build")); err != nil {
		return err
	}
	var body struct {
		FromImage    string         `json:"fromImage"`
		FromTemplate string         `json:"fromTemplate"`
		Login        *registryLogin `json:"fromImageRegistry"`
		Force        bool           `json:"force"`
		StartCmd     string         `json:"startCmd"`
		ReadyCmd     string         `json:"readyCmd"`
		Steps        []struct {
			Type      string   `json:"type"`
			Args      []string `json:"args"`
			Force     bool     `json:"force"`
			FilesHash string   `json:"filesHash"`
			// These say how the client packed the files, and some clients send them along.
			ForceUpload     bool `json:"forceUpload"`
			ResolveSymlinks bool `json:"resolveSymlinks"`
			Gzip            bool `json:"gzip"`
		} `json:"steps"`
	}
	err := readJSON(r, &body)
	steps := build.Steps{FromImage: body.FromImage, FromTemplate: body.FromTemplate}
	spec := template.Spec{SkipCache: body.Force, Start: body.StartCmd, Ready: body.ReadyCmd}
	for _, step := range body.Steps {
		steps.Steps = append(steps.Steps, build.Step{
			Type: step.Type, Args: step.Args, Force: step.Force, Dir: h.Templates.UploadDir(r.Context(), step.FilesHash),
		})
		if step.FilesHash != "" {
			spec.Uploads = append(spec.Uploads, step.FilesHash)
		}
	}
	if err == nil {
		spec.Credentials, err = body.Login.credentials(body.FromImage)
	}
	if err == nil {
		spec.Plan, err = steps.Plan()
	}
	if err == nil {
		err = h.Templates.StartBuild(r.Context(), r.PathValue("id"), r.PathValue("build"), spec)
	}
	if err != nil {
		h.Templates.RefuseBuild(r.Context(), r.PathValue("id"), r.PathValue("build"), err)
		return err
	}
	w.WriteHeader(http.StatusAccepted)
	return nil
}

type buildLogEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
	Step      string    `json:"step,omitempty"`
}

func (h *Handler) buildStatus(w http.ResponseWriter, r *http.Request) error {
	offset, offsetErr := queryInt(r, "logsOffset", 0, 0, math.MaxInt32)
	limit, limitErr := queryInt(r, "limit", maxPageSize, 0, maxPageSize)
	t, err := h.Templates.Get(r.Context(), r.PathValue("id"))
	if err := cmp.Or(offsetErr, limitErr, err); err != nil {
		return err
	}
	b, lines, err := h.Templates.BuildLog(r.Context(), t.ID, r.PathValue("build"), int(offset), int(limit))
	if err != nil {
		return err
	}
	entries := make([]buildLogEntry, len(lines))
	for i, line := range lines {
		entries[i] = buildLogEntry{Timestamp: line.Time, Level: line.Level, Message: line.Message, Step: line.Step}
	}
	status := map[string]any{"templateID": t.ID, "buildID": b.ID, "status": buildStatusOf(b), "logs": []string{}, "logEntries": entries}
	if b.Status == template.Failed {
		status["reason"] = map[string]string{"message": strings.TrimSpace(b.Error + "\n" + b.Output), "step": b.Step}
	}
	return writeJSON(w, http.StatusOK, status)
}
