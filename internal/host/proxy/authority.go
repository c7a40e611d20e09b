package proxy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"time"
)

// Authority signs the certificates that guests are shown for the hosts whose TLS the proxy ends.
type Authority struct {
	// PEM is its own certificate.
	PEM string

	certificate  *x509.Certificate
	key, hostKey *ecdsa.PrivateKey
}

// NewAuthority returns the same authority for the same 32 secret bytes. So every worker has it, and a process
// that loaded it years ago still trusts it, though it is stored nowhere.
func NewAuthority(seed []byte) (*Authority, error) {
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), seed)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		// Clients find an issuer by its name, so two installations must not share one.
		Subject:   pkix.Name{CommonName: fmt.Sprintf("Torpor egress authority %.4x", sha256.Sum256(seed))},
		NotBefore: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2120, 1, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true, MaxPathLenZero: true,
	}
	// With no source of randomness, the signature is the same each time too.
	encoded, err := x509.CreateCertificate(nil, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	a := &Authority{PEM: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: encoded})), key: key}
	if a.certificate, err = x509.ParseCertificate(encoded); err != nil {
		return nil, err
	}
	a.hostKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return a, err
}

// serverConfig signs a certificate for each handshake, which costs less than the handshake itself.
func (a *Authority) serverConfig(name string) *tls.Config {
	return &tls.Config{
		NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			const day = 24 * time.Hour
			template := &x509.Certificate{
				Subject: pkix.Name{Organization: []string{"Torpor"}}, DNSNames: []string{name},
				NotBefore: time.Now().Add(-day), NotAfter: time.Now().Add(30 * day),
				KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
			}
			encoded, err := x509.CreateCertificate(rand.Reader, template, a.certificate, a.hostKey.Public(), a.key)
			return &tls.Certificate{Certificate: [][]byte{encoded}, PrivateKey: a.hostKey}, err
		},
	}
}
