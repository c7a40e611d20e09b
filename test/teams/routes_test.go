package teams

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"torpor/internal/web/apiv1"
	"torpor/internal/web/e2b"
	"torpor/test/harness"
)

const own = apiv1.Prefix

// patterns is a router that only notes what it is asked to serve.
type patterns struct {
	http.Handler
	all []string
}

func (p *patterns) HandleFunc(pattern string, _ func(http.ResponseWriter, *http.Request)) {
	p.all = append(p.all, pattern)
}

// everyRoute comes from the routers themselves, so that a new route is walked without being listed
// here. Deletes come last, those of parts before those of wholes.
func everyRoute() []string {
	routes := patterns{all: []string{"GET /metrics"}}
	apiv1.HandlerWithOptions(nil, apiv1.StdHTTPServerOptions{BaseURL: own, BaseRouter: &routes})
	for _, route := range e2b.Routes() {
		if strings.HasPrefix(route.Pattern, "/") { // It takes any method.
			routes.all = append(routes.all, "GET "+route.Pattern, "POST "+route.Pattern)
		} else {
			routes.all = append(routes.all, route.Pattern)
		}
	}
	rank := func(route string) int {
		if strings.HasPrefix(route, "DELETE ") {
			return 100 - strings.Count(strings.Replace(route, own, "", 1), "/") - strings.Count(route, "/tags")
		}
		return strings.Count(route, "/signal") + 2*strings.Count(route, "/hang-up") + 3*(strings.Count(route, "/reboot")+strings.Count(route, "/rollback"))
	}
	slices.SortStableFunc(routes.all, func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
	return routes.all
}

// estate is one of everything that a team can have.
type estate struct {
	owner *harness.Server
	// ids has a value for each wildcard of a route.
	ids map[string]string
}

// secret is in the name of all that the estate holds.
const secret = "confidential"

func newEstate(t *testing.T, operator *harness.Server, team string) estate {
	owner := join(t, operator, team, "admin")
	create := func(path string, body any) string {
		t.Helper()
		response := owner.HTTP(t, "POST", own+path, body)
		if response.Status/100 != 2 {
			t.Fatalf("POST %s: %d %s", path, response.Status, response.Body)
		}
		return response.Object(t).String("id")
	}
	receiver := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(receiver.Close)
	e := estate{owner: owner, ids: map[string]string{
		"team": team, "thread": secret, "port": "80", "part": "tags", "hash": strings.Repeat("a", 64), "ticket": "guessed",
		"sandbox": owner.CLI(t, "create", "--name", secret, "--label", "about="+secret, "--auto-pause", "never"),
		"key":     create("/keys", harness.Object{"name": secret}),
		"volume":  create("/volumes", harness.Object{"name": secret, "sizeBytes": 64 << 20}),
		// No event of this type happens here, so nothing is sent.
		"webhook": create("/webhooks", harness.Object{"url": receiver.URL + "/" + secret, "events": []string{"expire"}}),
	}}
	e.ids["secret"] = owner.HTTP(t, "PUT", own+"/secrets/"+secret, harness.Object{"value": "hidden"}).Object(t).String("id")
	id := e.ids["sandbox"]
	owner.CLI(t, "exec", id, "--thread", secret, "--", "mkdir d; echo "+secret+" > d/f")
	e.ids["command"] = owner.CLI(t, "exec", id, "-dit", "--", "cat")
	e.ids["snapshot"] = owner.CLI(t, "snapshot", "create", id, "--name", secret)
	owner.CLI(t, "template", "build", secret, "--from", "base")
	owner.CLI(t, "template", "tag", secret, "spare")
	template := owner.HTTP(t, "GET", own+"/templates/"+secret, nil).Object(t)
	e.ids["template"], e.ids["build"] = template.String("id"), template.String("tags.default")
	return e
}

var wildcard = regexp.MustCompile(`\{\w+\}`)

// request returns what the estate's owner would send to a route, and whether that names any of its records.
func (e estate) request(t *testing.T, route string) (method, path, body string, aimed bool) {
	method, pattern, _ := strings.Cut(route, " ")
	path = wildcard.ReplaceAllStringFunc(pattern, func(name string) string {
		if name = strings.Trim(name, "{}"); name == "id" { // In E2B's routes the collection says of what.
			name = regexp.MustCompile(`sandbox|template|volume`).FindString(pattern)
		}
		if e.ids[name] == "" {
			t.Fatalf("%s: the estate has no %q", route, name)
		}
		return e.ids[name]
	})
	aimed = path != pattern
	switch last := pattern[strings.LastIndex(pattern, "/")+1:]; {
	case pattern == "/templates/tags" && method == "POST":
		return method, path, fmt.Sprintf(`{"target": %q, "tags": ["new"]}`, e.ids["template"]), true
	case pattern == "/templates/tags":
		return method, path, fmt.Sprintf(`{"name": %q, "tags": ["spare"]}`, e.ids["template"]), true
	case last == "{secret}" && method == "PUT": // It looks nothing up.
		return method, strings.Replace(path, e.ids["secret"], "own", 1), `{"value": "new"}`, false
	case last == "{secret}" && method == "POST":
		body = `{"value": "new"}`
	case last == "tar" || last == "list" || last == "dir":
		return method, path + "?path=d", "", aimed
	case last == "files" || last == "info" || last == "file" || last == "path":
		return method, path + "?path=d/f", "", aimed
	case method == "GET" || method == "DELETE":
	case last == "exec" || last == "commands":
		body = `{"line": "true"}`
	case last == "rollback":
		body = fmt.Sprintf(`{"snapshot": %q}`, e.ids["snapshot"])
	default:
		body = map[string]string{
			"extend": `{"by": "1h"}`, "keep-awake": `{"for": "1s"}`, "resize": `{"cols": 80, "rows": 24}`, "timeout": `{"timeout": 3600}`,
			"tags": `{"tags": ["new"]}`, "builds": `{"from": "base"}`, "{build}": `{"fromTemplate": "base"}`, "{id}": `{"public": false}`,
		}[last]
	}
	return method, path, cmp.Or(body, "{}"), aimed
}

// send reads no further than the headers of a stream, which may never end.
func send(t *testing.T, client *harness.Server, method, path, body string) (status int, text string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, client.URL+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	if client.Key != "" {
		request.Header.Set("Authorization", "Bearer "+client.Key)
	}
	response, err := (&http.Client{Timeout: harness.Patience}).Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.Header.Get("Content-Type") == "application/x-ndjson" || strings.HasSuffix(path, "/export") && response.StatusCode == http.StatusOK {
		return response.StatusCode, ""
	}
	content, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(content)
}

// holdings returns all that the owner can see of the estate, but for what changes by itself.
func (e estate) holdings(t *testing.T) string {
	var seen strings.Builder
	for _, path := range []string{"/events", "/snapshots", "/keys", "/webhooks", "/secrets", "/templates/" + secret, "/sandboxes/" + secret + "/threads", "/sandboxes/" + secret + "/commands"} {
		seen.WriteString(e.owner.HTTP(t, "GET", own+path, nil).Body)
	}
	return seen.String() + e.owner.Exec(t, secret, "ls -R; cat d/f") + fmt.Sprint(len(e.owner.List(t, "volume", "ls")))
}

func hasOwnToken(route string) bool {
	return slices.ContainsFunc(e2b.Routes(), func(r e2b.Route) bool { return r.Pattern == route && r.Access == e2b.OwnToken })
}

func TestEveryRouteKeepsOthersOut(t *testing.T) {
	t.Parallel()
	operator := harness.Start(t, "--allow-private", "127.0.0.1")
	e, routes := newEstate(t, operator, "owners"), everyRoute()
	t.Logf("%d routes", len(routes))
	revoked := join(t, operator, "owners", "admin")
	operator.CLI(t, "key", "revoke", keyID(t, revoked))
	reader, outsider := join(t, operator, "owners", "read-only"), join(t, operator, "outsiders", "admin")
	sandboxTokens := e.owner.HTTP(t, "GET", own+"/sandboxes/"+secret+"/secrets", nil).Object(t)
	tokens := []string{
		sandboxTokens.String("accessToken"), sandboxTokens.String("trafficToken"),
		e.owner.HTTP(t, "GET", "/volumes/"+e.ids["volume"], nil).Object(t).String("token"),
	}
	before := e.holdings(t)

	t.Run("without a working key", func(t *testing.T) {
		for _, route := range routes {
			method, path, body, _ := e.request(t, route)
			for _, key := range []string{"", "e2b_" + strings.Repeat("0", 40), revoked.Key, tokens[0]} {
				status, text := send(t, operator.As(key), method, path, body)
				if status != 401 && (!hasOwnToken(route) || status != 403 && status != 404) {
					t.Errorf("%s with key %q: %d %s", route, key, status, text)
				}
			}
		}
	})

	t.Run("with another team's key", func(t *testing.T) {
		for _, route := range routes {
			method, path, body, aimed := e.request(t, route)
			status, text := send(t, outsider, method, path, body)
			refused := slices.Contains([]int{401, 403, 404}, status) || status == 400 && slices.Contains(unsupported, route)
			if aimed && !refused && route != buildRoute || status >= 500 {
				t.Errorf("%s: %d %s", route, status, text)
			}
			if route == buildRoute { // Or the routes after it would find the outsider's own.
				outsider.CLI(t, "template", "rm", e.ids["template"])
			}
			for _, mark := range slices.Concat(tokens, []string{secret, "owners", e.ids["sandbox"], e.ids["snapshot"], e.ids["volume"]}) {
				if strings.Contains(text, mark) && !strings.Contains(path+body, mark) {
					t.Errorf("%s shows %q: %s", route, mark, text)
				}
			}
		}
		e.checkIndirectReach(t, outsider)
	})

	t.Run("with the operator's key", func(t *testing.T) {
		for _, route := range routes {
			if method, path, body, _ := e.request(t, route); strings.Contains(route, "/sandboxes/{") {
				if status, text := send(t, operator, method, path, body); status != 404 {
					t.Errorf("%s: %d %s", route, status, text)
				}
			}
		}
	})

	t.Run("with a read-only key", func(t *testing.T) {
		for _, route := range routes {
			method, path, body, _ := e.request(t, route)
			status, text := send(t, reader, method, path, body)
			inside := regexp.MustCompile(`/(files|commands|export|sandboxes/.*/secrets|threads/.*/log)`).MatchString(route)
			refused := status == 403 || status == 400 && slices.Contains(unsupported, route)
			if (method != "GET" || inside) && !refused && !hasOwnToken(route) {
				t.Errorf("%s: %d %s", route, status, text)
			}
			if slices.ContainsFunc(tokens, func(token string) bool { return strings.Contains(text, token) }) {
				t.Errorf("%s shows a token: %s", route, text)
			}
		}
	})

	if after := e.holdings(t); after != before {
		t.Errorf("the refused requests changed something\nbefore: %s\nafter: %s", before, after)
	}

	// Or the refusals above might be of requests that would fail for anyone.
	t.Run("the owner finds what the others did not", func(t *testing.T) {
		spare := newEstate(t, operator, "spare") // Both APIs delete sandboxes, volumes and templates.
		for _, route := range routes {
			of := e
			if strings.HasPrefix(route, "DELETE ") && !strings.Contains(route, own) {
				of = spare
			}
			method, path, body, aimed := of.request(t, route)
			if !aimed || hasOwnToken(route) || strings.HasSuffix(route, "/quota") {
				continue
			}
			if status, text := send(t, of.owner, method, path, body); slices.Contains([]int{401, 403, 404}, status) || status == 500 {
				t.Errorf("%s: %d %s", route, status, text)
			}
		}
	})
}

// buildRoute looks nothing up: it makes a template of that name in the caller's team.
const buildRoute = "POST " + own + "/templates/{template}/builds"

// unsupported routes give every key the same refusal.
var unsupported = []string{"POST /templates/{id}"}

// checkIndirectReach names the estate's records in bodies and filters.
func (e estate) checkIndirectReach(t *testing.T, outsider *harness.Server) {
	for flag, refs := range map[string][]string{
		"--snapshot": {secret, e.ids["snapshot"]},
		"--template": {secret, "owners/" + secret, e.ids["build"]},
		"--volume":   {secret + ":/v", e.ids["volume"] + ":/v"},
	} {
		for _, ref := range refs {
			outsider.Fails(t, " ls`", "create", flag, ref)
		}
	}
	for _, ref := range []string{"owners/" + secret, e.ids["snapshot"]} {
		want(t, "E2B's create from "+ref, outsider.HTTP(t, "POST", "/sandboxes", harness.Object{"templateID": ref}).Status, 404)
	}
	mine := outsider.Create(t, "--name", secret)
	if mine == e.ids["sandbox"] {
		t.Error("a name found another team's sandbox")
	}
	outsider.Fails(t, "no snapshot", "rollback", mine, e.ids["snapshot"])
	for _, path := range []string{
		own + "/events?sandbox=", own + "/events/stream?sandbox=", own + "/snapshots?sandbox=", own + "/usage?by=sandbox&sandbox=", "/snapshots?sandboxID=",
	} {
		if status, text := send(t, outsider, "GET", path+e.ids["sandbox"], ""); status != 404 && (text == "" || strings.Contains(text, secret)) {
			t.Errorf("%s: %d %s", path, status, text)
		}
	}
	for _, path := range []string{own + "/keys?team=owners", own + "/usage?by=sandbox&team=owners"} {
		if _, text := send(t, outsider, "GET", path, ""); strings.Contains(text, e.ids["sandbox"]) || strings.Contains(text, e.ids["key"]) {
			t.Errorf("%s: %s", path, text)
		}
	}
	outsider.Fails(t, "operator", "key", "create", "--team", "owners")
	outsider.Fails(t, "operator", "volume", "create", "planted", "--team", "owners")

	// The stream goes in order, so the owner's earlier events would come before the outsider's own.
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, outsider.URL+own+"/events/stream?after=0", nil)
	request.Header.Set("X-API-Key", outsider.Key)
	for event, err := range apiv1.Lines[apiv1.Event](http.DefaultClient.Do(request)) {
		if err != nil || event.Team != "outsiders" {
			t.Fatalf("streamed %+v, %v", event, err)
		}
		if event.SandboxID == mine {
			break
		}
	}
}
