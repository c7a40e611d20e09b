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

	"torpor/internal/sandbox"
)

const (
	maxURLLen      = 2048
	requestTimeout = 15 * time.Second
)

var errGuarded = sandbox.Errorf(sandbox.Invalid,
	"the URL leads to the server's own host or to a private address: the operator can allow one with `torpor serve --allow-private ADDRESS`")

// guardedClient checks each address as it is dialled, after any name has been resolved, so that
// no answer from DNS gets round the guard. For the same reason it uses no proxy and follows no redirect.
func guardedClient(reachable func(netip.Addr) (bool, error)) *http.Client {
	dialer := &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return checkAddress(target.Addr(), reachable)
	}}
	return &http.Client{
		Timeout:       requestTimeout,
		Transport:     &http.Transport{DialContext: dialer.DialContext, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: maxResponseBytes},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func checkAddress(address netip.Addr, reachable func(netip.Addr) (bool, error)) error {
	ok, err := reachable(address)
	if err == nil && !ok {
		return errGuarded
	}
	return err
}

// checkURL refuses what is plainly wrong without a look-up. guardedClient has the last word.
func checkURL(text string, reachable func(netip.Addr) (bool, error)) error {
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
		return checkAddress(netip.AddrFrom4([4]byte{127, 0, 0, 1}), reachable)
	}
	if address, err := netip.ParseAddr(target.Hostname()); err == nil {
		return checkAddress(address, reachable)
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
