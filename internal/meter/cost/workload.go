package cost

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"torpor/internal/base/units"
)

const (
	day          = 24 * time.Hour
	maxCPUs      = 1024
	maxDays      = 3660
	maxSandboxes = 1_000_000
	maxGapKinds  = 100
)

var (
	dutyPattern = regexp.MustCompile(`^(\d*\.?\d+) ?(%|/([1-9]\d*))?$`)
	gapPattern  = regexp.MustCompile(`^(?:([1-9]\d{0,6}) ?[xX×*] ?)?([^xX×*]+)$`)
)

// Workload describes usage that was not recorded.
type Workload struct {
	Size
	Sandboxes int
	DutyCycle float64
	// Duration is how long each sandbox is awake: in all, or on each of Days.
	Duration time.Duration
	Days     int
	// StoredBytes is what each sandbox holds for the rest of those days.
	StoredBytes int64
	// Gaps are the waits within Duration.
	Gaps []Gap
}

// Gap is Count waits of one length.
type Gap struct {
	Count  int
	Length time.Duration
}

// Suspension is what an idle timeout does to a workload under one card.
type Suspension struct {
	Card               string  `json:"card"`
	IdleTimeoutSeconds float64 `json:"idleTimeoutSeconds"`
	Resumes            int64   `json:"resumes"`
	AsleepSeconds      float64 `json:"asleepSeconds"`
	Saved              float64 `json:"saved"`
	// WaitingSeconds is nil when the card does not say how long a resume takes.
	WaitingSeconds *float64 `json:"waitingSeconds"`
}

// Validate names the first thing about the workload that cannot be.
func (w Workload) Validate() error {
	var gapSeconds float64
	for _, gap := range w.Gaps {
		gapSeconds += float64(gap.Count) * gap.Length.Seconds()
	}
	switch {
	case w.CPUs < 1 || w.CPUs > maxCPUs:
		return fmt.Errorf("--cpus must be from 1 to %d", maxCPUs)
	case w.MemoryBytes <= 0:
		return errors.New("--memory must be more than zero")
	case w.Sandboxes < 1 || w.Sandboxes > maxSandboxes:
		return fmt.Errorf("--sandboxes must be from 1 to %d", maxSandboxes)
	case w.Duration <= 0:
		return errors.New("--duration must be a length of time, such as 1h")
	case w.Days < 0 || w.Days > maxDays:
		return fmt.Errorf("--days must be from 1 to %d", maxDays)
	case w.Days > 0 && w.Duration > day:
		return errors.New("with --days, --duration is the time awake each day, so it must be at most 24h")
	case w.Days == 0 && w.StoredBytes > 0:
		return errors.New("--stored is charged while a sandbox sleeps: add --days, and give the time awake each day as --duration")
	case gapSeconds > w.Duration.Seconds():
		return fmt.Errorf("the gaps add up to %.0f s, more than the --duration of %s: lengthen it", gapSeconds, units.FormatDuration(w.Duration))
	}
	return nil
}

// runs counts the times that Duration is spent.
func (w Workload) runs() int64 { return int64(w.Sandboxes) * int64(max(w.Days, 1)) }

// Usage returns what a meter would record for the workload if it slept through none of its gaps.
func (w Workload) Usage() Usage {
	line := Line{Size: w.Size, Creations: int64(w.Sandboxes), AwakeSeconds: float64(w.runs()) * w.Duration.Seconds()}
	line.CPUSeconds = line.AwakeSeconds * w.DutyCycle * float64(w.CPUs)
	if w.Days == 0 {
		return Usage{Lines: []Line{line}, PeriodSeconds: w.Duration.Seconds()}
	}
	line.AsleepSeconds = float64(w.runs()) * (day - w.Duration).Seconds()
	line.AsleepByteSeconds = line.AsleepSeconds * float64(w.StoredBytes)
	return Usage{Lines: []Line{line}, PeriodSeconds: float64(w.Days) * day.Seconds()}
}

// Suspend works out what it saves, and costs in waiting, to suspend in each gap that outlasts timeout.
func (c Card) Suspend(w Workload, timeout time.Duration) Suspension {
	result := Suspension{Card: c.Name, IdleTimeoutSeconds: timeout.Seconds()}
	for _, gap := range w.Gaps {
		if gap.Length > timeout {
			times := int64(gap.Count) * w.runs()
			result.Resumes += times
			result.AsleepSeconds += float64(times) * (gap.Length - timeout).Seconds()
		}
	}
	result.Saved = result.AsleepSeconds * c.awakeRate(w.Size)
	if each := c.ResumeSeconds + c.ResumeSecondsPerGiB*w.gib(); each > 0 {
		result.WaitingSeconds = new(each * float64(result.Resumes))
	}
	return result
}

// ParseDuty reads a duty cycle written as "33%", "0.33" or "1/3". A bare number above 1 is
// refused rather than taken for a percentage, or "1" would be ambiguous.
func ParseDuty(text string) (float64, error) {
	refusal := fmt.Errorf("%.40q is not a duty cycle from 0%% to 100%%: write it like 33%%, 0.33 or 1/3", text)
	parts := dutyPattern.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return 0, refusal
	}
	divisor := parts[3]
	switch parts[2] {
	case "":
		divisor = "1"
	case "%":
		divisor = "100"
	}
	above, errAbove := strconv.ParseFloat(parts[1], 64)
	below, errBelow := strconv.ParseFloat(divisor, 64)
	if errAbove != nil || errBelow != nil || above > below {
		return 0, refusal
	}
	return above / below, nil
}

// ParseGaps reads a list such as "12x30s,6x90s,5m".
func ParseGaps(text string) ([]Gap, error) {
	items := strings.Split(text, ",")
	if len(items) > maxGapKinds {
		return nil, fmt.Errorf("more than %d kinds of gap: merge some, as in 12x30s", maxGapKinds)
	}
	gaps := make([]Gap, 0, len(items))
	for _, item := range items {
		refusal := fmt.Errorf("%.40q is not a gap: write a count and a length, like 12x30s,2x5m", item)
		parts := gapPattern.FindStringSubmatch(strings.TrimSpace(item))
		if parts == nil {
			return nil, refusal
		}
		length, err := units.ParseDuration(parts[2])
		if err != nil || length <= 0 {
			return nil, refusal
		}
		gap := Gap{Count: 1, Length: length}
		if parts[1] != "" {
			if gap.Count, err = strconv.Atoi(parts[1]); err != nil {
				return nil, refusal
			}
		}
		gaps = append(gaps, gap)
	}
	return gaps, nil
}
