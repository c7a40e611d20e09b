package kube

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"
)

// Map is a JSON object.
type Map = map[string]any

// credentials stand in for kubeadm's: one self-signed certificate, and a token for each user.
type credentials struct {
	keyPair
	tokens map[string]string // by user
}

const admin = "admin"

func nodeUser(node string) string { return "system:node:" + node }

func newCredentials(t testing.TB) credentials {
	t.Helper()
	c := credentials{keyPair: selfSigned(t), tokens: map[string]string{admin: rand.Text()}}
	for _, node := range nodeNames {
		c.tokens[nodeUser(node)] = rand.Text()
	}
	return c
}

// keyPair is in PEM.
type keyPair struct{ certificate, key []byte }

// selfSigned makes a certificate for Host and for these names.
func selfSigned(t testing.TB, names ...string) keyPair {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, IPAddresses: []net.IP{net.ParseIP(Host)}, DNSNames: names,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	private, err := x509.MarshalECPrivateKey(key)
	must(t, err)
	return keyPair{
		certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		key:         pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private}),
	}
}

// transport trusts only this certificate.
func (p keyPair) transport() *http.Transport {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(p.certificate)
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
}

func (c credentials) tokenFile() (file []byte) {
	for user, token := range c.tokens {
		group := "system:nodes"
		if user == admin {
			group = "system:masters"
		}
		file = fmt.Appendf(file, "%s,%s,%[2]s,%s\n", token, user, group)
	}
	return file
}

func (c credentials) kubeconfig(t testing.TB, server, user string) []byte {
	t.Helper()
	return encode(t, Map{
		"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": []Map{{"name": "test", "cluster": Map{"server": server, "certificate-authority-data": c.certificate}}},
		"users":    []Map{{"name": "test", "user": Map{"token": c.tokens[user]}}},
		"contexts": []Map{{"name": "test", "context": Map{"cluster": "test", "user": "test"}}},
	})
}

func encode(t testing.TB, value any) []byte {
	t.Helper()
	data, err := json.Marshal(value)
	must(t, err)
	return data
}
