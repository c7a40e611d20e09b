// Shell gives a developer a shell, or runs a script, beside a throwaway server in isolation.
// Its arguments go to `torpor serve`.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"time"

	"torpor/test/harness"
	"torpor/test/isolate"
)

const scriptLimit = 30 * time.Minute

func main() {
	log.SetFlags(0)
	script := flag.String("script", "", "a bash script to run in place of a shell")
	flag.Parse()
	shell, options := exec.Command("bash"), isolate.Options{Interactive: true}
	if *script != "" {
		shell, options = exec.Command("bash", *script), isolate.Options{Limit: scriptLimit}
	}
	isolate.Enter(options)
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // Ctrl-C is for the shell

	server, err := harness.Launch(harness.Options{Flags: flag.Args()})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Fprintf(os.Stderr, "A server is at %s, with no route out. Its log is $SERVER_LOG.\n", server.URL)
	shell.Env = append(server.Env(), "SERVER_LOG="+server.LogPath())
	shell.Stdin, shell.Stdout, shell.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := shell.Run(); err != nil && *script != "" {
		log.Printf("%s: %v\nThe server's log:\n%s", *script, err, server.Log())
	}
	if err := server.Close(); err != nil {
		log.Fatal(err)
	}
	os.Exit(shell.ProcessState.ExitCode())
}
