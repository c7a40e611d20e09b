package cluster

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
)

// forwarder passes TCP connections on, and can refuse some of its clients.
type forwarder struct {
	net.Listener
	dial func() (net.Conn, error)

	mu      sync.Mutex
	refuses func(clientIP string) bool
	open    map[net.Conn]bool
}

func dialing(address string) func() (net.Conn, error) {
	return func() (net.Conn, error) { return net.Dial("tcp", address) }
}

func forward(t *testing.T, host string, dial func() (net.Conn, error)) *forwarder {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	must(t, err)
	f := &forwarder{Listener: listener, dial: dial, open: map[net.Conn]bool{}}
	t.Cleanup(func() {
		listener.Close()
		f.refuse(everyone)
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go f.serve(client)
		}
	}()
	return f
}

func (f *forwarder) address() string { return f.Addr().String() }

func everyone(string) bool { return true }

// refuse ends the connections of some clients, and those that they make until restore.
func (f *forwarder) refuse(clients func(ip string) bool) (restore func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refuses = clients
	for client := range f.open {
		if clients(ipOf(client.RemoteAddr().String())) {
			client.Close()
		}
	}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.refuses = nil
	}
}

func ipOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

func (f *forwarder) admit(client net.Conn) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.open[client] = true
	return f.refuses == nil || !f.refuses(ipOf(client.RemoteAddr().String()))
}

func (f *forwarder) drop(client net.Conn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.open, client)
	client.Close()
}

func (f *forwarder) serve(client net.Conn) {
	defer f.drop(client)
	if !f.admit(client) {
		return
	}
	server, err := f.dial()
	if err != nil {
		return
	}
	defer server.Close()
	ended, end := context.WithCancel(context.Background())
	go func() {
		if _, err := io.Copy(server, client); err != nil {
			end()
		}
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	go func() {
		_, _ = io.Copy(client, server)
		end()
	}()
	<-ended.Done()
}
