package archive

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"torpor/internal/base/wait"
)

const maxRetryDelay = time.Minute

// CopyJob names the copying of one sandbox or snapshot.
func CopyJob(id string) string { return "copy of " + id }

// VolumeJob names the copying of one volume.
func VolumeJob(id string) string { return "volume " + id }

func recoverJob(key string) string { return "recover " + key }

// Jobs remembers which of the archive's jobs are failing, to delay their next tries and to show them to the operator.
type Jobs struct {
	log *slog.Logger

	mu       sync.Mutex
	failures map[string]failure
}

type failure struct {
	err     error
	backoff wait.Backoff
	retryAt time.Time
}

// Note records how a job ended. Each failure in a row doubles the wait for the next try.
func (j *Jobs) Note(ctx context.Context, job string, err error) {
	if ctx.Err() != nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	f, wasFailing := j.failures[job]
	if err == nil {
		delete(j.failures, job)
		if wasFailing {
			j.log.Info("an archive job succeeded after failing", "job", job)
		}
		return
	}
	if !wasFailing {
		j.log.Error("an archive job failed", "job", job, "error", err)
		f.backoff = wait.Backoff{Min: time.Second, Max: maxRetryDelay}
	}
	f.err, f.retryAt = err, time.Now().Add(f.backoff.Next())
	j.failures[job] = f
}

// MayTry reports whether the wait after a job's last failure is over.
func (j *Jobs) MayTry(job string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return time.Now().After(j.failures[job].retryAt)
}

// IsFailing reports whether a job's last try failed.
func (j *Jobs) IsFailing(job string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.failures[job].err != nil
}

// ForgetIf drops the failures of the jobs that are no longer wanted.
func (j *Jobs) ForgetIf(unwanted func(job string) bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	maps.DeleteFunc(j.failures, func(job string, _ failure) bool { return unwanted(job) })
}

// Problems returns the last error of each failing job, sorted.
func (j *Jobs) Problems() (problems []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for job, f := range j.failures {
		problems = append(problems, job+": "+f.err.Error())
	}
	slices.Sort(problems)
	return problems
}
