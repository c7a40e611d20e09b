package build

import (
	"fmt"
	"strings"
	"testing"
	"unicode"
)

func FuzzParseMode(f *testing.F) {
	for _, text := range []string{"755", "04750", "u+x", "10000", "-1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if mode, err := ParseMode(text); err == nil && (mode > 0o7777 || strings.TrimLeft(text, "+-0") != strings.TrimLeft(fmt.Sprintf("%o", mode), "0")) {
			t.Errorf("ParseMode(%q) = %o", text, mode)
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
