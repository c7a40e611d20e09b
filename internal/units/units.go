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
	maxDuration = 36500 * day
	maxSize     = 1024 * TiB
)

var (
	durationPart  = regexp.MustCompile(`^(\d+(?:\.\d+)?)(ms|s|m|h|d)`)
	durationUnits = map[string]time.Duration{"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": day}
	sizePattern   = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([kmgt])(?:i?b|i)?|b)$`)
	sizeUnits     = map[string]int64{"": 1, "k": KiB, "m": MiB, "g": GiB, "t": TiB}
)

// ParseDuration reads text such as "90s", "1h30m", "7d" or "never".
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	if rest == "never" {
		return Never, nil
	}
	var total float64
	for {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			return 0, fmt.Errorf("%.40q is not a duration: write it like 30s, 10m, 2h, 7d or never", text)
		}
		number, err := strconv.ParseFloat(part[1], 64)
		total += number * float64(durationUnits[part[2]])
		if err != nil || total > float64(maxDuration) {
			return 0, fmt.Errorf("%.40q is longer than 100 years: write never", text)
		}
		if rest = rest[len(part[0]):]; rest == "" {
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
	if parts == nil {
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
