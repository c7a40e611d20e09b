//go:build !faults

// Package fault marks the steps at which tests inject failures. Without the build tag "faults",
// its functions do nothing and the compiler removes them.
package fault

// Point returns the error injected at the named step, if any.
func Point(string) error { return nil }
