package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"torpor/internal/web/apiv1"
)

const (
	maxOutputBytes = 32 << 10
	defaultTimeout = "10m"
	// answerTimeout is a little under the 60 s after which most clients cancel a call.
	answerTimeout = 50 * time.Second
)

type runInput struct {
	InSandbox
	Command string            `json:"command" jsonschema:"a bash line"`
	Thread  string            `json:"thread,omitempty" jsonschema:"any name; commands of one thread keep their directory and variables, and run in order"`
	Cwd     string            `json:"cwd,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	Timeout string            `json:"timeout,omitempty" jsonschema:"such as 30s, 2h or never; the default is 10m"`
}

type runOutput struct {
	ExitCode    *int   `json:"exitCode,omitempty" jsonschema:"absent while the command is running"`
	Stdout      string `json:"stdout"`
	Stderr      string `json:"stderr"`
	Truncated   bool   `json:"truncated,omitempty" jsonschema:"the beginning of the output is missing"`
	TimedOut    bool   `json:"timedOut,omitempty"`
	OutOfMemory bool   `json:"outOfMemory,omitempty"`
	Running     bool   `json:"running,omitempty" jsonschema:"the command has not ended: call wait with job for the rest"`
	Job         int    `json:"job,omitempty"`
	PID         int    `json:"pid,omitempty" jsonschema:"of a running command, to kill it by"`
}

type waitInput struct {
	Job int `json:"job,omitempty" jsonschema:"the default is the newest, such as one whose run call timed out"`
}

// runner runs commands, and keeps those that outlast their calls until their results are taken.
type runner struct {
	// life ends with the session.
	life context.Context
	api  *apiv1.Client

	mu      sync.Mutex
	jobs    map[int]*job
	lastJob int
}

func newRunner(life context.Context, api *apiv1.Client) *runner {
	return &runner{life: life, api: api, jobs: map[int]*job{}}
}

func (r *runner) run(ctx context.Context, call *sdk.CallToolRequest, input runInput) (runOutput, error) {
	began := time.Now()
	j := startJob(r.life, r.api, input.Sandbox, apiv1.CommandRequest{
		Line: input.Command, Thread: input.Thread, Cwd: input.Cwd, Env: input.Env, User: input.User, Timeout: cmp.Or(input.Timeout, defaultTimeout),
	})
	output, err := await(ctx, call, j)
	cancelled := err != nil && ctx.Err() != nil
	switch {
	case cancelled && time.Since(began) < answerTimeout:
		j.hangUp()
	case cancelled, output.Running: // A late cancel is likely to be the client's timeout, so the job runs on.
		output.Job = r.keep(j)
	}
	return output, err
}

func (r *runner) wait(ctx context.Context, call *sdk.CallToolRequest, input waitInput) (runOutput, error) {
	number, j, err := r.find(input.Job)
	if err != nil {
		return runOutput{}, err
	}
	output, err := await(ctx, call, j)
	if output.Running {
		output.Job = number
	} else if ctx.Err() == nil {
		r.forget(number)
	}
	return output, err
}

// await waits for the end of a job. A client that asked for no progress reports is answered before it would time
// out.
func await(ctx context.Context, call *sdk.CallToolRequest, j *job) (runOutput, error) {
	var limit <-chan time.Time
	if !wantsProgress(call) {
		limit = time.After(answerTimeout)
	}
	select {
	case <-j.done:
	case <-limit:
	case <-ctx.Done():
		return runOutput{}, ctx.Err()
	}
	return j.take()
}

func (r *runner) keep(j *job) (number int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastJob++
	r.jobs[r.lastJob] = j
	return r.lastJob
}

// find returns a job by its number. Zero means the newest.
func (r *runner) find(number int) (int, *job, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	numbers := slices.Sorted(maps.Keys(r.jobs))
	if len(numbers) == 0 {
		return 0, nil, errors.New("no job is waiting to be collected: each command of this conversation has given its result, or was hung up")
	}
	number = cmp.Or(number, slices.Max(numbers))
	if r.jobs[number] == nil {
		return 0, nil, fmt.Errorf("there is no job %d: those that are waiting to be collected are %v", number, numbers)
	}
	return number, r.jobs[number], nil
}

func (r *runner) forget(number int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.jobs, number)
}
