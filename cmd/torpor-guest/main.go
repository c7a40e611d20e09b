// Command torpor-guest is the first process of every sandbox. It takes no arguments.
package main

import (
	"fmt"
	"os"

	"torpor/internal/guest"
)

func main() {
	fmt.Fprintln(os.Stderr, "torpor-guest:", guest.Run())
	os.Exit(1)
}
