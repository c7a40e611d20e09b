package e2b_test

import (
	"encoding/pem"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"torpor/test/clients"
	"torpor/test/harness"
)

// tlsDomain is what httptest's certificate covers. The mock resolver maps it to loopback.
const tlsDomain = "example.com"

// behindTLS is a server whose sandbox ports are also served over HTTPS, by a proxy.
type behindTLS struct {
	*harness.Server
	certificate string
}

func (s behindTLS) Env() []string {
	return append(s.Server.Env(), "SSL_CERT_FILE="+s.certificate, "NODE_EXTRA_CA_CERTS="+s.certificate)
}

func startBehindTLS(t *testing.T, flags ...string) behindTLS {
	t.Helper()
	proxy := httptest.NewUnstartedServer(nil)
	_, port, _ := net.SplitHostPort(proxy.Listener.Addr().String())
	s := behindTLS{harness.Start(t, append(flags, "--domain", tlsDomain+":"+port)...), filepath.Join(t.TempDir(), "cert.pem")}
	target, err := url.Parse(s.URL)
	if err != nil {
		t.Fatal(err)
	}
	proxy.Config.Handler = httputil.NewSingleHostReverseProxy(target)
	proxy.StartTLS()
	t.Cleanup(proxy.Close)
	if err := os.WriteFile(s.certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	return s
}

// The interpreter clients of a year ago know only https://49999-ID.DOMAIN, and the others ask for a
// kill even when the program states no lifecycle. So this server is set up as their operator would.
func TestYearOldClients(t *testing.T) {
	t.Parallel()
	s := startBehindTLS(t, "--on-timeout", "pause")
	withInterpreter(t, s.Server)
	runs := map[string]func(*testing.T){
		"python-sync": func(t *testing.T) { clients.YearOld.Pytest(t, s, "python") },
		"typescript":  func(t *testing.T) { clients.YearOld.NodeTest(t, s, "typescript/conformance.ts") },
	}
	if long {
		runs["python-async"] = func(t *testing.T) { clients.YearOld.Pytest(t, s, "python", "--async") }
	}
	for name, run := range runs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t)
		})
	}
}
