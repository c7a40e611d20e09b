// Command generate merges api/openapi/*.yaml into api/openapi.yaml and writes the Go code of
// internal/web/apiv1 from it. It is a module of its own, so that the generator's dependencies stay
// out of Torpor's. Run it from the root of the repository, through `make generate-api`.
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"go/format"
	"os"
	"regexp"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/oapi-codegen/oapi-codegen/v2/pkg/codegen"
)

const specPath = "api/openapi.yaml"

var outputs = map[string]codegen.GenerateOptions{
	"internal/web/apiv1/types.gen.go":  {Models: true},
	"internal/web/apiv1/server.gen.go": {StdHTTPServer: true},
	"internal/web/apiv1/client.gen.go": {Client: true},
}

func main() {
	check := flag.Bool("check", false, "change nothing, and fail if any output is stale")
	flag.Parse()
	if err := run(*check); err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func run(check bool) error {
	spec, err := mergeFragments("api/openapi")
	if err != nil {
		return err
	}
	files := map[string][]byte{specPath: spec}
	for path, options := range outputs {
		if files[path], err = generate(spec, options); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	for path, want := range files {
		if have, err := os.ReadFile(path); err == nil && bytes.Equal(have, want) {
			continue
		}
		if check {
			return fmt.Errorf("%s is stale: run `make generate-api`", path)
		}
		if err := os.WriteFile(path, want, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func generate(spec []byte, options codegen.GenerateOptions) ([]byte, error) {
	// The generator alters the document, so each output loads its own.
	document, err := openapi3.NewLoader().LoadFromData(spec)
	if err != nil {
		return nil, fmt.Errorf("load spec: %w", err)
	}
	if err := document.Validate(context.Background()); err != nil {
		return nil, fmt.Errorf("validate spec: %w", err)
	}
	version := "v2"
	code, err := codegen.Generate(document, codegen.Configuration{
		PackageName:          "apiv1",
		Generate:             options,
		NoVCSVersionOverride: &version,
		Compatibility:        codegen.CompatibilityOptions{AlwaysPrefixEnumValues: true},
		OutputOptions: codegen.OutputOptions{
			SkipPrune:                             true,
			NameNormalizer:                        "ToCamelCaseWithInitialisms",
			AdditionalInitialisms:                 []string{"PID", "PTY", "CPUs"},
			PreferSkipOptionalPointer:             true,
			PreferSkipOptionalPointerWithOmitzero: true,
			// apiv1.Decode does this template's job in a few lines, and can leave a body unread.
			UserTemplates: map[string]string{"client-with-responses.tmpl": "\n"},
		},
	})
	if err != nil || !options.StdHTTPServer {
		return []byte(code), err
	}
	return format.Source([]byte(returnErrors(code)))
}

var (
	handlerMethod = regexp.MustCompile(`(?m)^\t\w+\(w http\.ResponseWriter, r \*http\.Request.*\)$`)
	handlerCall   = regexp.MustCompile(`siw\.Handler\.\w+\(w, r.*\)`)
)

// returnErrors makes each handler of the generated server return an error, which is passed to Fail.
// The generator has no such option for net/http, but for a strict mode that would decode bodies itself.
func returnErrors(code string) string {
	code = handlerMethod.ReplaceAllString(code, "$0 error")
	code = handlerCall.ReplaceAllString(code, "if err := $0; err != nil {\nsiw.Handler.Fail(w, r, err)\n}")
	const start = "type ServerInterface interface {\n"
	const fail = "// Fail answers with a handler's error.\nFail(w http.ResponseWriter, r *http.Request, err error)\n"
	return strings.Replace(code, start, start+fail, 1)
}
