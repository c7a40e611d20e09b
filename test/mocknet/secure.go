package mocknet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"time"
)

// Authority stands for a public certificate authority.
type Authority struct {
	PEM string

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewAuthority makes one that nothing trusts yet.
func NewAuthority() (a *Authority, err error) {
	a = &Authority{}
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Mock authority " + rand.Text()}, NotAfter: time.Now().Add(24 * time.Hour), NotBefore: time.Now().Add(-time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, a.key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	a.PEM = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: encoded}))
	a.certificate, err = x509.ParseCertificate(encoded)
	return a, err
}

// Config serves every name that a client asks for, as a CDN does.
func (a *Authority) Config() *tls.Config {
	return &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "mock host"}, NotBefore: a.certificate.NotBefore, NotAfter: a.certificate.NotAfter,
			IPAddresses: []net.IP{hello.Conn.LocalAddr().(*net.TCPAddr).IP},
		}
		if hello.ServerName != "" {
			template.DNSNames = []string{hello.ServerName}
		}
		encoded, err := x509.CreateCertificate(rand.Reader, template, a.certificate, a.key.Public(), a.key)
		return &tls.Certificate{Certificate: [][]byte{encoded}, PrivateKey: a.key}, err
	}}
}

// Listen opens a TCP port of a mock host.
func (i *Internet) Listen(address string) (listener net.Listener, err error) {
	err = i.Inside(func() error {
		listener, err = net.Listen("tcp4", address)
		return err
	})
	return listener, err
}

// ServeHTTPS serves HTTP/1 and HTTP/2 at a port of a mock host, for as long as the process lasts.
func (i *Internet) ServeHTTPS(address string, authority *Authority, handler http.Handler) error {
	listener, err := i.Listen(address)
	if err == nil {
		server := &http.Server{Handler: handler, TLSConfig: authority.Config(), ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
		go func() { _ = server.ServeTLS(listener, "", "") }()
	}
	return err
}
