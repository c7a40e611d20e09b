package build

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode"

	"torpor/internal/store"
)

// The levels of a log line.
const (
	LevelInfo  = "info"
	LevelWarn  = "warn"
	LevelError = "error"
)

// The ids of the steps that every build has. The others are numbers.
const (
	FirstStep = "base"
	LastStep  = "finalize"
)

const (
	maxLineBytes   = 2000
	maxOutputLines = 50_000
	maxOutputBytes = 8 << 20
	maxTitleRunes  = 160
	tailLines      = 20
)

// Log gathers the lines of one build until they are taken. Commands write their output to it, which
// it cuts into lines of plain text. It is safe for concurrent use.
type Log struct {
	mu           sync.Mutex
	step, title  string
	pending      []store.LogLine
	partial      []byte
	tail         []string
	lines, bytes int
	full         bool
}

// Step begins a step.
func (l *Log) Step(id, title string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endLine()
	l.step, l.tail = id, nil
	l.title = strings.Join(strings.Fields(title), " ")
	if runes := []rune(plain(l.title)); len(runes) > maxTitleRunes {
		l.title = string(runes[:maxTitleRunes]) + "..."
	} else {
		l.title = string(runes)
	}
	l.add(LevelInfo, l.title)
}

// Notef adds a line of Torpor's own.
func (l *Log) Notef(level, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endLine()
	for line := range strings.Lines(fmt.Sprintf(format, args...)) {
		l.add(level, plain(strings.TrimSuffix(line, "\n")))
	}
}

func (l *Log) add(level, message string) {
	l.pending = append(l.pending, store.LogLine{Time: time.Now(), Level: level, Step: l.step, Message: message})
}

func (l *Log) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for piece := range bytes.Lines(data) {
		text, ended := bytes.CutSuffix(piece, []byte("\n"))
		l.partial = append(l.partial, text...)
		// A progress bar draws over itself, and only its last state is worth keeping.
		if drawn := bytes.LastIndexByte(bytes.TrimRight(l.partial, "\r"), '\r'); drawn >= 0 {
			l.partial = l.partial[drawn+1:]
		}
		l.partial = l.partial[:min(len(l.partial), maxLineBytes)]
		if ended {
			l.endLine()
		}
	}
	return len(data), nil
}

func (l *Log) endLine() {
	line := strings.TrimRight(plain(string(l.partial)), " \t")
	l.partial = l.partial[:0]
	if line == "" {
		return
	}
	l.tail = append(l.tail[max(0, len(l.tail)+1-tailLines):], line)
	l.lines, l.bytes = l.lines+1, l.bytes+len(line)
	if l.lines <= maxOutputLines && l.bytes <= maxOutputBytes {
		l.add(LevelInfo, line)
	} else if !l.full {
		l.full = true
		l.add(LevelWarn, "The log is full. Only the steps, and the last lines of one that fails, are kept from here on.")
	}
}

// plain drops colours and whatever else a terminal would obey.
func plain(text string) string {
	var kept strings.Builder
	var previous rune
	inSequence := false
	for _, r := range text {
		switch {
		case inSequence:
			inSequence = r < '@' || r > '~'
		case previous == '\x1b' && r == '[':
			inSequence = true
		case r == '\t' || unicode.IsGraphic(r):
			kept.WriteRune(r)
		}
		previous = r
	}
	return kept.String()
}

// Fail ends the log with an error, and returns the last lines that the failed step wrote.
func (l *Log) Fail(message string) (output string) {
	l.mu.Lock()
	l.endLine()
	output = strings.Join(l.tail, "\n")
	if l.full {
		for _, line := range l.tail {
			l.add(LevelInfo, line)
		}
	}
	l.mu.Unlock()
	l.Notef(LevelError, "%s", message)
	return output
}

// Current returns the step that began last.
func (l *Log) Current() (id, title string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.step, l.title
}

// Take returns the lines added since it was last called.
func (l *Log) Take() []store.LogLine {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines := l.pending
	l.pending = nil
	return lines
}
