package units

import (
	"testing"
	"time"
)

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1.5D": 36 * time.Hour, " 250ms ": 250 * time.Millisecond, "Never": Never,
		"1w": 7 * day, "5min": 5 * time.Minute, "2days": 2 * day, "2 Days": 2 * day, "1h 30m": 90 * time.Minute, "1H30M": 90 * time.Minute,
		"1 hour 5 mins 2 sec": time.Hour + 302*time.Second, ".5h": 30 * time.Minute,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("ParseDuration(%q) = %v, %v, want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "5", "-1s", "1s2", "s", "1e3s", "36501d", "1M", "1 M", "1M2s", "1d1M", "1mo", "1y", "1m15d", "1h1h", "1,5h", "1 000s", "1h 30", "1.h"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("ParseDuration(%q) = %v, want an error", text, got)
		}
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{"512M": 512 * MiB, "512mb": 512 * MiB, "512MiB": 512 * MiB, "1.5 GiB": 1536 * MiB, "2Gi": 2 * GiB, "7b": 7, ".5G": 512 * MiB} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %v, %v, want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "512", "-1G", "1P", "G", "1025T", "0.5b", "1,5G"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("ParseSize(%q) = %v, want an error", text, got)
		}
	}
}

func FuzzDurationReadsBack(f *testing.F) {
	for _, seed := range []string{"never", "1d2h3m4s5ms", "0.0001s", "36500d"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := ParseDuration(text)
		if err != nil {
			return
		}
		if second, err := ParseDuration(FormatDuration(first)); err != nil || (first-second).Abs() > time.Millisecond || first < Never {
			t.Errorf("%q is %v, which reads back as %v, %v", text, first, second, err)
		}
	})
}

func FuzzSizeReadsBack(f *testing.F) {
	for _, seed := range []string{"1.5GiB", "1023.99k", "0b", "1024T"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := ParseSize(text)
		if err != nil {
			return
		}
		if second, err := ParseSize(FormatSize(first)); err != nil || max(first-second, second-first) > first/16 {
			t.Errorf("%q is %d, which reads back as %d, %v", text, first, second, err)
		}
	})
}
