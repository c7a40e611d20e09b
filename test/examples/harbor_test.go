//go:build harbor

package examples_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"torpor/test/clients"
	"torpor/test/harness"
)

func TestHarbor(t *testing.T) {
	s := harness.Start(t)
	// run returns the job's statistics, and the reward of each trial.
	run := func(args ...string) (stats harness.Object, rewards []float64) {
		cmd := script(t, s, "harbor", append(args, "--job-name", "job", "--quiet")...)
		cmd.Env = append(cmd.Env, "HOME="+t.TempDir(), "HARBOR_TELEMETRY=0", "LITELLM_LOCAL_MODEL_COST_MAP=True",
			"PATH="+filepath.Dir(harness.Binary())+":"+harness.Cache("e2b", "harbor", "bin")+":"+os.Getenv("PATH"))
		t.Log(clients.Run(t, cmd))
		read := func(path string) (result harness.Object) {
			text, err := os.ReadFile(path)
			must(t, err)
			must(t, json.Unmarshal(text, &result))
			return result
		}
		trials, _ := filepath.Glob(filepath.Join(cmd.Dir, "jobs", "job", "*", "result.json"))
		for _, path := range trials {
			trial := read(path)
			if trial.Get("exception_info") != nil {
				t.Fatalf("a trial failed: %v", trial.Get("exception_info"))
			}
			rewards = append(rewards, trial.Number("verifier_result.rewards.reward"))
		}
		return read(filepath.Join(cmd.Dir, "jobs", "job", "result.json")), rewards
	}

	stats, rewards := run()
	if len(rewards) != 20 || slices.Min(rewards) != 1 {
		t.Errorf("the oracle's rewards are %v, want 20 of 1", rewards)
	}
	if retries := stats.Number("stats.n_retries"); retries == 0 {
		t.Error("the quota refused no trial, so they did not run at once")
	} else {
		t.Logf("the quota made trials start again %.0f times", retries)
	}
	if _, rewards = run("--agent", "nop", "--n-attempts", "1"); len(rewards) != 2 || slices.Max(rewards) != 0 {
		t.Errorf("the rewards of an agent that does nothing are %v, want 2 of 0", rewards)
	}
	wantNoSandboxes(t, s.As(s.CLI(t, "key", "create", "--team", "harbor")))
}
