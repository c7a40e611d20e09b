package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"torpor/test/isolate"
)

// roleVariable makes the test binary play another process.
const roleVariable = "CGROUP_TEST_ROLE"

func TestMain(m *testing.M) {
	role, argument, _ := strings.Cut(os.Getenv(roleVariable), " ")
	switch role {
	case "server":
		playServer(argument)
	case "glutton":
		hoard := make([]byte, 256<<20)
		for i := range hoard {
			hoard[i] = 1
		}
	case "worker":
		playWorker()
	case "meter":
		total, available, _ := HostMemory()
		os.Stdout.WriteString(strconv.FormatInt(total, 10) + " " + strconv.FormatInt(available, 10))
	default:
		isolate.Main(m)
	}
}

// playServer leaves two groups with a process each, prints their references, and dies.
func playServer(name string) {
	tree, err := Open(name)
	if err != nil {
		panic(err)
	}
	for _, name := range []string{"kept", "stray"} {
		group, err := tree.Create(name, Limits{CPUs: 1, MemoryBytes: 64 << 20, Tasks: 10})
		if err != nil {
			panic(err)
		}
		if err := group.Start(exec.Command("sleep", "600")); err != nil {
			panic(err)
		}
		os.Stdout.WriteString(group.Ref() + "\n")
	}
}

// playWorker has a process outgrow the memory of the worker's own cgroup, though not its own limit.
func playWorker() {
	tree, err := Open("worker")
	if err != nil {
		panic(err)
	}
	group, err := tree.Create("glutton", Limits{MemoryBytes: 1 << 30})
	if err != nil {
		panic(err)
	}
	cmd := exec.Command(os.Args[0])
	cmd.Env = []string{roleVariable + "=glutton"}
	fmt.Print(errors.Join(group.Start(cmd), cmd.Wait(), tree.Sweep(nil), tree.Close()))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

func newTree(t *testing.T) *Tree {
	t.Helper()
	tree, err := Open(strconv.FormatInt(time.Now().UnixNano(), 36))
	check(t, err)
	t.Cleanup(func() {
		check(t, errors.Join(tree.Sweep(nil), tree.Close()))
		for _, dir := range isolate.Top().Descendants() {
			if strings.Contains(dir, tree.name) {
				t.Errorf("%s is left", dir)
			}
		}
	})
	return tree
}

func newGroup(t *testing.T, limits Limits) *Group {
	t.Helper()
	group, err := newTree(t).Create("group", limits)
	check(t, err)
	return group
}

func start(t *testing.T, group *Group, line string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("sh", "-c", line)
	check(t, group.Start(cmd))
	return cmd
}

func usage(t *testing.T, group *Group) Usage {
	t.Helper()
	used, err := group.Usage()
	check(t, err)
	return used
}

func TestProcessesAreBornInsideAndTheServerStaysOut(t *testing.T) {
	group := newGroup(t, Limits{})
	var starts sync.WaitGroup
	for range 20 {
		starts.Go(func() {
			var output strings.Builder
			cmd := exec.Command("cat", "/proc/self/cgroup")
			cmd.Stdout = &output
			if err := errors.Join(group.Start(cmd), cmd.Wait()); err != nil {
				t.Error(err)
			}
			for hierarchy, dir := range group.place {
				if path := parseMembership(output.String())[hierarchy]; path == "/" || !strings.HasSuffix(dir, path) {
					t.Errorf("%s: born in %s, want %s", hierarchy, path, dir)
				}
			}
		})
	}
	starts.Wait()
	for _, dir := range group.place.dirs() {
		if members, err := readPIDs(dir); err != nil || len(members) > 0 {
			t.Errorf("%s holds %v (%v), want nothing", dir, members, err)
		}
	}
}

func TestFreezeStopsTheMeterAndThawResumesIt(t *testing.T) {
	group := newGroup(t, Limits{})
	start(t, group, "while :; do :; done")
	eventually(t, "it has run", func() bool { return usage(t, group).CPU > 0 })
	check(t, group.Freeze(t.Context()))
	if frozen, err := group.Frozen(); !frozen || err != nil {
		t.Fatalf("Frozen() = %v, %v", frozen, err)
	}
	if err := group.Start(exec.Command("true")); err == nil {
		t.Error("a frozen group took a new process")
	}
	time.Sleep(100 * time.Millisecond) // The last time slice is still being booked.
	before := usage(t, group).CPU
	time.Sleep(300 * time.Millisecond)
	if after := usage(t, group).CPU; after != before {
		t.Errorf("CPU went from %v to %v while frozen", before, after)
	}
	check(t, group.Thaw())
	eventually(t, "it runs again", func() bool { return usage(t, group).CPU > before })
}

func TestCPULimit(t *testing.T) {
	group := newGroup(t, Limits{CPUs: 1})
	began := time.Now()
	start(t, group, "for i in 1 2 3 4; do while :; do :; done & done; wait")
	time.Sleep(time.Second)
	// One period's quota may be spent at either end of the time measured.
	if used, passed := usage(t, group).CPU, time.Since(began); used > passed+200*time.Millisecond {
		t.Errorf("used %v of CPU in %v", used, passed)
	}
	name := "cpu.cfs_quota_us"
	if group.place.isV2() {
		name = "cpu.max"
	}
	if quota, _ := read(group.place.dir(cpu), name); !strings.HasPrefix(quota+" ", "100000 ") {
		t.Errorf("%s = %q", name, quota)
	}
}

func TestMemoryLimitKillsUntilItIsLifted(t *testing.T) {
	group := newGroup(t, Limits{MemoryBytes: 64 << 20})
	gorge := func() error {
		cmd := exec.Command(os.Args[0])
		cmd.Env = []string{roleVariable + "=glutton"}
		check(t, group.Start(cmd))
		return cmd.Wait()
	}
	if err := gorge(); err == nil || usage(t, group).OOMKills == 0 {
		t.Fatalf("256 MiB in 64 MiB: %v, %+v", err, usage(t, group))
	}
	check(t, group.SetMemory(0))
	check(t, gorge())
}

func TestMemoryUsageLeavesOutTheFileCache(t *testing.T) {
	group := newGroup(t, Limits{})
	check(t, start(t, group, "head -c 64M /dev/zero > "+t.TempDir()+"/cached").Wait())
	start(t, group, "dd if=/dev/zero bs=16M count=1 | sleep 600")
	eventually(t, "dd holds its buffer", func() bool { return usage(t, group).MemoryBytes >= 15<<20 })
	if got := usage(t, group).MemoryBytes; got > 40<<20 {
		t.Errorf("MemoryBytes = %d, want about 16 MiB", got)
	}
}

func TestTaskLimit(t *testing.T) {
	group := newGroup(t, Limits{Tasks: 5})
	if start(t, group, "for i in 1 2 3 4 5 6 7 8; do sleep 600 & done").Wait() == nil {
		t.Error("the shell could fork eight times")
	}
	if members, _ := group.PIDs(); len(members) == 0 || len(members) > 4 {
		t.Errorf("PIDs() = %v", members)
	}
}

func TestDestroyEndsFrozenProcessesWithoutRunningThem(t *testing.T) {
	group := newGroup(t, Limits{})
	log := t.TempDir() + "/log"
	cmd := start(t, group, "sleep 600 & while :; do echo; done > "+log)
	size := func() int { data, _ := os.ReadFile(log); return len(data) }
	eventually(t, "it writes", func() bool { return size() > 0 })
	check(t, group.Freeze(t.Context()))
	before := size()
	check(t, group.Destroy(t.Context()))
	check(t, group.Destroy(t.Context()))
	if err := cmd.Wait(); err == nil || size() != before {
		t.Errorf("Wait() = %v; the log went from %d to %d bytes", err, before, size())
	}
	if _, err := Adopt(group.Ref()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Adopt() = %v, want ErrNotExist", err)
	}
}

// The earlier server is started by a shell that stays in its cgroup, as a login shell does.
func TestAdoptAndSweepAfterAServerInAnotherCgroup(t *testing.T) {
	tree := newTree(t)
	session, err := isolate.Top().Child("session")
	check(t, err)
	cmd := session.Command("sh", "-c", `"$0"; exit $?`, os.Args[0])
	cmd.Env = append(os.Environ(), roleVariable+"=server "+tree.name)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	check(t, err)
	refs := strings.Fields(string(output))

	check(t, tree.Sweep(refs[:1]))
	if _, err := Adopt(refs[1]); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the stray group: %v, want ErrNotExist", err)
	}
	kept, err := Adopt(refs[0])
	check(t, err)
	if members, _ := kept.PIDs(); len(members) != 1 || !slices.Equal(session.PIDs(), members) {
		t.Errorf("the kept group has %v, and the session %v; want the same one process", members, session.PIDs())
	}
	check(t, start(t, kept, "true").Wait())
	check(t, kept.Freeze(t.Context()))
}

func TestHostMemoryHonoursAnAncestorsLimit(t *testing.T) {
	group := newGroup(t, Limits{MemoryBytes: 200 << 20})
	var output strings.Builder
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stdout = []string{roleVariable + "=meter"}, &output
	check(t, errors.Join(group.Start(cmd), cmd.Wait()))
	totalText, availableText, _ := strings.Cut(output.String(), " ")
	total, _ := strconv.Atoi(totalText)
	if available, _ := strconv.Atoi(availableText); total != 200<<20 || available <= 0 || available >= total {
		t.Errorf("HostMemory() = %s in a limit of 200 MiB", output.String())
	}
}

func TestSandboxesRunOutOfMemoryBeforeTheirContainerDoes(t *testing.T) {
	container, err := isolate.Top().Child("container")
	check(t, err)
	t.Cleanup(func() { check(t, container.Remove()) })
	dir := container.Dir(memory)
	if container.V2() {
		check(t, errors.Join(write(dir, "memory.max", "200M"), write(dir, "memory.oom.group", "1"))) // as kubelet does
	} else {
		check(t, write(dir, "memory.limit_in_bytes", "200M"))
	}
	cmd := container.Command(os.Args[0])
	cmd.Env = append(os.Environ(), roleVariable+"=worker")
	if output, err := cmd.CombinedOutput(); err != nil || string(output) != "signal: killed" {
		t.Fatalf("the worker ended with %v, and said %q of its sandbox", err, output)
	}
	var reached bool
	if container.V2() {
		events, err := readTable(dir, "memory.events.local")
		check(t, err)
		reached = events["oom"] > 0
	} else {
		peak, err := readNumber(dir, "memory.max_usage_in_bytes")
		check(t, err)
		reached = peak >= 199<<20
	}
	if reached {
		t.Error("the container itself ran out of memory")
	}
}

func TestBadNamesAndReferences(t *testing.T) {
	tree := newTree(t)
	for _, name := range []string{"", "..", "a/b", "cgroup.procs"} {
		if _, err := tree.Create(name, Limits{}); err == nil {
			t.Errorf("Create(%q) succeeded", name)
		}
	}
	for _, ref := range []string{"", "1:", "2:unified=/sys/fs/cgroup/torpor-a/b", "1:unified=/sys/fs/cgroup"} {
		if _, err := Adopt(ref); err == nil || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("Adopt(%q) = %v, want an invalid reference", ref, err)
		}
	}
	first, err := tree.Create("twice", Limits{})
	check(t, err)
	if _, err := tree.Create("twice", Limits{}); !errors.Is(err, fs.ErrExist) {
		t.Errorf("second Create() = %v", err)
	}
	_, err = Adopt(first.Ref())
	check(t, err)
}
