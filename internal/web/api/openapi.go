package api

import (
	"net/http"

	definition "torpor/api"
)

// ServeOpenAPI answers with the API's definition. It needs no key, since generators of clients send none.
func ServeOpenAPI(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/yaml")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(definition.OpenAPI)
}
