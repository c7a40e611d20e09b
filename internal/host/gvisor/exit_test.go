package gvisor

import "testing"

func TestCrashLine(t *testing.T) {
	for log, want := range map[string]string{
		"": "",
		"panic: index out of range\n\ngoroutine 1:\n/src/a.go:1": "panic: index out of range",
		"runtime: note\nfatal error: out of memory\npanic: more": "fatal error: out of memory",
		"panic: open /srv/a:b/it's/disk: i/o error":              "panic: open <path>: i/o error",
		"panic: open /var/my data/disk: i/o error":               "panic: open <path>: i/o error",
		`panic: bad mount "/var/lib/x" source=/srv/y`:            `panic: bad mount "<path>" source=<path>`,
		"panic: \x1b[2J": "panic:  [2J",
	} {
		if got := CrashLine(log); got != want {
			t.Errorf("CrashLine(%q) = %q, want %q", log, got, want)
		}
	}
}
