// Package mocknet stands in for the internet in tests that run under package isolate: a namespace
// behind the default route that answers at a few addresses, and a resolver on loopback.
package mocknet

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// The mock hosts. Each serves HTTP on port 80, and echoes TCP and UDP on EchoPort.
const (
	Public   = "203.0.113.10"
	Public2  = "203.0.113.20"
	Public3  = "198.51.100.30"
	Private  = "10.11.12.13"
	Private2 = "192.168.77.7"
	Metadata = "169.254.169.254"

	// Host is the test's own address on the way to them, and looks public.
	Host = "192.0.2.2"
	// Router is their end of that link.
	Router = "192.0.2.1"

	EchoPort = 7
	// MTU is less than a guest's, as on a tunnel.
	MTU = 1300
)

// Internet lasts as long as the process.
type Internet struct {
	*Resolver
	namespace netns.NsHandle
}

// Start refuses to run unless the process has a network namespace with loopback alone.
func Start() (*Internet, error) {
	if devices, err := net.Interfaces(); err != nil || len(devices) != 1 {
		return nil, errors.Join(err, errors.New("mocknet needs a fresh network namespace: use package isolate"))
	}
	internet := &Internet{}
	err := onThread(func() (err error) {
		internet.namespace, err = netns.New()
		return err
	})
	if err != nil {
		return nil, err
	}
	pair := netlink.NewVeth(netlink.LinkAttrs{Name: "wan", MTU: MTU})
	pair.PeerName, pair.PeerNamespace = "lan", netlink.NsFd(internet.namespace)
	if err := errors.Join(netlink.LinkAdd(pair), configure("wan", Host+"/30"), internet.Inside(serve)); err != nil {
		return nil, err
	}
	if err := netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(Router)}); err != nil {
		return nil, err
	}
	internet.Resolver, err = startResolver()
	return internet, err
}

// Share opens the mock hosts to namespaces whose default route leads to the test's. Their resolver is at Host.
func (i *Internet) Share() error {
	return errors.Join(
		os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
		i.Inside(func() error { return netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(Host)}) }),
		i.listen(Host),
	)
}

// Inside runs work among the mock hosts. Sockets that it opens stay there.
func (i *Internet) Inside(work func() error) error {
	return onThread(func() error {
		if err := netns.Set(i.namespace); err != nil {
			return err
		}
		return work()
	})
}

func onThread(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	return errors.Join(work(), netns.Set(home), home.Close())
}

func configure(name string, addresses ...string) error {
	device, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, text := range addresses {
		address, parseErr := netlink.ParseAddr(text)
		if parseErr != nil {
			return parseErr
		}
		err = errors.Join(err, netlink.AddrAdd(device, address))
	}
	return errors.Join(err, netlink.LinkSetUp(device))
}

func serve() error {
	err := errors.Join(configure("lo"), configure("lan", Router+"/30"))
	for _, address := range []string{Public, Public2, Public3, Private, Private2, Metadata} {
		err = errors.Join(err, configure("lan", address+"/32"), Serve(address))
	}
	return err
}

// Serve starts a mock host's servers at an address of the current namespace. GET / answers
// "hello from ADDRESS", and GET /bytes?n=N that many zeros.
func Serve(address string) error {
	echo := net.JoinHostPort(address, strconv.Itoa(EchoPort))
	web, webErr := net.Listen("tcp4", net.JoinHostPort(address, "80"))
	streams, streamsErr := net.Listen("tcp4", echo)
	packets, packetsErr := net.ListenPacket("udp4", echo)
	if err := errors.Join(webErr, streamsErr, packetsErr); err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "hello from", address) })
	mux.HandleFunc("/bytes", func(w http.ResponseWriter, r *http.Request) {
		n, _ := strconv.ParseInt(r.FormValue("n"), 10, 64)
		if zeros, err := os.Open("/dev/zero"); err == nil {
			_, _ = io.CopyN(w, zeros, n)
			_ = zeros.Close()
		}
	})
	go func() { _ = (&http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}).Serve(web) }()
	go echoStreams(streams)
	go echoPackets(packets)
	return nil
}

func echoStreams(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(conn, io.LimitReader(conn, 1<<40))
			_ = conn.Close()
		}()
	}
}

func echoPackets(conn net.PacketConn) {
	buffer := make([]byte, 1<<16)
	for {
		n, sender, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		_, _ = conn.WriteTo(buffer[:n], sender)
	}
}
