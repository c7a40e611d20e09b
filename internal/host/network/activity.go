package network

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Packets counts what the guest has exchanged with the outside, its DNS queries included. Traffic
// with the server and refused packets do not count.
func (l *Link) Packets() (uint64, error) {
	received, sent, err := l.readCounters()
	if err != nil {
		return 0, err
	}
	l.received.Store(received)
	return received + sent + l.resolver.forwarded.Load(), nil
}

// stir counts a read or write of the proxy, whose traffic does not cross the uplink.
func (l *Link) stir(arrived bool) {
	if !arrived {
		l.proxiedOut.Add(1)
		return
	}
	l.proxiedIn.Add(1)
	if tap := l.waitingTap.Load(); tap != nil {
		_ = tap.SetReadDeadline(time.Now())
	}
}

// readDevices reads /proc rather than netlink, which would queue behind every link being made.
func (l *Link) readDevices() (string, error) {
	var buffer [4096]byte
	n, err := l.counters.ReadAt(buffer[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return "", fmt.Errorf("read counters: %w", err)
	}
	return string(buffer[:n]), nil
}

func (l *Link) readCounters() (received, sent uint64, err error) {
	const receivedColumn, sentColumn = 1, 9
	devices, err := l.readDevices()
	if err != nil {
		return 0, 0, err
	}
	_, row, _ := strings.Cut(devices, uplinkDevice+":")
	row, _, _ = strings.Cut(row, "\n")
	columns := strings.Fields(row)
	if len(columns) <= sentColumn {
		return 0, 0, fmt.Errorf("link %s was removed from the host", l.name)
	}
	received, receivedErr := strconv.ParseUint(columns[receivedColumn], 10, 64)
	sent, sentErr := strconv.ParseUint(columns[sentColumn], 10, 64)
	return received + l.proxiedIn.Load(), sent + l.proxiedOut.Load(), errors.Join(receivedErr, sentErr)
}

// WaitPacket returns nil once a packet from outside has arrived for the guest since the last
// return of Packets or WaitPacket. So none is missed between a check for idleness and the wait.
func (l *Link) WaitPacket(ctx context.Context) error {
	l.tapMu.Lock()
	defer l.tapMu.Unlock()
	received, err := l.awaitReceived(ctx)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case l.alive.Err() != nil:
		return net.ErrClosed
	case err == nil:
		l.received.Store(received)
	}
	return err
}

// awaitReceived takes the tap only as a hint to read the counters, since it may hold old packets.
func (l *Link) awaitReceived(ctx context.Context) (received uint64, err error) {
	if l.tap == nil {
		if l.tap, err = l.openTap(); err != nil {
			return 0, fmt.Errorf("watch link: %w", err)
		}
	}
	tap := l.tap
	l.waitingTap.Store(tap)
	defer l.waitingTap.Store(nil)
	interrupt := func() { _ = tap.SetReadDeadline(time.Now()) }
	defer context.AfterFunc(ctx, interrupt)()
	defer context.AfterFunc(l.alive, interrupt)()
	for {
		// The interrupt of an earlier wait may still come, so only the contexts say when to stop.
		if err := errors.Join(tap.SetReadDeadline(time.Time{}), ctx.Err(), l.alive.Err()); err != nil {
			return 0, err
		}
		if received, _, err = l.readCounters(); err != nil || received != l.received.Load() {
			return received, err
		}
		if _, err := tap.Read(make([]byte, 1)); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return 0, err
		}
	}
}

// openTap returns a socket that gets a copy of each packet that the host sends to the router, until
// its tiny buffer is full. It stays open, because closing one takes the kernel milliseconds.
func (l *Link) openTap() (tap *os.File, err error) {
	err = inside(l.router, func() error {
		uplink, err := netlink.LinkByName(uplinkDevice)
		if err != nil {
			return err
		}
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_IP))
		address := &unix.SockaddrLinklayer{Protocol: protocol, Ifindex: uplink.Attrs().Index}
		if err := errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 1), unix.Bind(fd, address)); err != nil {
			return errors.Join(err, unix.Close(fd))
		}
		tap = os.NewFile(uintptr(fd), "tap")
		return nil
	})
	return tap, err
}
