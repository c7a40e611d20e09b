package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/host/datadir"
	"torpor/internal/web/stall"
)

const (
	headerTimeout   = 30 * time.Second
	idleConnTimeout = 15 * time.Minute
	maxHeaderBytes  = 256 << 10
	maxUnsentBytes  = 128 << 10
)

// listen takes the port at once, although nothing answers until the server is ready.
func (s *server) listen(ctx context.Context) error {
	var secure *tls.Config
	if s.config.TLSCert != "" {
		certificate, err := loadCertificate(s.config.TLSCert, s.config.TLSKey, s.log)
		if err != nil {
			return fmt.Errorf("load --tls-cert and --tls-key: %w", err)
		}
		secure = &tls.Config{GetCertificate: certificate.get, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}}
	}
	config := net.ListenConfig{Control: limitUnsent}
	config.SetMultipathTCP(false) // Older kernels refuse the limit on such a socket.
	listener, err := config.Listen(ctx, "tcp", s.config.Listen)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%s is in use: stop what listens there, or pass another --listen", s.config.Listen)
	} else if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	s.onClose(func() error { _ = listener.Close(); return nil })
	s.listener, s.client = listener, s.addresses(listener.Addr().(*net.TCPAddr))
	if secure != nil {
		s.listener = tls.NewListener(listener, secure)
	}
	return nil
}

// limitUnsent lets a stream's writer see a slow client's progress. With megabytes queued in the
// kernel it would wait so long between writes that the guest took the client for stalled.
func limitUnsent(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsentBytes) // Connections inherit it.
	})
}

// addresses works out how a client on this machine reaches the server and its sandboxes' ports.
func (s *server) addresses(bound *net.TCPAddr) datadir.Client {
	scheme, host, port := "http", bound.IP.String(), strconv.Itoa(bound.Port)
	if bound.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	domain := cmp.Or(s.config.Domain, "localhost:"+port)
	if s.config.TLSCert != "" {
		// The certificate is for the domain, not for an address.
		scheme = "https"
		if host, _, _ = strings.Cut(domain, ":"); s.config.Domain != "" {
			host = "api." + host
		}
		if !strings.Contains(domain, ":") && port != "443" {
			domain += ":" + port
		}
	}
	return datadir.Client{URL: scheme + "://" + net.JoinHostPort(host, port), Domain: domain}
}

// newHTTPServer makes the server of the public port, or of the workers' port.
func (s *server) newHTTPServer(handler http.Handler) *http.Server {
	port := &http.Server{
		Handler: handler, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleConnTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	// gRPC's clients speak HTTP/2 also without TLS.
	port.Protocols = new(http.Protocols)
	port.Protocols.SetHTTP1(true)
	port.Protocols.SetHTTP2(true)
	port.Protocols.SetUnencryptedHTTP2(true)
	stall.Apply(port, s.config.StallTimeout)
	return port
}

func (s *server) serve(context.Context) error {
	if err := s.data.WriteClient(s.client); err != nil {
		return err
	}
	s.http = s.newHTTPServer(s.handler)
	go func() { s.fail(s.http.Serve(s.listener)) }()
	if s.member != nil {
		s.log.Info("the worker is ready", "version", s.config.Version, "id", s.member.ID(), "pool", s.config.Worker.Pool, "data", s.data)
		return nil
	}

	prelude := ""
	if s.data != datadir.Default {
		prelude = "  export TORPOR_DATA='" + strings.ReplaceAll(string(s.data), "'", `'\''`) + "'\n"
	}
	_, _ = fmt.Fprintf(s.config.Output, `
Torpor %s is ready at %s, with its data in %s.
In another terminal, as root:

%s  ID=$(torpor create)
  torpor exec $ID -- 'echo hello'

For another user, or a program written for E2B:  eval "$(sudo torpor env%s)"
Dashboard: %[2]s/dashboard/ (sign in with the key that "torpor env" prints)

`, s.config.Version, s.client.URL, s.data, prelude, s.dataFlag())
	return nil
}

func (s *server) dataFlag() string {
	if s.data == datadir.Default {
		return ""
	}
	return ` --data "$TORPOR_DATA"`
}
