package cost

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"torpor/internal/base/units"
)

var small = Size{CPUs: 2, MemoryBytes: 512 * units.MiB}

func shipped(t *testing.T) (bySecond, activeCPU, flat Card) {
	t.Helper()
	cards, err := Load("")
	if err != nil || len(cards) != 3 {
		t.Fatalf("shipped cards: %v, %v", cards, err)
	}
	return cards[0], cards[1], cards[2]
}

// wantRounded compares got with a figure at the precision that the figure is written to.
func wantRounded(t *testing.T, what string, got float64, want string) {
	t.Helper()
	_, decimals, _ := strings.Cut(want, ".")
	if text := fmt.Sprintf("%.*f", len(decimals), got); text != want {
		t.Errorf("%s = %s (%v), want %s", what, text, got, want)
	}
}

func usageOf(duty float64, duration time.Duration) Usage {
	return Workload{Size: small, Sandboxes: 1, DutyCycle: duty, Duration: duration}.Usage()
}

func TestPublishedPrices(t *testing.T) {
	bySecond, activeCPU, flat := shipped(t)
	wantRounded(t, "an hour by the second", bySecond.Price(usageOf(0.33, time.Hour)).Total, "0.109")
	wantRounded(t, "active CPU at 33%", activeCPU.Price(usageOf(0.33, time.Hour)).Total, "0.095")
	wantRounded(t, "active CPU at 5%", activeCPU.Price(usageOf(0.05, time.Hour)).Total, "0.023")
	halfHour := bySecond.Price(usageOf(1.0/3, 30*time.Minute))
	wantRounded(t, "30 minutes", halfHour.Total, "0.054")
	wantRounded(t, "its idle part", halfHour.Idle, "0.036")
	month := Workload{Size: small, Sandboxes: 1, Duration: 2 * time.Hour, Days: 30}
	wantRounded(t, "2 hours a day, flat", flat.Price(month.Usage()).Total, "15.66")
	wantRounded(t, "the same, never asleep", flat.Price(month.Usage()).NeverAsleep, "187.92")
}

func TestPublishedBreakEven(t *testing.T) {
	bySecond, activeCPU, flat := shipped(t)
	crossings := Compare([]Card{bySecond, activeCPU}, usageOf(0.33, time.Hour)).BreakEvens
	if len(crossings) != 1 || crossings[0].CheaperBelow != "active-cpu" || crossings[0].CheaperAbove != "by-second" {
		t.Fatalf("break-evens = %+v", crossings)
	}
	wantRounded(t, "break-even", crossings[0].DutyCycle, "0.38")
	at := usageOf(crossings[0].DutyCycle, time.Hour)
	if a, b := bySecond.Price(at), activeCPU.Price(at); math.Abs(a.Total-(b.Total-b.Creations)) > 1e-12 {
		t.Errorf("at the break-even the bills are %v and %v", a.Total, b.Total)
	}
	if got := Compare([]Card{bySecond, flat}, at).BreakEvens; len(got) != 0 {
		t.Errorf("cards that ignore the duty cycle break even at %+v", got)
	}
}

func TestPublishedSuspensions(t *testing.T) {
	bySecond, activeCPU, _ := shipped(t)
	gaps, err := ParseGaps("12x30s,6x90s,2x5m")
	if err != nil {
		t.Fatal(err)
	}
	workload := Workload{Size: small, Sandboxes: 1, Duration: time.Hour, Gaps: gaps}
	for _, want := range []struct {
		timeout time.Duration
		resumes int64
		saved   string
		waiting float64
	}{{15 * time.Minute, 0, "0.000", 0}, {2 * time.Minute, 2, "0.011", 6}, {time.Minute, 8, "0.020", 24}} {
		got := bySecond.Suspend(workload, want.timeout)
		if got.Resumes != want.resumes || *got.WaitingSeconds != want.waiting {
			t.Errorf("timeout %v: %d resumes and %v s, want %d and %v", want.timeout, got.Resumes, *got.WaitingSeconds, want.resumes, want.waiting)
		}
		wantRounded(t, "saved", got.Saved, want.saved)
	}
	if got := activeCPU.Suspend(workload, time.Minute); got.WaitingSeconds != nil {
		t.Errorf("a card with no resume time waits %v s", *got.WaitingSeconds)
	}
}

func TestStorageMachinesAndCreations(t *testing.T) {
	_, activeCPU, flat := shipped(t)
	asleep := func(gib int64) Usage {
		return Usage{PeriodSeconds: secondsPerMonth, Lines: []Line{{Size: small, AsleepByteSeconds: float64(gib*units.GiB) * secondsPerMonth}}}
	}
	wantRounded(t, "20 GiB for a month", flat.Price(asleep(20)).Total, "0.00")
	wantRounded(t, "50 GiB for a month", flat.Price(asleep(50)).Total, "1.50")
	large := Usage{Lines: []Line{{Size: Size{CPUs: 2, MemoryBytes: 9 * units.GiB}, AwakeSeconds: secondsPerHour}}}
	wantRounded(t, "two machines", flat.Price(large).Total, "0.522")
	wantRounded(t, "a million creations", activeCPU.Price(Usage{Lines: []Line{{Size: small, Creations: 1e6}}}).Total, "0.60")
}

func TestParseReadsFilesAsWindowsSavesThem(t *testing.T) {
	want, _ := Load("")
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(ShippedFile)) {
		wide = append(wide, byte(unit&0xff), byte(unit>>8))
	}
	for _, text := range []string{"\ufeff" + ShippedFile, strings.ReplaceAll(ShippedFile, "\n", "\r\n"), string(wide)} {
		if got, err := Parse(strings.NewReader(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("Parse(%.12q) = %v, %v", text, got, err)
		}
	}
}

func TestParseNamesWhatIsWrong(t *testing.T) {
	const head = "version = 1\n[[card]]\nname = 'mine'\n"
	for _, c := range []struct{ text, want string }{
		{"", "version = 1"},
		{"version = 2\nnewer = true", "version = 1"},
		{"version = 1", "0 cards"},
		{head, "no price"},
		{head + "per_cpu_hour = 1", "per_cpu_hour"},
		{head + "per_vcpu_hour = -1", "per_vcpu_hour is -1"},
		{head + "per_vcpu_hour = nan", "per_vcpu_hour is NaN"},
		{head + "per_vcpu_hour = 0,05", "line 4"},
		{head + "per_vcpu_hour = '$0.05'", "bare numbers"},
		{head + "per_machine_hour = 1", "machine_vcpus"},
		{head + "per_vcpu_hour = 1\ntitle = \"\\u001b[2J\"", "title must be one line"},
		{head + "per_vcpu_hour = 1\n[[card]]\nname = 'mine'\nper_gib_hour = 1", "two cards"},
		{"a = " + strings.Repeat("[", 5000), "brackets"},
		{strings.Repeat("#", maxFileBytes+1), "larger than"},
	} {
		if _, err := Parse(strings.NewReader(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("Parse(%.70q) = %v, want an error with %q", c.text, err, c.want)
		}
	}
}

func TestParseDuty(t *testing.T) {
	for text, want := range map[string]float64{"33%": 0.33, " 5 % ": 0.05, "0.5": 0.5, ".25": 0.25, "1/4": 0.25, "0": 0, "100%": 1} {
		if got, err := ParseDuty(text); err != nil || got != want {
			t.Errorf("ParseDuty(%q) = %v, %v, want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "33", "101%", "-1%", "1/0", "nan", "0,5"} {
		if got, err := ParseDuty(text); err == nil {
			t.Errorf("ParseDuty(%q) = %v, want an error", text, got)
		}
	}
}

func TestImpossibleWorkloadsAreRefused(t *testing.T) {
	for want, spoil := range map[string]func(*Workload){
		"--cpus":       func(w *Workload) { w.CPUs = 0 },
		"such as 1h":   func(w *Workload) { w.Duration = units.Never },
		"at most 24h":  func(w *Workload) { w.Days, w.Duration = 2, 25*time.Hour },
		"add --days":   func(w *Workload) { w.StoredBytes = units.GiB },
		"add up to 72": func(w *Workload) { w.Gaps = []Gap{{2, time.Hour}} },
	} {
		workload := Workload{Size: small, Sandboxes: 1, Duration: time.Hour}
		spoil(&workload)
		if err := workload.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Validate() = %v, want an error with %q", err, want)
		}
	}
}

func FuzzParseGaps(f *testing.F) {
	for _, seed := range []string{"12x30s,6x90s,2x5m", "5m", "0x1s", "2xnever", "x", "1x", "3 × 1h,"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		gaps, _ := ParseGaps(text)
		for _, gap := range gaps {
			if gap.Count < 1 || gap.Length <= 0 {
				t.Errorf("ParseGaps(%q) gave %+v", text, gap)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add(ShippedFile)
	f.Add("version = 1\n[[card]]\nname = 'a'\nper_machine_hour = 1e9\nmachine_vcpus = 0.01\nmachine_gib = 1")
	f.Fuzz(func(t *testing.T, text string) {
		cards, _ := Parse(strings.NewReader(text))
		for _, bill := range Compare(cards, usageOf(0.5, time.Hour)).Bills {
			if math.IsNaN(bill.Total) || math.IsInf(bill.Total, 0) || bill.Total < 0 {
				t.Errorf("an accepted card bills %v", bill.Total)
			}
		}
	})
}
