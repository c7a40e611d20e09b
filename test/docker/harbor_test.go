//go:build docker && harbor

package docker

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"torpor/test/clients"
	"torpor/test/harness"
	"torpor/test/mocknet"
)

func TestTheHarborProvider(t *testing.T) {
	push(t, "busybox:1", v1.Config{}, busybox(t))
	push(t, "bash:5", v1.Config{}, busybox(t), layerOf(t, `mkdir bin etc; cp /bin/bash bin/; cp --parents -L $(ldd /bin/bash | grep -o '/[^ ]*') .
		echo root:x:0:0::/:/bin/sh >etc/passwd`))
	s := harness.Start(t)
	buildMirrored(t, s)

	read := func(path ...string) string {
		text, err := os.ReadFile(filepath.Join(path...))
		must(t, err)
		return string(text)
	}
	// run returns the folder of each trial, once it has checked their rewards.
	run := func(count int, reward float64, args ...string) []string {
		ctx, cancel := context.WithTimeout(t.Context(), 8*harness.Patience)
		defer cancel()
		args = append(args, "--ek", "template=mirrored", "--job-name", "job", "--quiet")
		cmd := exec.CommandContext(ctx, harness.Root("examples", "harbor-compose", "run.sh"), args...)
		cmd.Dir, cmd.Env = t.TempDir(), append(s.Env(), "HOME="+t.TempDir(), "HARBOR_TELEMETRY=0", "LITELLM_LOCAL_MODEL_COST_MAP=True",
			"PYTHONPATH="+harness.Root("sdk", "python", "src"), "PYTHONPYCACHEPREFIX="+harness.Cache("e2b", "bytecode"),
			"PATH="+harness.Cache("e2b", "harbor", "bin")+":"+os.Getenv("PATH"))
		t.Log(clients.Run(t, cmd))
		trials, _ := filepath.Glob(filepath.Join(cmd.Dir, "jobs", "job", "*__*"))
		if len(trials) != count {
			t.Fatalf("the trials are %v, want %d", trials, count)
		}
		for _, trial := range trials {
			var result harness.Object
			must(t, json.Unmarshal([]byte(read(trial, "result.json")), &result))
			if result.Get("exception_info") != nil || result.Number("verifier_result.rewards.reward") != reward {
				output, _ := os.ReadFile(filepath.Join(trial, "verifier", "test-stdout.txt"))
				t.Fatalf("want a reward of %v: %v\n%s\n%v", reward, result.Get("verifier_result"), output, result.Get("exception_info"))
			}
			t.Log("its start took", result.Time("environment_setup.finished_at").Sub(result.Time("environment_setup.started_at")))
		}
		return trials
	}

	solved := run(3, 1)
	if left := s.List(t, "ls"); len(left) > 0 {
		t.Errorf("sandboxes were left: %v", left)
	}
	if refunds := read(solved[0], "artifacts", "data", "refunds"); refunds != "1002\n" {
		t.Errorf("the shop's artifact holds %q", refunds)
	}
	var shops []string
	for _, trial := range append(solved, run(1, 0, "--agent", "nop", "--n-attempts", "1", "--no-delete")...) {
		shop, _, _ := strings.Cut(read(trial, "verifier", "test-stdout.txt"), "\n")
		shops = append(shops, shop)
	}
	if !strings.HasPrefix(shops[0], "shop ") || len(slices.Compact(slices.Clone(shops))) != 1 || len(s.List(t, "snapshot", "ls")) != 1 {
		t.Errorf("the trials of two jobs did not come from one stack: %q", shops)
	}

	kept := s.CLI(t, "ls", "-q")
	s.WantState(t, kept, "hibernated")
	s.WantOutput(t, kept, "docker exec task-main-1 sh -c 'wget -qO- shop/cgi-bin/refund?1; wget -qO- "+mocknet.Public+" 2>&1 | grep -o refused'", "refunded\nrefused")

	// This task has a ready image, files to upload, and other outbound rules in each phase. Its test names what is wrong.
	rules := []string{"--path", harness.Root("test", "docker", "testdata", "rules"), "--n-attempts", "2"}
	run(2, 1, rules...)
	run(2, 1, append(rules, "--force-build")...)
	if snapshots := s.List(t, "snapshot", "ls"); len(snapshots) != 3 {
		t.Errorf("want a stack for each task, and one more that was forced: %v", snapshots)
	}
}
