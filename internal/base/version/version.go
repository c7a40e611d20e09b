// Package version names this build of Torpor.
package version

import "cmp"

// stamp is set by the linker; see the Makefile.
var stamp string

// String returns the version, which is "dev" unless make built the program.
func String() string { return cmp.Or(stamp, "dev") }
