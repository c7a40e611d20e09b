package e2b

import (
	"net/http"
	"time"

	"torpor/internal/sandbox"
)

// maxUnixSeconds is the end of the year 9999, beyond which a time has no RFC 3339 form.
const maxUnixSeconds = 253402300799

type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	// MemCache is required, and always 0: the page cache is the host's.
	MemCache  int64 `json:"memCache"`
	DiskUsed  int64 `json:"diskUsed"`
	DiskTotal int64 `json:"diskTotal"`
}

// metrics reads the samples that the meter has kept, so it never wakes the sandbox.
func (h *Handler) metrics(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	start, err := queryUnixSeconds(r, "start", 0)
	if err != nil {
		return err
	}
	end, err := queryUnixSeconds(r, "end", maxUnixSeconds)
	if err != nil {
		return err
	}
	if end < start {
		return sandbox.Errorf(sandbox.Invalid, "end must not be before start")
	}
	// Clients round to whole seconds, so the range includes all of its last second.
	var from, to time.Time
	if start > sb.CreatedAt.Unix() {
		from = time.Unix(start, 0)
	}
	if end < time.Now().Unix() {
		to = time.Unix(end+1, 0)
	}
	metrics := []metric{}
	if end < sb.CreatedAt.Unix() || start > time.Now().Unix() {
		return writeJSON(w, http.StatusOK, metrics)
	}
	points, err := h.Meter.Series(r.Context(), sb.ID, from, to)
	if err != nil {
		return err
	}
	for _, point := range points {
		metrics = append(metrics, metric{
			Timestamp:     point.Time.UTC(),
			TimestampUnix: point.Time.Unix(),
			CPUCount:      sb.Resources.CPUs,
			CPUUsedPct:    point.CPUPercent,
			MemUsed:       point.MemoryBytes,
			MemTotal:      sb.Resources.MemoryBytes,
			DiskUsed:      point.DiskBytes,
			DiskTotal:     sb.Resources.DiskBytes,
		})
	}
	return writeJSON(w, http.StatusOK, metrics)
}

// queryUnixSeconds also takes milliseconds, which the Python client of 2025 sends.
func queryUnixSeconds(r *http.Request, name string, fallback int64) (int64, error) {
	value, err := queryInt(r, name, fallback, 0, 1000*maxUnixSeconds)
	if value > maxUnixSeconds {
		value /= 1000
	}
	return value, err
}
