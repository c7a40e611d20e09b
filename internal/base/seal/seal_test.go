package seal

import (
	"errors"
	"strings"
	"testing"
)

func mustParse(t *testing.T, text string) Keys {
	t.Helper()
	keys, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return keys
}

func TestOnlyTheRightKeyOpens(t *testing.T) {
	first, second := NewKey(), NewKey()
	sealed := mustParse(t, first).Seal("hunter2")
	if strings.Contains(sealed, "hunter2") || mustParse(t, second).Seal(sealed) != sealed {
		t.Errorf("sealed as %q, or sealed twice", sealed)
	}
	for _, text := range []string{first, first + "\n", "\uFEFF" + first + "\r\n", second + "," + first, second + "\n\n " + first} {
		if got, err := mustParse(t, text).Open(sealed); got != "hunter2" {
			t.Errorf("with keys %q it opened as %q: %v", text, got, err)
		}
	}
	if _, err := mustParse(t, second).Open(sealed); !errors.Is(err, ErrLocked) {
		t.Errorf("another key gave %v", err)
	}
	if got, err := mustParse(t, first).Open(sealed[:len(sealed)-4] + "AAAA"); err == nil {
		t.Errorf("a damaged text opened as %q", got)
	}
}

func TestBadKeysAreRefusedUnquoted(t *testing.T) {
	key := NewKey()
	for _, text := range []string{"", " \n", key[:31], `"` + key + `"`, "\xff\xfe" + strings.Join(strings.Split(key, ""), "\x00")} {
		if _, err := Parse(text); err == nil || strings.Contains(err.Error(), key[:8]) {
			t.Errorf("Parse(%q) = %v", text, err)
		}
	}
}
