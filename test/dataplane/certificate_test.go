package dataplane_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"torpor/test/harness"
)

// issue returns a certificate of a name and its key, as PEM.
func issue(t *testing.T, name string) (cert, key []byte) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		DNSNames: []string{"*." + domain}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = name
	cert, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	must(t, err)
	key, err = x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

// trustedPair is made once, since a process reads the certificates that it trusts only once.
var trustedPair struct{ cert, key []byte }

// trustedCertificate writes out a wildcard certificate that this process and its children trust.
// Call it before t.Parallel.
func trustedCertificate(t *testing.T) (certFile, keyFile string) {
	if trustedPair.cert == nil {
		trustedPair.cert, trustedPair.key = issue(t, domain)
		roots := filepath.Join(os.TempDir(), "trusted.pem")
		must(t, os.WriteFile(roots, trustedPair.cert, 0o600))
		must(t, os.Setenv("SSL_CERT_FILE", roots))
	}
	certFile, keyFile = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	must(t, os.WriteFile(certFile, trustedPair.cert, 0o600))
	must(t, os.WriteFile(keyFile, trustedPair.key, 0o600))
	return certFile, keyFile
}

func TestRenewedCertificateIsServed(t *testing.T) {
	certFile, keyFile := trustedCertificate(t)
	t.Parallel()
	const address = "127.0.0.1:17444"
	server := harness.New(t, harness.Options{Flags: []string{"--listen", address, "--tls-cert", certFile, "--tls-key", keyFile}})
	server.URL = "https://" + address
	server.Start(t)

	cert, key := issue(t, "renewed")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(append(cert, trustedPair.cert...))
	served := func() string {
		conn, err := tls.Dial("tcp", address, &tls.Config{RootCAs: roots})
		must(t, err)
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	must(t, os.Remove(certFile))
	equal(t, "while the file is missing", served(), domain)
	must(t, os.WriteFile(certFile, cert, 0o600))
	equal(t, "while the key is still the old one", served(), domain)
	served()
	equal(t, "warnings of that", strings.Count(server.Log(), "private key does not match"), 1)
	must(t, os.WriteFile(keyFile, key, 0o600))
	equal(t, "once both are renewed", served(), "renewed")
}
