package teams

import (
	"strings"
	"sync"
	"testing"

	"torpor/test/harness"
)

func limited(t *testing.T, team string, quota ...string) (operator, member *harness.Server) {
	t.Parallel()
	operator = harness.Shared(t)
	member = join(t, operator, team, "member")
	operator.CLI(t, append([]string{"quota", "set", team}, quota...)...)
	return operator, member
}

func TestAwakeQuota(t *testing.T) {
	operator, s := limited(t, "awake", "--awake", "2")
	const refusal = "quota of 2 awake sandboxes"
	results := make([]harness.Result, 6)
	var racers sync.WaitGroup
	for i := range results {
		racers.Go(func() { results[i] = s.Try("create", "--auto-pause", "never") })
	}
	racers.Wait()
	var ids []string
	for _, result := range results {
		if result.Code == 0 {
			ids = append(ids, strings.TrimSpace(result.Stdout))
		} else if !strings.Contains(result.Stderr, refusal) {
			t.Error(result)
		}
	}
	if len(ids) != 2 || len(s.List(t, "ls")) != 2 {
		t.Fatalf("racing creates made %v", ids)
	}
	s.Fails(t, refusal, "fork", ids[0])
	refused := s.HTTP(t, "POST", "/sandboxes", harness.Object{"templateID": "base"})
	want(t, "E2B's create", refused.Status, 429)
	want(t, "its Should-Retry", refused.Header.Get("Should-Retry"), "false")
	join(t, operator, "unlimited", "member").Create(t)

	s.Exec(t, ids[0], "echo kept > f")
	s.CLI(t, "pause", ids[0])
	s.Create(t, "--auto-pause", "never")
	s.Fails(t, refusal, "exec", ids[0], "--", "true")
	s.CLI(t, "hibernate", ids[0])
	s.Fails(t, refusal, "resume", ids[0])
	want(t, "awake", s.List(t, "quota", "ls")[0].Number("use.awake"), 2)

	operator.CLI(t, "quota", "set", "awake", "--awake", "none")
	want(t, "file", s.Exec(t, ids[0], "cat f"), "kept")
	s.CLI(t, "rm", ids[0], ids[1])
}

func TestCPUAndMemoryQuotas(t *testing.T) {
	_, s := limited(t, "size", "--cpus", "1", "--memory", "1GiB")
	small := []string{"--cpus", "1", "--memory", "768MiB", "--auto-pause", "never"}
	s.Fails(t, "quota of 1GiB of memory", "create", "--cpus", "1", "--memory", "1025MiB")
	id := s.Create(t, small...)
	s.Fails(t, "uses 1 of its quota of 1 CPUs", "create", "--cpus", "1", "--memory", "128MiB")
	s.Fails(t, "quota of 1 CPUs", "update", id, "--cpus", "2")
	s.CLI(t, "update", id, "--memory", "512MiB")
	want(t, "memory after a resize", s.List(t, "quota", "ls")[0].Number("use.memoryBytes"), 512<<20)
	s.CLI(t, "update", id, "--memory", "768MiB")
	s.CLI(t, "pause", id)
	s.Fails(t, "quota of 1GiB of memory", "update", id, "--memory", "2GiB")
	s.Fails(t, "uses 768MiB of its quota of 1GiB of memory", append([]string{"create"}, small...)...)
	s.CLI(t, "resume", id)
	s.CLI(t, "hibernate", id)
	s.Create(t, small...)
	s.CLI(t, "update", id, "--memory", "1GiB") // A sleeper takes nothing of the quota.
}

func TestStorageQuotaStopsOnlyWhatIsNew(t *testing.T) {
	_, s := limited(t, "storage", "--storage", "40MiB")
	const refusal = "its storage quota is 40MiB"
	id := s.Create(t)
	s.Exec(t, id, "head -c 48M /dev/urandom > big")
	s.CLI(t, "hibernate", id)
	s.Fails(t, refusal, "create")
	s.Fails(t, refusal, "fork", id)
	s.Fails(t, refusal, "snapshot", "create", id)
	s.Fails(t, refusal, "volume", "create", "more")
	s.Fails(t, refusal, "template", "build", "more", "--from", "base")
	want(t, "size", s.Exec(t, id, "wc -c < big"), "50331648")
	s.CLI(t, "rm", id)
	s.Create(t)
}

func TestLongInputSlowsToTheRateQuota(t *testing.T) {
	operator, s := limited(t, "piped", "--awake", "1")
	cmd := s.Command("exec", s.Create(t), "-i", "--", "wc -c")
	cmd.Stdin = strings.NewReader(strings.Repeat("x", 1<<20))
	operator.CLI(t, "quota", "set", "piped", "--rate", "5")
	want(t, "result", harness.Run(cmd), harness.Result{Stdout: "1048576\n"})
}

func TestRateQuota(t *testing.T) {
	operator, s := limited(t, "rate", "--rate", "2")
	for _, path := range []string{"/torpor/v1/sandboxes", "/v2/sandboxes"} {
		var response harness.Response
		harness.Until(t, path+" refuses", func() bool {
			for range 5 {
				response = s.HTTP(t, "GET", path, nil)
			}
			return response.Status == 429
		})
		if !strings.Contains(response.Body, "2 requests a second") || response.Header.Get("Retry-After") == "" {
			t.Errorf("%s: %+v", path, response)
		}
		want(t, "another team's request", operator.HTTP(t, "GET", path, nil).Status, 200)
		harness.Until(t, path+" answers again", func() bool { return s.HTTP(t, "GET", path, nil).Status == 200 })
	}
}
