"""Sockets of each family, with data on its way."""

import os
import select
import socket
import struct
import subprocess
from socket import AF_INET, AF_INET6, AF_UNIX, IPPROTO_IP, IPPROTO_TCP, SOCK_DGRAM, SOCK_STREAM, SOL_SOCKET

from linux import create, kind, kinds, read, refusal


def streams(family, address, options=()):
    """Holds a connection with unread data, one that is half closed, and one that is not yet accepted."""
    listener = socket.create_server(address, family=family)

    def connect():
        client = socket.socket(family)
        client.connect(listener.getsockname())
        client.send(b"unread")
        return client

    client, server, half, other_half = connect(), listener.accept()[0], connect(), listener.accept()[0]
    half.shutdown(socket.SHUT_WR)
    other_half.recv(99)
    for level, name, value in options:
        client.setsockopt(level, name, value)
    waiting = [connect()]

    def report():
        with waiting.pop(), listener.accept()[0] as accepted:
            backlog = accepted.recv(99)
        waiting.append(connect())
        return (
            (backlog, client.send(server.recv(99)), server.getpeername(), server.getsockname()),
            (other_half.recv(1), other_half.send(b"."), half.recv(1)),
            [client.getsockopt(level, name) for level, name, _ in options],
        )

    return report


def datagrams(family, address):
    receiver, sender = socket.socket(family, SOCK_DGRAM), socket.socket(family, SOCK_DGRAM)
    receiver.bind(address)
    sender.connect(receiver.getsockname())
    sender.send(b"unread")
    return lambda: (receiver.recvfrom(99), sender.send(b"unread"))


TCP_OPTIONS = [
    (SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (SOL_SOCKET, socket.SO_RCVBUF, 50000),
    (SOL_SOCKET, socket.SO_SNDBUF, 50000),
    (IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (IPPROTO_TCP, socket.TCP_KEEPIDLE, 9000),
]
kinds.update(
    tcp=lambda: streams(AF_INET, ("127.0.0.1", 0), TCP_OPTIONS),
    tcp6=lambda: streams(AF_INET6, ("::1", 0), TCP_OPTIONS),
    unix_stream=lambda: streams(AF_UNIX, "socket"),
    unix_abstract=lambda: streams(AF_UNIX, "\0probe"),
    udp=lambda: datagrams(AF_INET, ("127.0.0.1", 0)),
    udp6=lambda: datagrams(AF_INET6, ("::1", 0)),
    unix_datagram=lambda: datagrams(AF_UNIX, "socket"),
)


@kind
def bound_ports():
    held = [socket.socket(AF_INET, style) for style in (SOCK_STREAM, SOCK_DGRAM)]
    for one in held:
        one.bind(("127.0.0.1", 9001))
    return lambda: [refusal(socket.socket(AF_INET, one.type).bind, one.getsockname()) for one in held]


@kind
def multicast():
    group = "239.1.2.3", 9002
    member, sender = socket.socket(AF_INET, SOCK_DGRAM), socket.socket(AF_INET, SOCK_DGRAM)
    member.bind(("", group[1]))
    member.setsockopt(IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(group[0]) + socket.inet_aton("127.0.0.1"))
    sender.setsockopt(IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("127.0.0.1"))
    sender.setsockopt(IPPROTO_IP, socket.IP_MULTICAST_LOOP, 0)
    return lambda: (sender.sendto(b"all", group), member.recv(99))


@kind
def ping():
    pinger = socket.socket(AF_INET, SOCK_DGRAM, socket.IPPROTO_ICMP)
    pinger.connect(("127.0.0.1", 0))
    request = struct.pack("!BBHHH4s", 8, 0, 0, 0, 1, b"ping")
    pinger.send(request)
    return lambda: (pinger.recv(99), pinger.send(request))


@kind
def descriptors_in_flight():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    theirs.setsockopt(SOL_SOCKET, socket.SO_PASSCRED, 1)

    def send(fd):
        socket.send_fds(ours, [b"."], [fd])
        os.close(fd)

    def report():
        found = {what: data for _, what, data in theirs.recvmsg(9, 999)[1]}
        (fd,) = struct.unpack("i", found[socket.SCM_RIGHTS])
        return (
            found[socket.SCM_CREDENTIALS],
            theirs.getsockopt(SOL_SOCKET, socket.SO_PEERCRED, 12),
            os.pread(fd, 9, 0),
            send(fd),
        )

    send(create("file"))
    os.unlink("file")
    return report


@kind
def netlink():
    route, uevent = (socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) for protocol in (0, 15))
    uevent.bind((0, 0))
    get_loopback = struct.pack("IHHII4xi8x", 32, 18, 1, 7, 0, 1)
    route.send(get_loopback)
    return lambda: (
        route.recv(9999),
        route.send(get_loopback),
        uevent.getsockname(),
        select.select([uevent], [], [], 0),
    )


@kind
def raw_and_packet_sockets():
    """Each holds an unread packet that nothing else sends, and gets the next."""
    address, echo_reply, ether_type = ("127.0.0.77", 0), b"\0\0\xff\xff\0\0\0\0", 0x88B5
    raw = socket.socket(AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
    raw.bind(address)
    frames = socket.socket(socket.AF_PACKET, SOCK_DGRAM, socket.htons(ether_type))
    pair = "ip link add near type veth peer name far; ip link set near up; ip link set far up"
    subprocess.run(pair, shell=True, check=True)
    frames.bind(("far", ether_type))
    raw.settimeout(10)
    frames.settimeout(10)

    def send():
        return raw.sendto(echo_reply, address), frames.sendto(b"frame", ("near", ether_type, 0, 0, b"\xff" * 6))

    send()
    return lambda: (raw.recv(99)[20:], frames.recv(99), frames.getsockname(), send())


@kind
def network_settings():
    with open("/proc/sys/net/ipv4/ip_local_port_range", "w") as ports:
        ports.write("20000 60000")
    return lambda: [
        read("/proc/sys/net/" + name) for name in ("ipv4/ip_local_port_range", "ipv4/tcp_rmem", "ipv4/tcp_sack")
    ]


@kind
def sockets_that_hold_each_other():
    ours, theirs = socket.socketpair()
    socket.send_fds(ours, [b"."], [ours.fileno(), theirs.fileno()])
    return lambda: theirs.recv(1, socket.MSG_PEEK)


@kind
def ended_connections():
    listener = socket.create_server(("127.0.0.1", 0))
    reset, closed = (socket.create_connection(listener.getsockname()) for _ in range(2))
    with listener.accept()[0] as first, listener.accept()[0] as second:
        first.setsockopt(SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        second.send(b"last words")
    for one, event in (reset, select.POLLERR), (closed, select.POLLRDHUP):
        poll = select.poll()
        poll.register(one, event)
        poll.poll()
    poll.register(reset)
    return lambda: (sorted(poll.poll(0)), closed.recv(99, socket.MSG_PEEK))


@kind
def full_connection():
    listener = socket.create_server(("127.0.0.1", 0))
    sender, receiver = socket.create_connection(listener.getsockname()), listener.accept()[0]
    sent = []

    def fill():
        data = os.urandom(1 << 23)
        sent.append(data[: sender.send(data, socket.MSG_DONTWAIT)])

    fill()
    return lambda: (receiver.recv(len(sent[0]), socket.MSG_WAITALL) == sent.pop(), fill())
