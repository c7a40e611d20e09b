package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/processpb"
)

// settings are what the last Configure said. They are replaced, and never changed.
type settings struct {
	sandboxID     string
	env           map[string]string
	user, workdir string
	processLimit  int64
}

func (a *agent) Configure(ctx context.Context, request *agentpb.ConfigureRequest) (*agentpb.ConfigureResponse, error) {
	a.configuring.Lock()
	defer a.configuring.Unlock()
	if request.GetRestored() {
		a.conns.dropOthers(ctx)
	}
	var problems []error
	previousID := a.settings.Load().sandboxID
	if previousID == "" {
		// Errors in these steps must not stop a boot: a sandbox with a full disk must come up to be cleaned.
		problems = append(problems, writeBootFiles(), keepTmpOnDisk())
	}
	unplaced := a.placeVolumes(request.GetMounts(), request.GetRebooted())
	if request.GetRebooted() {
		problems, unplaced = append(problems, unplaced), nil
	}
	if err := errors.Join(limitProcesses(request.GetProcesses()), unplaced); err != nil {
		return nil, failf(connect.CodeInvalidArgument, "%v", err)
	}
	next := newSettings(request)
	problems = append(problems, openScratch(), a.trusted.trust(request.GetAuthorities(), next.env))
	a.settings.Store(next)

	if previousID != "" && previousID != request.GetSandboxId() {
		// Clients that were attached to the original sandbox are not attached to its fork.
		a.commands.dropReaders()
		a.tethers.dropAll()
		a.watchers.dropStreams()
		if request.GetForked() {
			problems = append(problems, a.runForkScripts()...)
		}
	}
	response := &agentpb.ConfigureResponse{}
	for _, problem := range problems {
		if problem != nil {
			response.Warnings = append(response.Warnings, validText(problem.Error()))
		}
	}
	return response, nil
}

func newSettings(request *agentpb.ConfigureRequest) *settings {
	env := map[string]string{}
	maps.Copy(env, request.GetEnv())
	env["TORPOR_SANDBOX_ID"] = request.GetSandboxId()
	env["E2B_SANDBOX"] = "true"
	env["E2B_SANDBOX_ID"] = request.GetSandboxId()
	env["E2B_TEMPLATE_ID"] = request.GetTemplateId()
	return &settings{
		sandboxID: request.GetSandboxId(), env: env, user: request.GetUser(), workdir: request.GetWorkdir(),
		processLimit: request.GetProcesses(),
	}
}

func (a *agent) Environment(context.Context, *agentpb.EnvironmentRequest) (*agentpb.EnvironmentResponse, error) {
	return &agentpb.EnvironmentResponse{Env: a.settings.Load().env}, nil
}

func (a *agent) ListScripts(_ context.Context, request *agentpb.ListScriptsRequest) (*agentpb.ListScriptsResponse, error) {
	paths, err := listScripts(request.GetDir())
	if err != nil {
		return nil, pathError(request.GetDir(), err)
	}
	return &agentpb.ListScriptsResponse{Paths: paths}, nil
}

func listScripts(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var paths []string
	for _, entry := range entries {
		if path := filepath.Join(dir, validText(entry.Name())); isExecutable(path) {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

func (a *agent) runForkScripts() []error {
	paths, err := listScripts(wire.ForkScripts)
	problems := []error{err}
	deadline := time.Now().Add(wire.ForkScriptTimeout)
	for _, path := range paths {
		script, err := a.commands.start(a.settings.Load(), &agentpb.StartRequest{
			CommandId: "fork-" + a.settings.Load().sandboxID + path,
			Config:    &processpb.ProcessConfig{Cmd: path, Cwd: new("/")},
			User:      rootName, Unlisted: true, TimeoutMs: max(time.Until(deadline).Milliseconds(), 1),
		})
		if err != nil {
			problems = append(problems, fmt.Errorf("start %s: %w", path, err))
			continue
		}
		<-script.ended
		if exit := script.log.result(); exit.GetCode() != 0 {
			problems = append(problems, fmt.Errorf("%s failed: %v", path, exit))
		}
	}
	return problems
}
