// Package interpreter holds the files of the code interpreter: the server that E2B's
// code-interpreter clients reach on port 49999 of a sandbox, and its Jupyter kernels.
package interpreter

import "embed"

// Name is the template that those clients ask for by default.
const Name = "code-interpreter-v1"

// Files are installed by running install.sh among them.
//
//go:embed *.sh *.json requirements.txt torpor_interpreter/*.py torpor_interpreter/*.mjs
var Files embed.FS
