package webhook

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"torpor/internal/host/network"
	"torpor/internal/sandbox"
)

const (
	maxURLLen      = 2048
	requestTimeout = 15 * time.Second
)

var errGuarded = sandbox.Errorf(sandbox.Invalid,
	"the URL leads to the server's own host or to a private address: the operator can allow one with `torpor serve --allow-private ADDRESS`")

func newGuard(reachable func(netip.Addr) (bool, error)) network.DialGuard {
	return network.DialGuard{Allows: reachable, Refusal: func(netip.Addr) error { return errGuarded }}
}

// guardedClient uses no proxy and follows no redirect, so that nothing gets round the guard.
func guardedClient(guard network.DialGuard) *http.Client {
	return &http.Client{
		Timeout:       requestTimeout,
		Transport:     &http.Transport{DialContext: guard.Dialer(0).DialContext, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: maxResponseBytes},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// checkURL refuses what is plainly wrong without a look-up. guardedClient has the last word.
func checkURL(text string, guard network.DialGuard) error {
	if len(text) > maxURLLen {
		return sandbox.Errorf(sandbox.Invalid, "the URL is longer than %d bytes", maxURLLen)
	}
	target, err := url.Parse(text)
	if err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "" {
		return sandbox.Errorf(sandbox.Invalid, "%.100q is not a URL: write it like https://example.com/torpor", text)
	}
	if port, err := strconv.ParseUint(target.Port(), 10, 16); target.Port() != "" && (err != nil || port == 0) {
		return sandbox.Errorf(sandbox.Invalid, "the URL's port must be from 1 to 65535")
	}
	if strings.EqualFold(target.Hostname(), "localhost") {
		return guard.Check(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	}
	if address, err := netip.ParseAddr(target.Hostname()); err == nil {
		return guard.Check(address)
	}
	return nil
}

// explain says why an attempt failed. Go's own messages would show a tenant the host's addresses
// and resolver, and bytes of the receiver's choosing.
func explain(err error) string {
	if known, ok := errors.AsType[*sandbox.Error](err); ok {
		return known.Message
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "the URL's host name could not be resolved"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "the receiver's TLS certificate is not valid for it, or not trusted by the server"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return "no answer within " + requestTimeout.String()
	}
	return "the connection ended without a valid HTTP answer"
}
