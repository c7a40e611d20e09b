//go:build faults

package fault

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Point appends its name to the file "trace" in the directory $TORPOR_FAULTS, and acts once on a
// file of its own name there: "fail" returns an error, "kill" ends the server as kill -9 would,
// and "stall" waits until the file is removed. "refuse" fails every call for as long as the file is
// there. Each "pass " before the word lets one call through.
func Point(name string) error {
	dir := os.Getenv("TORPOR_FAULTS")
	if dir == "" {
		return nil
	}
	if trace, err := os.OpenFile(filepath.Join(dir, "trace"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600); err == nil {
		_, _ = fmt.Fprintln(trace, name)
		_ = trace.Close()
	}
	path := filepath.Join(dir, name)
	order, _ := os.ReadFile(path)
	if rest, passes := strings.CutPrefix(string(order), "pass "); passes {
		return os.WriteFile(path, []byte(rest), 0o600)
	}
	switch strings.TrimSpace(string(order)) {
	case "fail":
		if os.Remove(path) == nil {
			return fmt.Errorf("injected fault at %s", name)
		}
	case "refuse":
		return fmt.Errorf("injected fault at %s", name)
	case "kill":
		_ = os.Remove(path)
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	case "stall":
		for _, err := os.Stat(path); err == nil; _, err = os.Stat(path) {
			time.Sleep(10 * time.Millisecond)
		}
	}
	return nil
}
