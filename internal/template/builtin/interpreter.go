package builtin

import "torpor/internal/template/interpreter"

func codeInterpreter() Recipe {
	return Recipe{
		Name:     interpreter.Name,
		Parent:   Base,
		Packages: []string{"esbuild", "r-cran-irkernel"},
		Files:    interpreter.Files,
		Script:   `cd "$FILES" && . ./install.sh`,
		Start:    "/etc/torpor/boot.d/50-code-interpreter",
		Ready:    "curl --fail --silent http://127.0.0.1:49999/health",
	}
}
