package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"torpor/internal/base/wait"
)

// kernelTimeout bounds every wait for the kernel.
const kernelTimeout = 30 * time.Second

func write(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

func read(dir, name string) (string, error) {
	data, err := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(data)), err
}

func readNumber(dir, name string) (int64, error) {
	text, err := read(dir, name)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(text, 10, 64)
}

// readTable reads a file whose lines each begin with a key and a number.
func readTable(dir, name string) (map[string]int64, error) {
	text, err := read(dir, name)
	if err != nil {
		return nil, err
	}
	table := map[string]int64{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) >= 2 {
			if number, err := strconv.ParseInt(fields[1], 10, 64); err == nil {
				table[fields[0]] = number
			}
		}
	}
	return table, nil
}

// readPIDs leaves out processes of other PID namespaces, which v2 lists as 0.
func readPIDs(dir string) ([]int, error) {
	text, err := read(dir, "cgroup.procs")
	if err != nil {
		return nil, err
	}
	var found []int
	for field := range strings.FieldsSeq(text) {
		if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
			found = append(found, pid)
		}
	}
	return found, nil
}

// poll calls step until it is done. Most waits end within a millisecond, so it starts fast.
func poll(ctx context.Context, step func() (done bool, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, kernelTimeout)
	defer cancel()
	backoff := wait.Backoff{Min: 50 * time.Microsecond, Max: 20 * time.Millisecond}
	for {
		if done, err := step(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for the kernel: %w", ctx.Err())
		case <-time.After(backoff.Next()):
		}
	}
}
