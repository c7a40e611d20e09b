package isolate

import (
	"bufio"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const endingVariable = "ISOLATE_TEST_ENDING"

func TestMain(m *testing.M) {
	if ending := os.Getenv(endingVariable); ending != "" {
		makeMess(ending)
	}
	os.Exit(m.Run())
}

type mess struct {
	Temp, Loop string
	Cgroups    []string
	Links      int
	Parent     int
}

// makeMess leaves a frozen process, a frozen file system and a writer that waits on it.
func makeMess(ending string) {
	var options Options
	if ending == "timeout" {
		options.Limit = 10 * time.Second
	}
	Enter(options)
	frozen, err := Top().Child("frozen")
	if err != nil {
		log.Fatal(err)
	}
	if err := frozen.Command("sleep", "1000").Start(); err != nil {
		log.Fatal(err)
	}
	script := exec.Command("sh", "-ec", `
		cd "$TMPDIR"; truncate -s 16M image; mkfs.ext4 -q image; mkdir disk; mount -o loop image disk
		fsfreeze -f disk; touch disk/file &
		if [ -e "$0/freezer.state" ]; then echo FROZEN >"$0/freezer.state"; else echo 1 >"$0/cgroup.freeze"; fi`,
		frozen.Dir("freezer"))
	script.Stderr = os.Stderr
	if err := script.Run(); err != nil {
		log.Fatal(err)
	}
	links, _ := net.Interfaces()
	made := mess{Temp: os.TempDir(), Cgroups: Top().roots(), Links: len(links), Parent: os.Getppid()}
	for device := range LoopDevices(os.TempDir()) {
		made.Loop = device
	}
	_ = json.NewEncoder(os.Stdout).Encode(made)
	if ending == "failure" {
		os.Exit(7)
	}
	time.Sleep(time.Hour)
}

func TestNothingRemains(t *testing.T) {
	for ending, test := range map[string]struct {
		signal syscall.Signal
		code   int
	}{
		"failure":   {code: 7},
		"timeout":   {code: 1},
		"interrupt": {signal: syscall.SIGINT, code: 1},
		"kill":      {signal: syscall.SIGKILL, code: -1},
	} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			cmd := exec.Command(os.Args[0])
			cmd.Env = append(os.Environ(), endingVariable+"="+ending)
			var stderr strings.Builder
			cmd.Stderr = &stderr // init holds this too, so Wait waits for the clean-up
			stdout, _ := cmd.StdoutPipe()
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			var made mess
			err := json.NewDecoder(bufio.NewReader(stdout)).Decode(&made)
			if test.signal != 0 {
				_ = cmd.Process.Signal(test.signal)
			}
			_ = cmd.Wait()
			if err != nil || made.Loop == "" || made.Links != 1 || made.Parent != 1 {
				t.Fatalf("inside: %+v, %v\n%s", made, err, &stderr)
			}
			if got := cmd.ProcessState.ExitCode(); got != test.code {
				t.Errorf("exit code = %d, want %d\n%s", got, test.code, &stderr)
			}
			for _, path := range append(made.Cgroups, made.Temp) {
				if _, err := os.Stat(path); err == nil {
					t.Errorf("%s remains\n%s", path, &stderr)
				}
			}
			backing := fmt.Sprintf("/sys/block/%s/loop/backing_file", filepath.Base(made.Loop))
			if file, _ := os.ReadFile(backing); strings.Contains(string(file), made.Temp) {
				t.Errorf("%s is still attached to %s", made.Loop, file)
			}
		})
	}
}
