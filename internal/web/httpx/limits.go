package httpx

import (
	"cmp"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

const (
	// MaxJSONBytes limits a request's JSON body.
	MaxJSONBytes = units.MiB
	// MaxPathBytes limits the path of a file in a sandbox.
	MaxPathBytes = 4096
	// MaxPage is the most items that one page of a list holds.
	MaxPage     = 1000
	defaultPage = 100
)

// PageLimit checks how many items a request asks for. Zero asks for the default.
func PageLimit(limit int) (int, error) {
	if limit < 0 || limit > MaxPage {
		return 0, sandbox.Errorf(sandbox.Invalid, "limit must be from 1 to %d", MaxPage)
	}
	return cmp.Or(limit, defaultPage), nil
}
