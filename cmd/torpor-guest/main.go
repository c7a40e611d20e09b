// Command torpor-guest is the first process of every sandbox. A build also runs it, with arguments, to make a step's mounts.
package main

import (
	"fmt"
	"os"

	"torpor/internal/guest/agent"
	"torpor/internal/guest/stepmount"
)

func main() {
	if len(os.Args) > 1 {
		if err := stepmount.Run(os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	fmt.Fprintln(os.Stderr, "torpor-guest:", agent.Run())
	os.Exit(1)
}
