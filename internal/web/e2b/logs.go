package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/web/httpx"
)

// logLevels are in rising order.
var logLevels = []string{"debug", "info", "warn", "error"}

// sandboxLogEntry is one of a sandbox's events, which serve as its log.
type sandboxLogEntry struct {
	Timestamp time.Time         `json:"timestamp"`
	Level     string            `json:"level"`
	Message   string            `json:"message"`
	Fields    map[string]string `json:"fields"`
}

type sandboxLogLine struct {
	Timestamp time.Time `json:"timestamp"`
	// Line is itself JSON.
	Line string `json:"line"`
}

func logEntryOf(event sandbox.Event) sandboxLogEntry {
	entry := sandboxLogEntry{
		Timestamp: event.Time.UTC(),
		Level:     "info",
		Message:   string(event.Type),
		Fields: map[string]string{
			"cause":    string(event.Cause),
			"state":    string(event.To),
			"duration": units.FormatDuration(event.Duration),
		},
	}
	if note := cmp.Or(event.Error, event.Detail); note != "" {
		entry.Message = fmt.Sprintf("%s: %s", event.Type, note)
	}
	switch {
	case event.Error != "":
		entry.Level = "error"
	case event.Type == sandbox.EventMemoryLost || event.Type == sandbox.EventDeleteSoon:
		entry.Level = "warn"
	}
	return entry
}

func (h *Handler) logs(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	start, startErr := queryInt(r, "start", 0, 0, maxUnixSeconds*1000)
	limit, limitErr := queryInt(r, "limit", httpx.MaxPage, 1, httpx.MaxPage)
	if err := cmp.Or(startErr, limitErr); err != nil {
		return err
	}
	events, err := h.Sandboxes.Events(r.Context(), sandbox.EventFilter{SandboxID: sb.ID, Since: time.UnixMilli(start), Limit: int(limit)})
	if err != nil {
		return err
	}
	lines, entries := make([]sandboxLogLine, len(events)), make([]sandboxLogEntry, len(events))
	for i, event := range events {
		entries[i] = logEntryOf(event)
		fields := map[string]string{"level": entries[i].Level, "message": entries[i].Message, "logger": "torpor"}
		maps.Copy(fields, entries[i].Fields)
		line, err := json.Marshal(fields)
		if err != nil {
			return err
		}
		lines[i] = sandboxLogLine{Timestamp: entries[i].Timestamp, Line: string(line)}
	}
	return writeJSON(w, http.StatusOK, map[string]any{"logs": lines, "logEntries": entries})
}

// searchLogs filters one page of events: the first from the cursor on or, going backward, the newest.
func (h *Handler) searchLogs(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	cursor, cursorErr := queryInt(r, "cursor", 0, 0, maxUnixSeconds*1000)
	limit, limitErr := queryInt(r, "limit", httpx.MaxPage, 1, httpx.MaxPage)
	direction, directionErr := queryChoice(r, "direction", "forward", "backward")
	level, levelErr := queryChoice(r, "level", logLevels...)
	if err := cmp.Or(cursorErr, limitErr, directionErr, levelErr); err != nil {
		return err
	}
	backward := direction == "backward"
	filter := sandbox.EventFilter{SandboxID: sb.ID, Limit: httpx.MaxPage, Newest: backward}
	if !backward {
		filter.Since = time.UnixMilli(cursor)
	}
	events, err := h.Sandboxes.Events(r.Context(), filter)
	if err != nil {
		return err
	}
	if backward {
		events = slices.DeleteFunc(events, func(e sandbox.Event) bool { return cursor != 0 && e.Time.UnixMilli() > cursor })
		slices.Reverse(events)
	}
	entries, search := []sandboxLogEntry{}, r.URL.Query().Get("search")
	for _, event := range events {
		entry := logEntryOf(event)
		if slices.Index(logLevels, entry.Level) >= slices.Index(logLevels, level) && strings.Contains(entry.Message, search) {
			entries = append(entries, entry)
		}
	}
	return writeJSON(w, http.StatusOK, map[string]any{"logs": entries[:min(len(entries), int(limit))]})
}
