package proxy

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	socks "golang.org/x/net/proxy"

	"torpor/internal/sandbox"
)

const dialTimeout = 15 * time.Second

// Outbound is how this host reaches the internet. The zero value does so directly, and trusts the system's roots.
type Outbound struct {
	// Upstream is the operator's proxy, or nil.
	Upstream *url.URL
	// Authorities are the operator's own, in PEM. Roots is nil, or has those and the system's.
	Authorities string
	Roots       *x509.CertPool
}

var defaultPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// NewOutbound reads the operator's settings. Its errors do not quote the proxy's URL, which may hold a password.
func NewOutbound(upstream string, authorityFiles []string) (o Outbound, err error) {
	if upstream = strings.TrimSpace(upstream); upstream != "" {
		if !strings.Contains(upstream, "://") {
			upstream = "http://" + upstream
		}
		o.Upstream, err = url.Parse(upstream)
		if err != nil || defaultPorts[o.Upstream.Scheme] == "" || o.Upstream.Hostname() == "" || strings.Trim(o.Upstream.Path, "/") != "" {
			return o, errors.New("--upstream-proxy is not a proxy's URL: write it like http://proxy.example.com:3128 or socks5://USER:PASSWORD@HOST:1080")
		}
	}
	for _, path := range authorityFiles {
		found, err := readAuthorities(path)
		if err != nil {
			return o, fmt.Errorf("--trust-ca: %w", err)
		}
		o.Authorities += found
	}
	if o.Authorities != "" {
		if o.Roots, err = x509.SystemCertPool(); err != nil {
			return o, err
		}
		o.Roots.AppendCertsFromPEM([]byte(o.Authorities))
	}
	return o, nil
}

// readAuthorities returns only a file's certificates, since it may also hold a private key and guests are given the result.
func readAuthorities(path string) (found string, _ error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for block, rest := pem.Decode(bytes.TrimPrefix(data, []byte("\uFEFF"))); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return "", fmt.Errorf("%s: %w", path, err)
		}
		found += string(pem.EncodeToMemory(block))
	}
	if found == "" || strings.Count(found, "-----BEGIN") != bytes.Count(data, []byte("BEGIN CERTIFICATE")) {
		return "", fmt.Errorf("%s is not certificates in PEM, as UTF-8 text: convert a binary one with `openssl x509 -inform der`", path)
	}
	return found, nil
}

// ProxyFor is the Proxy of an http.Transport that fetches for a team. Without an Upstream it follows the environment.
func (o Outbound) ProxyFor(request *http.Request) (*url.URL, error) {
	if o.Upstream == nil {
		return http.ProxyFromEnvironment(request)
	}
	addresses, _ := net.DefaultResolver.LookupNetIP(request.Context(), "ip4", request.URL.Hostname()) // The proxy may know the name.
	if slices.ContainsFunc(addresses, func(a netip.Addr) bool { return a.IsPrivate() || a.IsLoopback() }) {
		return nil, nil // no proxy
	}
	return o.Upstream, nil
}

// DialDirect connects with no proxy.
func DialDirect(ctx context.Context, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
}

// DialUpstream connects through the operator's proxy.
func (o Outbound) DialUpstream(ctx context.Context, address string) (net.Conn, error) {
	upstream := o.Upstream
	conn, err := DialDirect(ctx, net.JoinHostPort(upstream.Hostname(), cmp.Or(upstream.Port(), defaultPorts[upstream.Scheme])))
	if err != nil {
		return nil, err
	}
	if upstream.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: upstream.Hostname(), RootCAs: o.Roots})
	}
	username := upstream.User.Username()
	password, _ := upstream.User.Password()
	if strings.HasPrefix(upstream.Scheme, "socks") {
		return askSOCKS(ctx, conn, username, password, address)
	}
	return askHTTP(ctx, conn, username, password, address)
}

// SameSOCKS compares the passwords themselves, since each sealing of one gives another text.
func (s *Shared) SameSOCKS(a, b sandbox.SOCKSProxy) bool {
	a.Password, _ = s.Keys.Open(a.Password)
	b.Password, _ = s.Keys.Open(b.Password)
	return a == b
}

// ThroughSOCKS turns a connection to a sandbox's own proxy into one to address. It closes conn if it fails.
func (s *Shared) ThroughSOCKS(ctx context.Context, conn net.Conn, proxy sandbox.SOCKSProxy, address string) (net.Conn, error) {
	password, err := s.Keys.Open(proxy.Password)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	if proxy.TLS {
		host, _, _ := net.SplitHostPort(proxy.Address)
		config := &tls.Config{ServerName: cmp.Or(proxy.ServerName, host), RootCAs: s.Outbound.Roots}
		if proxy.Authority != "" {
			config.RootCAs = x509.NewCertPool()
			config.RootCAs.AppendCertsFromPEM([]byte(proxy.Authority))
		}
		conn = tls.Client(conn, config)
	}
	return askSOCKS(ctx, conn, proxy.Username, password, address)
}

// negotiate runs a proxy's opening exchange under a time limit, and closes conn if that fails.
func negotiate(ctx context.Context, conn net.Conn, exchange func() error) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	unwatch := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := exchange()
	if !unwatch() || err != nil {
		_ = conn.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return conn, nil
}

// dialled hands a connection that is open already to a library that wants to dial one.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(string, string) (net.Conn, error) { return d.conn, nil }

func askSOCKS(ctx context.Context, conn net.Conn, username, password, address string) (net.Conn, error) {
	var auth *socks.Auth
	if username != "" {
		auth = &socks.Auth{User: username, Password: password}
	}
	return negotiate(ctx, conn, func() error {
		dialer, err := socks.SOCKS5("tcp", conn.RemoteAddr().String(), auth, dialled{conn})
		if err == nil {
			_, err = dialer.Dial("tcp", address)
		}
		return err
	})
}

func askHTTP(ctx context.Context, conn net.Conn, username, password, address string) (net.Conn, error) {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if username != "" {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(username+":"+password)))
	}
	return negotiate(ctx, conn, func() error {
		if err := request.Write(conn); err != nil {
			return err
		}
		answer, err := http.ReadResponse(bufio.NewReader(byteByByte{io.LimitReader(conn, maxHeaderBytes)}), request)
		if err == nil && answer.StatusCode/100 != 2 {
			return fmt.Errorf("the upstream proxy answered %.80q", answer.Status)
		}
		return err
	})
}

// byteByByte keeps a buffer from reading past a proxy's answer, into what the host says first.
type byteByByte struct{ io.Reader }

func (r byteByByte) Read(buffer []byte) (int, error) {
	return r.Reader.Read(buffer[:min(len(buffer), 1)])
}
