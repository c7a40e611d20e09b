// Command fillcache does what `torpor template cache DIR NAME...` does. It compiles in seconds, so
// the templates that tests need are downloaded while the server and its engine are still compiling.
package main

import (
	"context"
	"fmt"
	"os"

	"torpor/internal/host/proxy"
	"torpor/internal/template/builtin"
)

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: fillcache DIR NAME...")
		os.Exit(2)
	}
	for _, name := range os.Args[2:] {
		if _, err := builtin.Cache(os.Args[1]).Fill(context.Background(), name, proxy.Outbound{}, os.Stdout); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}
