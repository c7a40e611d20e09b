// Command torpor is the server and its command line.
package main

import (
	"os"

	"torpor/internal/cli"
)

// version is set by the Makefile.
var version = "dev"

func main() {
	cli.Version = version
	os.Exit(cli.Main())
}
