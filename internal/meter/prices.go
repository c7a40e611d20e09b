package meter

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"torpor/internal/meter/cost"
	"torpor/internal/sandbox"
)

// cards reads the file for each report, so that an edit needs no restart.
func (m *Meter) cards() ([]cost.Card, error) {
	cards, err := cost.Load(m.opts.RatesFile)
	if errors.Is(err, fs.ErrNotExist) {
		cards, err = cost.Load("")
	}
	if err != nil {
		m.opts.Log.Error("cannot price usage", "error", err)
	}
	return cards, err
}

// price gives a report and its rows their costs, or says why they have none.
func (m *Meter) price(report *Report, usage cost.Usage, actor sandbox.Actor) {
	cards, err := m.cards()
	switch {
	case err == nil:
	case actor.System: // The error may quote the file, which is the operator's.
		report.CostProblem = strings.ReplaceAll(err.Error(), m.opts.RatesFile, filepath.Base(m.opts.RatesFile))
	default:
		report.CostProblem = "the server cannot read its rate cards: its operator is shown why"
	}
	report.Cost = cost.Compare(cards, usage)
	for _, row := range append([]*Row{&report.Total}, report.Rows...) {
		row.Costs = make(map[string]float64, len(cards))
		// Free storage is granted once for the whole report, so the rows share what is left to pay.
		share := ratio(row.AsleepByteSeconds, report.Total.AsleepByteSeconds)
		for i, card := range cards {
			row.Costs[card.Name] = card.Price(cost.Usage{Lines: row.awakeLines}).Total + share*report.Cost.Bills[i].Storage
		}
	}
}
