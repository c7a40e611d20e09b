// Command torpor-guest is the first process of every sandbox. With arguments, it serves an SFTP session, or
// makes the mounts of a build's step.
package main

import (
	"fmt"
	"os"

	"torpor/internal/guest/agent"
	"torpor/internal/guest/stepmount"
	"torpor/internal/guest/wire"
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 0:
		err = fmt.Errorf("torpor-guest: %w", agent.Run())
	case len(args) == 1 && args[0] == wire.SFTPArgument:
		err = agent.ServeSFTP()
	default:
		err = stepmount.Run(args)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
