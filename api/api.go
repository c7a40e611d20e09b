// Package api holds the definition of Torpor's own API, so that the server can hand it out.
package api

import _ "embed" // for go:embed

// OpenAPI is the file that `make generate-api` merges from openapi/.
//
//go:embed openapi.yaml
var OpenAPI []byte
