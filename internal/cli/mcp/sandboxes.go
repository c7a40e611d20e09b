package mcp

import (
	"context"
	"errors"
	"net/http"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/web/apiv1"
)

// InSandbox is the first input of most tools.
type InSandbox struct {
	Sandbox string `json:"sandbox" jsonschema:"the sandbox's name or id"`
}

type getSandboxInput struct {
	Name     string `json:"name" jsonschema:"letters, digits, dots, dashes and underscores"`
	Template string `json:"template,omitempty" jsonschema:"for a new sandbox; the default is Debian with Python, git and curl"`
	CPUs     int    `json:"cpus,omitempty" jsonschema:"for a new sandbox"`
	Memory   string `json:"memory,omitempty" jsonschema:"for a new sandbox, such as 4GiB"`
}

type sandboxOutput struct {
	ID           string    `json:"id"`
	Name         string    `json:"name,omitempty"`
	State        string    `json:"state"`
	Template     string    `json:"template,omitempty"`
	Created      bool      `json:"created,omitempty" jsonschema:"this call made it"`
	MemoryLostAt time.Time `json:"memoryLostAt,omitzero" jsonschema:"when a fault last ended its processes; its files were kept"`
}

func sandboxOf(sb apiv1.Sandbox) sandboxOutput {
	return sandboxOutput{ID: sb.ID, Name: sb.Name, State: string(sb.State), Template: sb.Template, MemoryLostAt: sb.MemoryLostAt}
}

func (t tools) getSandbox(ctx context.Context, input getSandboxInput) (output sandboxOutput, err error) {
	if input.Name == "" {
		return output, errors.New("name is empty: choose one by which to find the sandbox again")
	}
	request := apiv1.SandboxRequest{Name: input.Name, Template: input.Template, Resources: apiv1.Resources{CPUs: input.CPUs}}
	if input.Memory != "" {
		if request.Resources.MemoryBytes, err = units.ParseSize(input.Memory); err != nil {
			return output, err
		}
	}
	response, err := t.api.CreateSandbox(ctx, request)
	sb, err := apiv1.Decode[apiv1.Sandbox](response, err)
	if err != nil {
		return output, err
	}
	output = sandboxOf(sb)
	output.Created = response.StatusCode == http.StatusCreated
	return output, nil
}

type sandboxesOutput struct {
	Sandboxes []sandboxOutput `json:"sandboxes"`
}

func (t tools) listSandboxes(ctx context.Context, _ struct{}) (sandboxesOutput, error) {
	page, err := apiv1.Decode[apiv1.SandboxList](t.api.ListSandboxes(ctx, nil))
	output := sandboxesOutput{Sandboxes: []sandboxOutput{}}
	for _, sb := range page.Sandboxes {
		output.Sandboxes = append(output.Sandboxes, sandboxOf(sb))
	}
	return output, err
}

type snapshotInput struct {
	InSandbox
	Name string `json:"name,omitempty" jsonschema:"a name to roll back by; an older snapshot that has it keeps only its id"`
}

type snapshotOutput struct {
	ID        string    `json:"id"`
	Name      string    `json:"name,omitempty"`
	CreatedAt time.Time `json:"createdAt"`
}

func snapshotOf(snapshot apiv1.Snapshot) snapshotOutput {
	return snapshotOutput{ID: snapshot.ID, Name: snapshot.Name, CreatedAt: snapshot.CreatedAt}
}

func (t tools) snapshot(ctx context.Context, input snapshotInput) (snapshotOutput, error) {
	snapshot, err := apiv1.Decode[apiv1.Snapshot](t.api.CreateSnapshot(ctx, input.Sandbox, apiv1.SnapshotRequest{Name: input.Name}))
	return snapshotOf(snapshot), err
}

type snapshotsOutput struct {
	Snapshots []snapshotOutput `json:"snapshots"`
}

func (t tools) listSnapshots(ctx context.Context, input InSandbox) (snapshotsOutput, error) {
	page, err := apiv1.Decode[apiv1.SnapshotList](t.api.ListSnapshots(ctx, &apiv1.ListSnapshotsParams{Sandbox: input.Sandbox}))
	output := snapshotsOutput{Snapshots: []snapshotOutput{}}
	for _, snapshot := range page.Snapshots {
		output.Snapshots = append(output.Snapshots, snapshotOf(snapshot))
	}
	return output, err
}

type rollbackInput struct {
	InSandbox
	Snapshot string `json:"snapshot" jsonschema:"the snapshot's name or id"`
}

type rollbackOutput struct {
	Kept string `json:"kept" jsonschema:"the snapshot that undoes this rollback"`
}

func (t tools) rollback(ctx context.Context, input rollbackInput) (rollbackOutput, error) {
	result, err := apiv1.Decode[apiv1.RollbackResult](t.api.RollbackSandbox(ctx, input.Sandbox, apiv1.RollbackRequest{Snapshot: input.Snapshot}))
	return rollbackOutput{Kept: result.Kept.ID}, err
}

type getURLInput struct {
	InSandbox
	Port int `json:"port"`
}

func (t tools) getURL(ctx context.Context, input getURLInput) (apiv1.Port, error) {
	return apiv1.Decode[apiv1.Port](t.api.GetPort(ctx, input.Sandbox, input.Port))
}
