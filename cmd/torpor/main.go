// Command torpor is the server and its command line.
package main

import (
	"os"

	"torpor/internal/cli"
)

func main() { os.Exit(cli.Main()) }
