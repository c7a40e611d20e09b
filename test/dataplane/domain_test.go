package dataplane_test

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"torpor/test/harness"
)

const (
	domain     = "sandboxes.test"
	securePort = "17443"
)

func TestDomainWithTLS(t *testing.T) {
	cert, key := trustedCertificate(t)
	t.Parallel()
	server := harness.New(t, harness.Options{Flags: []string{"--listen", "127.0.0.1:" + securePort, "--domain", domain, "--tls-cert", cert, "--tls-key", key}})
	server.URL = "https://127.0.0.1:" + securePort
	server.Start(t)
	api := "https://api." + domain + ":" + securePort
	contains(t, "the environment", strings.Join(server.Env(), "\n"), "\nTORPOR_URL="+api+"\n")

	b, other := createOn(t, server), createOn(t, server)
	b.serve("127.0.0.1", 8000)
	other.serve("127.0.0.1", 8000)
	address := b.torpor("url", "8000")
	if !regexp.MustCompile(fmt.Sprintf(`^https://8000-%s-\w+\.%s:%s$`, b.id, domain, securePort)).MatchString(address) {
		t.Errorf("the URL is %s", address)
	}
	b.torpor("hibernate")
	seen := curl("--cacert", cert, "--connect-to", "::127.0.0.1:", address+"/headers")
	contains(t, "curl", seen.Stdout+seen.Stderr, `"x-forwarded-proto": "https"`)
	equal(t, "a host name with no sandbox", curl("--cacert", cert, "--connect-to", "::127.0.0.1:", api+"/health").Stdout, "ok\n")

	b.copyIn("neighbour.html")
	b.write("script.html", strings.NewReader("<script>parent.postMessage('ran', '*')</script>"))
	browse(t, address+"/neighbour.html?"+url.Values{
		"server": {api}, "other": {other.torpor("url", "8000")}, "id": {b.id}, "token": {b.trafficToken},
		"signed": {b.signedURL("script.html", "read", time.Now().Add(time.Hour))},
	}.Encode())
	var report harness.Response
	harness.Until(t, "the page has reported", func() bool {
		report = b.send(b.request(http.MethodGet, filesPath("posted"), nil))
		return report.Status == http.StatusOK && report.Body != ""
	})
	found := report.Object(t)
	for name, want := range map[string]any{
		// These show that the page's means of looking work.
		"otherOwnCookie": "session=secret", "ownFileHere": "ran", "routed": true, "socket": "hello",

		"cookiesHere": "", "domain": "unchanged", "otherStorage": "SecurityError", "otherPage": "TypeError",
		"dashboardStorage": "SecurityError", "ownFileAsServer": "", "dashboardFromCache": "",
	} {
		equal(t, name, found.Get(name), want)
	}
}

// browse opens a page in Chromium, which ends with the test.
func browse(t *testing.T, address string) {
	profile, err := os.MkdirTemp("", "browser-") // removed with the test's namespace, once nothing writes to it
	must(t, err)
	cmd := exec.Command("chromium", "--headless", "--no-sandbox", "--no-zygote", "--disable-gpu", "--no-proxy-server", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--ignore-certificate-errors", "--remote-debugging-port=0",
		"--user-data-dir="+profile, "--host-resolver-rules=MAP *."+domain+" 127.0.0.1, MAP * ~NOTFOUND", address)
	cmd.Env = append(os.Environ(), "HOME="+profile)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
}
