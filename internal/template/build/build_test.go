package build

import (
	"archive/tar"
	"fmt"
	"strings"
	"testing"
	"unicode"
)

func TestModes(t *testing.T) {
	for text, want := range map[string]int64{"755": 0o755, "04750": 0o4750, "+x": 0o751, "u=rwX,go=rX": 0o644, "g+s,o+r": 0o2644} {
		entry := tar.Header{Typeflag: tar.TypeReg, Mode: 0o640}
		if chmod, err := ParseMode(text); err != nil {
			t.Errorf("%s: %v", text, err)
		} else if chmod(&entry); entry.Mode != want {
			t.Errorf("%s turns 640 into %o, want %o", text, entry.Mode, want)
		}
	}
	for _, text := range []string{"", "10000", "-1", "789", "rwx"} {
		if _, err := ParseMode(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func FuzzParseMode(f *testing.F) {
	for _, text := range []string{"755", "04750", "u+x", "10000", "-1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var entry tar.Header
		if chmod, err := ParseMode(text); err == nil {
			chmod(&entry)
		}
		if entry.Mode&^0o7777 != 0 {
			t.Errorf("ParseMode(%q) gives %o", text, entry.Mode)
		}
	})
}

func FuzzLog(f *testing.F) {
	f.Add([]byte("\x1b[31mred\x1b[0m\r\n10%\r100%\n\x1b]0;title\x07"))
	f.Fuzz(func(t *testing.T, output []byte) {
		var log Log
		_, _ = log.Write(output)
		log.Fail("")
		for _, line := range log.Take() {
			if strings.ContainsFunc(line.Message, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
				t.Errorf("a terminal would obey %q", line.Message)
			}
		}
	})
}

func TestAFullLogStillShowsTheFailure(t *testing.T) {
	var log Log
	_, _ = fmt.Fprint(&log, strings.Repeat("noise\n", 2*maxOutputLines), "10%\r\x1b[31mthe cause\x1b[0m\n")
	output, lines := log.Fail("failed"), log.Take()
	if !strings.HasSuffix(output, "\nthe cause") || len(lines) > maxOutputLines+2*tailLines || lines[len(lines)-2].Message != "the cause" {
		t.Errorf("%d lines were kept, and the output is %q", len(lines), output)
	}
}
