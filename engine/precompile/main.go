// Command precompile writes gVisor's seccomp filters into a copy of its source, whose directory is
// the one argument. The Go module comes without them, and compiling them costs each start 25 ms.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"
	sentry "gvisor.dev/gvisor/runsc/boot/filter/config"
	gofer "gvisor.dev/gvisor/runsc/gofer/fs/filter/config"
)

const emptySwitch = "\tswitch programName {\n"

func main() {
	for dir, compile := range map[string]func() ([]precompiledseccomp.Program, error){
		"runsc/boot/filter":     sentry.PrecompiledPrograms,
		"runsc/gofer/fs/filter": gofer.PrecompiledPrograms,
	} {
		programs, err := compile()
		if err == nil {
			err = insert(filepath.Join(os.Args[1], dir, "filter_precompiled.go"), programs)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}

func insert(path string, programs []precompiledseccomp.Program) error {
	source, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, after, found := strings.Cut(string(source), emptySwitch)
	if !found || len(programs) == 0 {
		return fmt.Errorf("%s has no place for filters, or there are none", path)
	}
	var cases strings.Builder
	for _, program := range programs {
		cases.WriteString(program.SwitchCase("precompiledseccomp"))
	}
	return os.WriteFile(path, []byte(before+emptySwitch+cases.String()+after), 0o600)
}
