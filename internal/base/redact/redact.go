// Package redact keeps the host's paths and addresses out of what is said about an error.
package redact

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"path"
	"syscall"
)

// NamesHost reports whether an error's text may hold an address or an absolute path.
func NamesHost(err error) bool {
	_, hasAddress := errors.AsType[*net.OpError](err)
	onFile, hasPath := errors.AsType[*fs.PathError](err)
	return hasAddress || (hasPath && path.IsAbs(onFile.Path))
}

// Cause describes an error in fixed words, so that none of its own text gets out.
func Cause(err error) string {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "a host name could not be resolved"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "the server does not trust a TLS certificate"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return "the server met an error (" + errno.Error() + ")"
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return "the server's time limit passed"
	}
	if errors.Is(err, context.Canceled) {
		return "the work was cancelled"
	}
	return "the server met an error"
}
