package kube

import (
	"context"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"torpor/test/harness"
)

// StartIngress runs Traefik as the ingress controller until the test ends, and puts a certificate
// for *.domain in a Secret. The client returned trusts that, and takes every name to the controller.
func (c *Cluster) StartIngress(t testing.TB, r *Release, secret, domain string) *http.Client {
	t.Helper()
	const address = "127.0.0.1:8443"
	wildcard := selfSigned(t, "*."+domain)
	r.AddSecret(t, secret, map[string]string{"tls.crt": string(wildcard.certificate), "tls.key": string(wildcard.key)})
	cmd := command(filepath.Join(nodeTools(t), "bin", "traefik"), "--providers.kubernetesingress", "--global.checknewversion=false",
		"--entrypoints.secure.address="+address, "--entrypoints.secure.http.tls")
	cmd.Env = append(cmd.Env, "KUBECONFIG="+c.kubeconfig())
	t.Cleanup(startDaemon(t, filepath.Join(c.dir, "traefik.log"), cmd).stop)

	transport := wildcard.transport()
	transport.DisableKeepAlives = true
	transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return &http.Client{Timeout: harness.Patience, Transport: transport}
}
