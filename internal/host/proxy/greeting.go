package proxy

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"regexp"
)

// protocol is what a connection's first bytes show it to be.
type protocol int

const (
	undecided protocol = iota
	protocolTLS
	protocolHTTP
	protocolOther
)

const (
	// A TLS record starts with its type and a version. Servers skip some others before the handshake's.
	firstRecordType, lastRecordType, tlsMajorVersion = 0x14, 0x18, 3
	maxRequestLine                                   = 16 << 10
)

var httpVersion = regexp.MustCompile(`(?i)\sHTTP/`)

// classify takes for HTTP whatever a lenient web server might, so that nothing reaches one unjudged.
func classify(greeting []byte) protocol {
	if len(greeting) < 2 {
		return undecided
	}
	if greeting[0] >= firstRecordType && greeting[0] <= lastRecordType && greeting[1] == tlsMajorVersion {
		return protocolTLS
	}
	line, _, whole := bytes.Cut(bytes.TrimLeft(greeting, " \t\r\n"), []byte("\n"))
	switch {
	case httpVersion.Match(line):
		return protocolHTTP
	case whole, bytes.IndexByte(line, 0) >= 0:
		return protocolOther
	case len(greeting) > maxRequestLine:
		return protocolHTTP
	}
	return undecided
}

// serverName reads the guest's ClientHello into its greeting, and returns the name in it, if any.
func (c *guestConn) serverName() (name string) {
	config := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name = hello.ServerName
		return nil, errors.ErrUnsupported
	}}
	_ = tls.Server(&rehearsal{Conn: c, guest: c}, config).Handshake() // It always fails, once the name is known.
	return name
}

// rehearsal reads a guest's greeting without using it up, and sends the guest nothing.
type rehearsal struct {
	net.Conn
	guest  *guestConn
	offset int
}

func (r *rehearsal) Read(buffer []byte) (int, error) {
	if r.offset == len(r.guest.greeting) {
		if err := r.guest.peek(); err != nil {
			return 0, err
		}
	}
	n := copy(buffer, r.guest.greeting[r.offset:])
	r.offset += n
	return n, nil
}

func (*rehearsal) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

// notWeb passes on a stream that was taken for another protocol, and fails if it turns out to be TLS or HTTP.
// Otherwise a guest could hide the name in those by sending the first bytes slowly.
type notWeb struct {
	stream  io.Reader
	seen    []byte
	decided bool
}

func (w *notWeb) Read(buffer []byte) (int, error) {
	n, err := w.stream.Read(buffer)
	if !w.decided {
		w.seen = append(w.seen, buffer[:n]...)
		switch classify(w.seen) {
		case protocolTLS, protocolHTTP:
			return 0, ErrRefused
		case protocolOther:
			w.seen, w.decided = nil, true
		case undecided:
		}
	}
	return n, err
}
