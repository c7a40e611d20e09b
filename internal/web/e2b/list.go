package e2b

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/web/httpx"
)

func (h *Handler) list(w http.ResponseWriter, r *http.Request) error {
	filter, err := readFilter(r)
	if err != nil {
		return err
	}
	return h.writeList(w, r, filter)
}

// listRunning serves the first version of the list route, which shows only running sandboxes.
func (h *Handler) listRunning(w http.ResponseWriter, r *http.Request) error {
	filter, err := readFilter(r)
	if err != nil {
		return err
	}
	filter.Held = new(false)
	return h.writeList(w, r, filter)
}

func (h *Handler) writeList(w http.ResponseWriter, r *http.Request, filter sandbox.Filter) error {
	page, next, err := h.Sandboxes.List(r.Context(), filter)
	if err != nil {
		return err
	}
	return writePage(w, httpx.Map(page, summaryOf), next)
}

func readFilter(r *http.Request) (filter sandbox.Filter, err error) {
	query := r.URL.Query()
	filter.States = []sandbox.State{sandbox.Running, sandbox.Paused, sandbox.Hibernated}
	filter.Template = query.Get("template")
	if filter.Limit, filter.Cursor, err = queryPage(r); err != nil {
		return filter, err
	}
	if filter.Labels, err = parseMetadata(query.Get("metadata")); err != nil {
		return filter, err
	}
	if filter.Held, err = parseStates(query["state"]); err != nil {
		return filter, err
	}
	if text := query.Get("startedAfter"); text != "" {
		if filter.StartedAfter, err = time.Parse(time.RFC3339, text); err != nil {
			return filter, sandbox.Errorf(sandbox.Invalid, "startedAfter must be a time such as 2026-01-31T09:00:00Z, not %.40q", text)
		}
	}
	order, err := queryChoice(r, "order", "desc", "asc")
	filter.Ascending = order == "asc"
	return filter, err
}

// parseMetadata reads a form whose keys and values the clients have escaped once more.
func parseMetadata(text string) (map[string]string, error) {
	malformed := sandbox.Errorf(sandbox.Invalid, "metadata must be percent-encoded pairs such as key=value&other=value")
	form, err := url.ParseQuery(text)
	if err != nil {
		return nil, malformed
	}
	labels := map[string]string{}
	for escapedKey, escapedValues := range form {
		key, keyErr := url.PathUnescape(escapedKey)
		value, valueErr := url.PathUnescape(escapedValues[0])
		if cmp.Or(keyErr, valueErr) != nil || len(escapedValues) > 1 {
			return nil, malformed
		}
		labels[key] = value
	}
	return labels, nil
}

// parseStates returns true to list only sandboxes with a hold, which E2B calls paused, false for the others, and
// nil for both.
func parseStates(lists []string) (*bool, error) {
	states := strings.FieldsFunc(strings.Join(lists, ","), func(c rune) bool { return c == ',' })
	for _, state := range states {
		if state != stateRunning && state != statePaused {
			return nil, sandbox.Errorf(sandbox.Invalid, "state must be running or paused, not %.40q", state)
		}
	}
	var held *bool
	if paused := slices.Contains(states, statePaused); paused != slices.Contains(states, stateRunning) {
		held = &paused
	}
	return held, nil
}

// queryChoice reads a query parameter that is one of choices, and by default the first.
func queryChoice(r *http.Request, name string, choices ...string) (string, error) {
	choice := cmp.Or(r.URL.Query().Get(name), choices[0])
	if !slices.Contains(choices, choice) {
		return "", sandbox.Errorf(sandbox.Invalid, "%s must be one of %s, not %.40q", name, strings.Join(choices, ", "), choice)
	}
	return choice, nil
}
