package cost

import (
	"math"

	"torpor/internal/base/units"
)

const (
	secondsPerHour  = 3600
	secondsPerMonth = 30 * 24 * secondsPerHour
)

// Size is what a sandbox is provisioned with.
type Size struct {
	CPUs        int
	MemoryBytes int64
}

func (s Size) gib() float64 { return float64(s.MemoryBytes) / float64(units.GiB) }

// Line is the usage of sandboxes of one size.
type Line struct {
	Size
	AwakeSeconds  float64
	AsleepSeconds float64
	CPUSeconds    float64
	Creations     int64
	// AsleepByteSeconds is the storage held while asleep.
	AsleepByteSeconds float64
}

// Usage is what there is to price.
type Usage struct {
	Lines []Line
	// PeriodSeconds is the time over which a card's free storage is granted.
	PeriodSeconds float64
}

// Bill is the price of some usage under one card, in US dollars.
type Bill struct {
	Card   string `json:"card"`
	Title  string `json:"title"`
	Source string `json:"source"`
	Dated  string `json:"dated"`
	// Total is Busy + Idle + Storage + Creations.
	Total float64 `json:"total"`
	Busy  float64 `json:"busy"`
	// Idle pays for CPUs and memory that were awake with nothing to do.
	Idle      float64 `json:"idle"`
	Storage   float64 `json:"storage"`
	Creations float64 `json:"creations"`
	// NeverAsleep is what Total would be had the sandboxes stayed awake throughout.
	NeverAsleep float64 `json:"neverAsleep"`
}

// BreakEven is the duty cycle at which two cards charge the same for an awake second.
type BreakEven struct {
	DutyCycle    float64 `json:"dutyCycle"`
	CheaperBelow string  `json:"cheaperBelow"`
	CheaperAbove string  `json:"cheaperAbove"`
}

// Comparison sets cards side by side.
type Comparison struct {
	Bills      []Bill      `json:"bills"`
	BreakEvens []BreakEven `json:"breakEvens"`
}

// Compare prices usage under each card, and finds where each pair of cards changes places.
func Compare(cards []Card, usage Usage) Comparison {
	result := Comparison{Bills: []Bill{}, BreakEvens: []BreakEven{}}
	for i, card := range cards {
		result.Bills = append(result.Bills, card.Price(usage))
		for _, other := range cards[i+1:] {
			if crossing, ok := breakEven(card, other, usage); ok {
				result.BreakEvens = append(result.BreakEvens, crossing)
			}
		}
	}
	return result
}

// Price returns the card's bill for usage.
func (c Card) Price(usage Usage) Bill {
	bill := Bill{Card: c.Name, Title: c.Title, Source: c.Source, Dated: c.Dated}
	var gibSecondsStored, sleptThrough float64
	for _, line := range usage.Lines {
		rate := c.awakeRate(line.Size)
		busySeconds := min(line.CPUSeconds/float64(max(line.CPUs, 1)), line.AwakeSeconds)
		bill.Busy += rate*busySeconds + line.CPUSeconds*c.PerBusyVCPUHour/secondsPerHour
		bill.Idle += rate * (line.AwakeSeconds - busySeconds)
		bill.Creations += float64(line.Creations) * c.PerMillionCreations / 1e6
		sleptThrough += rate * line.AsleepSeconds
		gibSecondsStored += line.AsleepByteSeconds / float64(units.GiB)
	}
	bill.Storage = max(gibSecondsStored-c.FreeStoredGiB*usage.PeriodSeconds, 0) * c.PerStoredGiBMonth / secondsPerMonth
	bill.Total = bill.Busy + bill.Idle + bill.Storage + bill.Creations
	bill.NeverAsleep = bill.Total - bill.Storage + sleptThrough
	return bill
}

// awakeRate is the price of one awake second with no work in it.
func (c Card) awakeRate(size Size) float64 {
	cpus := float64(size.CPUs)
	rate := cpus*(c.PerVCPUSecond+c.PerVCPUHour/secondsPerHour) + size.gib()*(c.PerGiBSecond+c.PerGiBHour/secondsPerHour)
	if c.PerMachineHour > 0 {
		machines := math.Ceil(max(cpus/c.MachineVCPUs, size.gib()/c.MachineGiB))
		rate += machines * c.PerMachineHour / secondsPerHour
	}
	return rate
}

// breakEven solves for the duty cycle, in which each card's price for the awake time is linear.
func breakEven(a, b Card, usage Usage) (BreakEven, bool) {
	if a.PerBusyVCPUHour < b.PerBusyVCPUHour {
		a, b = b, a
	}
	var savedWhenIdle, addedWhenBusy float64
	for _, line := range usage.Lines {
		savedWhenIdle += (b.awakeRate(line.Size) - a.awakeRate(line.Size)) * line.AwakeSeconds
		addedWhenBusy += (a.PerBusyVCPUHour - b.PerBusyVCPUHour) / secondsPerHour * float64(line.CPUs) * line.AwakeSeconds
	}
	if savedWhenIdle <= 0 || savedWhenIdle >= addedWhenBusy {
		return BreakEven{}, false
	}
	return BreakEven{DutyCycle: savedWhenIdle / addedWhenBusy, CheaperBelow: a.Name, CheaperAbove: b.Name}, true
}
