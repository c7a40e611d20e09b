// Package units reads and writes the durations and sizes that users type.
package units

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Never is the duration of a clock that is switched off.
const Never time.Duration = -1

// Sizes are powers of 1024, however they are spelled.
const (
	KiB int64 = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

const (
	day         = 24 * time.Hour
	week        = 7 * day
	maxDuration = 36500 * day
	maxSize     = 1024 * TiB
)

var (
	durationPart  = regexp.MustCompile(`^(\d*\.?\d+) *([A-Za-z]+) *`)
	durationUnits = map[string]time.Duration{
		"ms": time.Millisecond, "msec": time.Millisecond, "millisecond": time.Millisecond, "milliseconds": time.Millisecond,
		"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
		"w": week, "wk": week, "wks": week, "week": week, "weeks": week,
	}
	calendarUnit = regexp.MustCompile(`^(?:mo|mon|month|y|yr|year)s?$`)
	sizePattern  = regexp.MustCompile(`^(\d*\.?\d+) *(?:([kmgt])(?:i?b|i)?|b)$`)
	sizeUnits    = map[string]int64{"": 1, "k": KiB, "m": MiB, "g": GiB, "t": TiB}
)

// ParseDuration reads text such as "90s", "5min", "1h 30m", "2 days", "1w" or "never". It refuses
// what might mean months, since a month taken for a minute would delete a sandbox.
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.TrimSpace(text)
	if strings.EqualFold(rest, "never") {
		return Never, nil
	}
	notDuration := fmt.Errorf("%.40q is not a duration: write it like 30s, 10m, 2h, 7d or never", text)
	var total float64
	var previous time.Duration
	for {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			return 0, notDuration
		}
		name := strings.ToLower(part[2])
		unit, known := durationUnits[name]
		switch {
		case part[2] == "M" && previous != time.Hour:
			return 0, fmt.Errorf("%.40q could mean minutes or months: write minutes like 5m, and months in days, like 30d", text)
		case calendarUnit.MatchString(name):
			return 0, fmt.Errorf("%.40q has no fixed length: write months and years in days, like 30d or 365d", text)
		case !known:
			return 0, notDuration
		case previous != 0 && unit >= previous: // In 1m15d, m must mean months.
			return 0, fmt.Errorf("%.40q is not a duration: write each unit once and the largest first, like 1d 2h 30m, where m is minutes", text)
		}
		number, err := strconv.ParseFloat(part[1], 64)
		total += number * float64(unit)
		if err != nil || total > float64(maxDuration) {
			return 0, fmt.Errorf("%.40q is longer than 100 years: write never", text)
		}
		previous, rest = unit, rest[len(part[0]):]
		if rest == "" {
			return time.Duration(math.Round(total)), nil
		}
	}
}

// FormatDuration writes d, to the millisecond, so that ParseDuration reads it back.
func FormatDuration(d time.Duration) string {
	if d == Never {
		return "never"
	}
	var text strings.Builder
	for _, unit := range []string{"d", "h", "m", "s", "ms"} {
		if count := d / durationUnits[unit]; count > 0 {
			fmt.Fprintf(&text, "%d%s", count, unit)
			d %= durationUnits[unit]
		}
	}
	if text.Len() == 0 {
		return "0s"
	}
	return text.String()
}

// ParseSize reads text such as "512M", "512MB" or "1.5GiB", in either case. A bare number is
// refused, since it could mean bytes or megabytes.
func ParseSize(text string) (int64, error) {
	parts := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil || parts[2] == "" && strings.Contains(parts[1], ".") {
		return 0, fmt.Errorf("%.40q is not a size: write it like 512MiB or 2GiB", text)
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	bytes := number * float64(sizeUnits[parts[2]])
	if err != nil || bytes > float64(maxSize) {
		return 0, fmt.Errorf("%.40q is larger than %s", text, FormatSize(maxSize))
	}
	return int64(bytes), nil
}

// FormatSize writes bytes in the largest unit that fits, to one decimal place.
func FormatSize(bytes int64) string {
	for _, unit := range []string{"t", "g", "m", "k"} {
		if size := sizeUnits[unit]; bytes >= size {
			number := strconv.FormatFloat(float64(bytes)/float64(size), 'f', 1, 64)
			return strings.TrimSuffix(number, ".0") + strings.ToUpper(unit) + "iB"
		}
	}
	return fmt.Sprintf("%dB", bytes)
}
