package cli

import (
	"encoding/csv"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"torpor/internal/web/apiv1"
)

func runCost(t *testing.T, args string) (text string, code int) {
	t.Helper()
	var out strings.Builder
	code = run(t.Context(), append([]string{"cost", "--data", t.TempDir()}, strings.Fields(args)...), strings.NewReader(""), &out, &out)
	return strings.Join(strings.Fields(out.String()), " "), code
}

func TestCostPrintsThePublishedFiguresWithNoServer(t *testing.T) {
	const small = "--cpus 2 --memory 512MiB "
	for args, wants := range map[string][]string{
		small + "--duty 33% --duration 1h":  {"by-second $0.109", "active-cpu $0.095", "duty cycle of 38%", "published list prices, 2026"},
		small + "--duty 5% --duration 1h":   {"active-cpu $0.023"},
		small + "--duty 1/3 --duration 30m": {"by-second $0.054 $0.018 $0.036"},
		small + "--duration 2h --days 30":   {"flat $15.66"},
		small + "--gaps 12x30s,6x90s,2x5m --idle-timeout 15m,2m,60s": {
			"15m by-second 0 0s $0 0s", "2m by-second 2 6m $0.011 6s", "1m by-second 8 11m $0.020 24s",
		},
	} {
		text, code := runCost(t, args)
		for _, want := range wants {
			if code != 0 || !strings.Contains(text, want) {
				t.Errorf("cost %s: status %d, and no %q in: %s", args, code, want, text)
			}
		}
	}
}

func TestCostTakesEditedCards(t *testing.T) {
	var printed strings.Builder
	run(t.Context(), []string{"cost", "--print-rates"}, strings.NewReader(""), &printed, &printed)
	path := filepath.Join(t.TempDir(), "rates.toml")
	if err := os.WriteFile(path, []byte(strings.Replace(printed.String(), "0.261", "7", 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	if text, _ := runCost(t, "--duration 1h --rates "+path); !strings.Contains(text, "flat $7.00") {
		t.Errorf("got: %s", text)
	}
}

func TestCostRefusesWhatItCannotPrice(t *testing.T) {
	for args, want := range map[string]string{
		"--duty 33":                       "like 33%",
		"--duration never":                "such as 1h",
		"--idle-timeout 60s":              "--gaps",
		"--gaps 5m --idle-timeout soon":   "such as 60s",
		"--gaps 2x1h":                     "lengthen",
		"--duty 5% --since 7d":            "not both",
		"--since 01/02/2026":              "2026-03-01",
		"--duty 5% --rates /no/such.toml": "no such file",
	} {
		if text, code := runCost(t, args); code == 0 || !strings.Contains(text, want) {
			t.Errorf("cost %s: status %d, and no %q in: %s", args, code, want, text)
		}
	}
}

func TestUsageCSVKeepsTextAsText(t *testing.T) {
	for value, want := range map[string]string{
		"plain-text": "plain-text", "=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", " =1": "' =1",
		"\t=1": `\t=1`, "a;=1": "a;'=1", `a,"b"`: `a,"b"`, "a\n=1": `a\n=1`, "größe": "größe",
	} {
		var out strings.Builder
		if err := writeUsageCSV(&out, apiv1.UsageReport{By: "label:k", Rows: []apiv1.UsageRow{{Key: value, CPUSeconds: 1.5}}}); err != nil {
			t.Fatal(err)
		}
		records, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
		if err != nil || len(records) != 2 || records[1][0] != want || records[1][2] != "1.5000" {
			t.Errorf("%q became %q (%v), want %q", value, records, err, want)
		}
	}
}
