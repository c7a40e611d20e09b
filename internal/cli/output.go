package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"torpor/internal/base/units"
)

const columnGap = 2

// table collects rows to print in aligned columns.
type table struct {
	rows   [][]string
	widths []int
}

// row adds a line. Cells are made harmless, and an empty one shows as a dash.
func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = harmless(fmt.Sprint(cell))
		if texts[i] == "" {
			texts[i] = "-"
		}
	}
	t.rows = append(t.rows, texts)
}

// writeTo prints the rows added since it was last called.
func (t *table) writeTo(w io.Writer) error {
	for _, row := range t.rows {
		// A last cell needs no padding, so it does not widen its column.
		for i := range len(row) - 1 {
			if i == len(t.widths) {
				t.widths = append(t.widths, 0)
			}
			t.widths[i] = max(t.widths[i], displayWidth(row[i]))
		}
	}
	var text strings.Builder
	for _, row := range t.rows {
		for i, cell := range row {
			text.WriteString(cell)
			if i < len(row)-1 {
				text.WriteString(strings.Repeat(" ", t.widths[i]-displayWidth(cell)+columnGap))
			}
		}
		text.WriteByte('\n')
	}
	t.rows = nil
	_, err := io.WriteString(w, text.String())
	return err
}

// displayWidth counts a terminal's columns: none for a combining mark, and two for East Asian
// scripts and emoji.
func displayWidth(text string) int {
	width := 0
	for _, r := range text {
		switch {
		case r < utf8.RuneSelf:
			width++
		case unicode.Is(unicode.Mn, r):
		case unicode.In(r, unicode.Han, unicode.Hangul, unicode.Hiragana, unicode.Katakana), r >= '🌀' && r <= '🫿':
			width += 2
		default:
			width++
		}
	}
	return width
}

// print writes value as JSON under --json, and otherwise the table that fill makes.
func (a *app) print(value any, fill func(*table)) error {
	if a.json {
		return a.printJSON(value, "  ")
	}
	var t table
	fill(&t)
	return t.writeTo(a.out)
}

// printLine writes value as JSON under --json, and otherwise the one line.
func (a *app) printLine(value any, line string) error {
	return a.print(value, func(t *table) { t.row(line) })
}

// printJSON writes value on one line if indent is empty.
func (a *app) printJSON(value any, indent string) error {
	var encoded, text strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// JSON lets through some characters that terminals obey.
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(a.out, text.String())
	return err
}

// notef writes a message for people to standard error, made harmless but for its line breaks.
func (a *app) notef(format string, args ...any) {
	for line := range strings.Lines(fmt.Sprintf(format, args...)) {
		_, _ = fmt.Fprintln(a.err, harmless(strings.TrimSuffix(line, "\n")))
	}
}

// harmless escapes the characters that a terminal would obey rather than show.
func harmless(text string) string {
	var shown strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return shown.String()
}

// ago says roughly how far t is from now, such as "5m ago" or "in 2d". The zero time is "".
func ago(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	since := time.Since(t)
	distance := since.Abs()
	unit := time.Second
	for _, larger := range []time.Duration{time.Minute, time.Hour, 24 * time.Hour} {
		if distance >= larger {
			unit = larger
		}
	}
	if since < -time.Second {
		return "in " + units.FormatDuration(distance.Round(unit))
	}
	return units.FormatDuration(distance.Truncate(unit)) + " ago"
}

// pairs writes a map as "a=1,b=2".
func pairs(values map[string]string) string {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		texts = append(texts, key+"="+values[key])
	}
	return strings.Join(texts, ",")
}
