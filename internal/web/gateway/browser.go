package gateway

import (
	"net/http"
	"slices"
	"strings"

	"torpor/internal/sandbox"
)

// This file holds the rules that keep what a sandbox serves from acting, in a browser, as the
// dashboard or as another sandbox.

// isOurPreflight reports whether a CORS preflight is the gateway's to answer. It carries neither
// routing headers nor tokens, but names those that the real request will have.
func isOurPreflight(r *http.Request, to address) bool {
	if r.Method != http.MethodOptions || r.Header.Get("Access-Control-Request-Method") == "" {
		return false
	}
	asksFor := func(name string) bool {
		return strings.Contains(strings.ToLower(r.Header.Get("Access-Control-Request-Headers")), strings.ToLower(name))
	}
	if to.id == "" {
		return asksFor(idHeader) || asksFor(accessTokenHeader) || isSigned(r)
	}
	return to.port == sandbox.AgentPort || to.port == sandbox.InterpreterPort || asksFor(trafficTokenHeader)
}

func allowPreflight(w http.ResponseWriter, r *http.Request) {
	allowAnyOrigin(w.Header())
	w.Header().Set("Access-Control-Allow-Methods", r.Header.Get("Access-Control-Request-Method"))
	w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	w.Header().Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
}

// allowAnyOrigin allows cross-origin requests. That is safe on routes that need a token, since a browser never
// adds one by itself.
func allowAnyOrigin(header http.Header) {
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Access-Control-Expose-Headers", "*")
}

// neverAsPage marks a guest's bytes that go out under the server's own origin. A browser may show
// them, but runs no script in them, and does not keep them to show under that URL later.
func neverAsPage(header http.Header) {
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
}

// originWide are the response headers whose effect outlasts a response, and covers its whole origin.
var originWide = []string{
	"Access-Control-Allow-Credentials", "Alt-Svc", "Clear-Site-Data", "Nel", "Report-To", "Reporting-Endpoints",
	"Service-Worker-Allowed", "Strict-Transport-Security",
}

func fromBrowser(r *http.Request) bool {
	return r.Header.Get("Sec-Fetch-Site") != "" || r.Header.Get("Origin") != "" || strings.HasPrefix(r.UserAgent(), "Mozilla/")
}

// withholdCredentials removes from a request what a sandbox must not learn.
func withholdCredentials(out http.Header, in *http.Request, to address) {
	out.Del(trafficTokenHeader)
	out.Del(idHeader)
	out.Del(portHeader)
	// An app may have keys of its own in these headers, so only Torpor's are taken out.
	for _, name := range []string{"Authorization", "X-Api-Key"} {
		if slices.ContainsFunc(out.Values(name), holdsAPIKey) {
			out.Del(name)
		}
	}
	if !to.ownOrigin && fromBrowser(in) { // These cookies belong to the server's own origin.
		out.Del("Cookie")
	}
}

func holdsAPIKey(value string) bool {
	words := strings.Fields(value)
	return len(words) > 0 && strings.HasPrefix(words[len(words)-1], "e2b_")
}

// confine keeps the effects of a response to the port that gave it.
func confine(header http.Header, in *http.Request, to address) {
	for i, cookie := range header["Set-Cookie"] {
		header["Set-Cookie"][i] = withoutDomain(cookie)
	}
	// By default a browser tells every site that a page links to, or loads from, the page's host name.
	if to.secret != "" && header.Get("Referrer-Policy") != "no-referrer" {
		header.Set("Referrer-Policy", "same-origin")
	}
	if to.ownOrigin {
		header.Del("Clear-Site-Data")            // That header would clear the cookies of the whole domain.
		header.Set("Origin-Agent-Cluster", "?1") // This turns off document.domain.
		return
	}
	for _, name := range originWide {
		header.Del(name)
	}
	if fromBrowser(in) {
		header.Del("Set-Cookie")
		neverAsPage(header)
	}
	// Every sandbox's answers share this URL, so no cache may serve one for another.
	header.Add("Vary", idHeader+", "+portHeader)
}

// withoutDomain makes a Set-Cookie value apply to its own host alone.
func withoutDomain(cookie string) string {
	parts := strings.Split(cookie, ";")
	attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
		name, _, _ := strings.Cut(attribute, "=")
		return strings.EqualFold(strings.TrimSpace(name), "domain")
	})
	return strings.Join(parts[:1+len(attributes)], ";")
}
