// Package dashboard serves the dashboard: static files that call Torpor's API from the browser.
//
// The script's source is in src. `make dashboard` compiles it to static/app.min.js, which is
// checked in so that building Torpor needs only Go.
package dashboard

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// Prefix is where the dashboard is served.
const Prefix = "/dashboard/"

// policy allows inline styles only because xterm.js colours its cells with them.
const policy = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

//go:embed static
var static embed.FS

// Serve answers a request beneath Prefix. It wants no key, since the files hold no data.
func Serve(w http.ResponseWriter, r *http.Request) {
	name := "static/" + cmp.Or(strings.TrimPrefix(r.URL.Path, Prefix), "index.html")
	content, err := static.ReadFile(name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("X-Content-Type-Options", "nosniff")
	// Checking each time means that an upgrade shows at the next load.
	header.Set("Cache-Control", "no-cache")
	header.Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
