package mocknet

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
)

// The only sign-in that a Relay accepts.
const RelayUser, RelayPassword = "ada", "relay-password"

// Relay is a proxy that speaks SOCKS5 and HTTP's CONNECT on one port.
type Relay struct {
	mu    sync.Mutex
	asked []string
}

// StartRelay serves until the listener is closed.
func StartRelay(listener net.Listener) *Relay {
	r := &Relay{}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go r.serve(conn)
		}
	}()
	return r
}

// Asked returns each HOST:PORT that a client has asked for.
func (r *Relay) Asked() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.asked)
}

func (r *Relay) serve(client net.Conn) {
	defer client.Close()
	reader, handshake := bufio.NewReader(client), readCONNECT
	if first, _ := reader.Peek(1); len(first) > 0 && first[0] == 5 {
		handshake = readSOCKS
	}
	target, success, err := handshake(reader, client)
	if err != nil {
		return
	}
	r.mu.Lock()
	r.asked = append(r.asked, target)
	r.mu.Unlock()
	host, err := net.Dial("tcp4", target)
	if err != nil {
		return
	}
	defer host.Close()
	_, _ = io.WriteString(client, success)
	go func() {
		_, _ = io.Copy(host, reader)
		_ = host.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(client, host)
}

var errSignIn = errors.New("wrong sign-in")

func readCONNECT(reader *bufio.Reader, client io.Writer) (target, success string, _ error) {
	request, err := http.ReadRequest(reader)
	if err != nil {
		return "", "", err
	}
	request.Header.Set("Authorization", request.Header.Get("Proxy-Authorization"))
	if user, password, _ := request.BasicAuth(); request.Method != http.MethodConnect || user != RelayUser || password != RelayPassword {
		_, _ = io.WriteString(client, "HTTP/1.1 407 Sign in\r\n\r\n")
		return "", "", errSignIn
	}
	return request.Host, "HTTP/1.1 200 OK\r\n\r\n", nil
}

func readSOCKS(reader *bufio.Reader, client io.Writer) (target, success string, err error) {
	take := func(count int) []byte {
		data := make([]byte, count)
		if err == nil {
			_, err = io.ReadFull(reader, data)
		}
		return data
	}
	counted := func() string { return string(take(int(take(1)[0]))) }
	take(1)
	counted()
	_, _ = client.Write([]byte{5, 2})
	take(1)
	if user, password := counted(), counted(); user != RelayUser || password != RelayPassword {
		_, _ = client.Write([]byte{1, 1})
		return "", "", errSignIn
	}
	_, _ = client.Write([]byte{1, 0})
	var host string
	if isName := take(4)[3] == 3; isName {
		host = counted()
	} else {
		host = net.IP(take(4)).String()
	}
	port := binary.BigEndian.Uint16(take(2))
	return net.JoinHostPort(host, strconv.Itoa(int(port))), "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00", err
}
