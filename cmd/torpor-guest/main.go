// Command torpor-guest is the first process of every sandbox. It takes no arguments.
package main

import (
	"fmt"
	"os"

	"torpor/internal/guest/agent"
)

func main() {
	fmt.Fprintln(os.Stderr, "torpor-guest:", agent.Run())
	os.Exit(1)
}
