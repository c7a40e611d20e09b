package builtin

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"torpor/internal/sandbox"
)

const (
	reportInterval = 2 * time.Second
	keptLines      = 25
	maxLine        = 4096
)

// report thins a recipe's output to a line every few seconds, and keeps the end for an error.
type report struct {
	name     string
	progress io.Writer
	began    time.Time
	shown    time.Time
	partial  []byte
	last     []string
}

func newReport(name string, progress io.Writer) *report {
	_, _ = fmt.Fprintf(progress, "Building the %s template. This happens once and takes a minute or two.\n", name)
	return &report{name: name, progress: progress, began: time.Now()}
}

func (r *report) Write(data []byte) (int, error) {
	r.partial = append(r.partial, data...)
	for {
		end := bytes.IndexAny(r.partial, "\r\n")
		if end < 0 {
			r.partial = r.partial[:min(len(r.partial), maxLine)]
			return len(data), nil
		}
		if line := strings.TrimSpace(string(r.partial[:end])); line != "" {
			r.add(line)
		}
		r.partial = r.partial[end+1:]
	}
}

func (r *report) add(line string) {
	r.last = append(r.last[max(0, len(r.last)+1-keptLines):], line)
	if time.Since(r.shown) >= reportInterval {
		r.shown = time.Now()
		_, _ = fmt.Fprintf(r.progress, "  %3.0fs  %.90s\n", time.Since(r.began).Seconds(), line)
	}
}

// finish announces success, or returns err with the output that explains it.
func (r *report) finish(err error) error {
	if err == nil {
		_, _ = fmt.Fprintf(r.progress, "Built the %s template in %.0fs.\n", r.name, time.Since(r.began).Seconds())
		return nil
	}
	if _, known := errors.AsType[*sandbox.Error](err); known {
		return err
	}
	detail := fmt.Errorf("%w. Its output ended:\n%s", err, strings.Join(r.last, "\n"))
	return sandbox.Errorf(sandbox.Unavailable, "the built-in template %s could not be built, which needs the internet "+
		"or a --template-cache that holds it: %v", r.name, detail)
}
