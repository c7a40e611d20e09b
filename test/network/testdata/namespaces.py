"""Builds networks inside a sandbox, holds sockets in them, and reports on both when asked.

Usage: namespaces.py bridged|private|report. A report should never differ from the first.
"""

import contextlib
import fcntl
import itertools
import os
import socket
import struct
import subprocess
import sys
import threading
import time
import traceback

CONTROL = "/tmp/namespaces.sock"
PATIENCE = 60
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000

# Each check raises an error, or returns its part of the report.
checks = {}
ports = itertools.count(7000)


def sh(script):
    return subprocess.run(["sh", "-ec", script], check=True, text=True, stdout=subprocess.PIPE).stdout


def current():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextlib.contextmanager
def inside(namespace):
    before = current()
    os.setns(namespace)
    try:
        yield
    finally:
        os.setns(before)
        os.close(before)


def describe(name, namespace, more=""):
    def check():
        with inside(namespace):
            return sh(f"ip -o link | sort; ip -o address | sort; ip route; ip -6 route; {more}")

    checks[name] = check


def new_socket(namespace, family=socket.AF_INET, kind=socket.SOCK_STREAM):
    with inside(namespace):
        return socket.socket(family, kind)


def listen(namespace, address, family=socket.AF_INET):
    listener = new_socket(namespace, family)
    listener.bind(address)
    listener.listen()
    return listener


def dial(namespace, address, family=socket.AF_INET, kind=socket.SOCK_STREAM):
    client = new_socket(namespace, family, kind)
    client.connect(address)
    return client


def receive(receiver, want):
    got = receiver.recv(len(want))
    assert got == want, got


def exchange(client, server):
    for sender, receiver in (client, server), (server, client):
        sender.sendall(b"hello")
        receive(receiver, b"hello")


def hold_streams(name, source, target, address, family=socket.AF_INET, dialled=None):
    """Holds a listener, a connection with unread bytes, and one that is not yet accepted."""
    listener = listen(target, address, family)
    dialled = dialled or address
    client, server = dial(source, dialled, family), listener.accept()[0]
    client.sendall(b"unread")
    waiting = [dial(source, dialled, family)]

    def check():
        receive(server, b"unread")
        exchange(client, server)
        client.sendall(b"unread")
        with waiting.pop() as late, listener.accept()[0] as accepted:
            exchange(late, accepted)
            peer = accepted.getpeername()
        waiting.append(dial(source, dialled, family))
        return peer and peer[0]

    checks[name] = check


def hold_datagrams(name, source, target, address, dialled=None):
    server = new_socket(target, kind=socket.SOCK_DGRAM)
    server.bind(address)
    client = dial(source, dialled or address, kind=socket.SOCK_DGRAM)
    client.send(b"unread")

    def check():
        data, peer = server.recvfrom(100)
        assert data == b"unread", data
        server.sendto(b"hello", peer)
        receive(client, b"hello")
        client.send(b"unread")
        return peer

    checks[name] = check


def connect(source, target, host):
    with listen(target, (host, next(ports))) as listener:
        return dial(source, listener.getsockname()), listener.accept()[0]


def hold_traffic(name, source, target, host):
    """Keeps numbered blocks in flight, so that a save meets some of them."""
    client, server = connect(source, target, host)
    client.settimeout(None)
    server.settimeout(None)
    arrived = threading.Event()

    def block(number):
        return struct.pack("Q", number) * 4096

    def write():
        for number in itertools.count():
            client.sendall(block(number))
            time.sleep(0.01)

    def read():
        stream = server.makefile("rb")
        for number in itertools.count():
            assert stream.read(len(block(number))) == block(number)
            arrived.set()

    def check():
        for _ in range(10):
            arrived.clear()
            assert arrived.wait(PATIENCE)

    for job in write, read:
        threading.Thread(target=job, daemon=True).start()
    checks[name] = check


def hold_over_dead_link(name, source, target, host, device):
    """Leaves the sender's link down, with bytes that only a retransmission can deliver."""
    client, server = connect(source, target, host)

    def cut():
        with inside(source):
            sh(f"ip link set {device} down")
        client.sendall(b"delayed")

    def check():
        with inside(source):
            sh(f"ip link set {device} up")
        receive(server, b"delayed")
        exchange(client, server)
        cut()

    cut()
    checks[name] = check


def hold_tunnel(namespace):
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"tun0", IFF_TUN | IFF_NO_PI))
    sh("ip address add 10.5.0.1/24 dev tun0; ip link set tun0 up")
    client = dial(namespace, ("10.5.0.2", 9), kind=socket.SOCK_DGRAM)

    def check():
        client.send(b"tunnelled")
        while not os.read(device, 2000).endswith(b"tunnelled"):
            pass

    checks["tunnel"] = check


def bridged():
    """As a container runtime would: two namespaces on a bridge, and one that is reached by routing."""
    sh("""
        ip link add br0 type bridge; ip address add 10.1.0.1/24 dev br0; ip link set br0 up
        for n in 2 3 4 5; do
            ip netns add n$n; ip link add v$n type veth peer name p$n; ip link set p$n netns n$n; ip link set v$n up
            ip -n n$n link set lo up; ip -n n$n link set p$n up
        done
        for n in 2 3 5; do
            ip link set v$n master br0; ip -n n$n address add 10.1.0.$n/24 dev p$n
            ip -n n$n route add default via 10.1.0.1
        done
        ip address add 10.2.0.1/24 dev v4; ip -n n4 address add 10.2.0.4/24 dev p4
        ip -n n4 route add default via 10.2.0.1
        ip -n n2 address add fd00::2/64 dev p2; ip -n n3 address add fd00::3/64 dev p3
        ip netns add unused

        ip address add 10.3.0.1/32 dev lo; ip route add 10.4.0.0/16 via 10.1.0.2
        ip address add 10.6.0.1/24 dev eth0; ip route add 10.7.0.0/16 via 10.6.0.2; ip link set eth0 mtu 1300
        sysctl -q net.ipv4.ip_forward=1 net.ipv4.tcp_sack=0 net.ipv4.ip_local_port_range='20000 30000'
    """)
    root = current()
    spaces = {name: os.open(f"/run/netns/{name}", os.O_RDONLY) for name in ("n2", "n3", "n4", "n5", "unused")}
    describe("root", root, "sysctl net.ipv4.ip_forward net.ipv4.tcp_sack net.ipv4.ip_local_port_range")
    for name, namespace in spaces.items():
        describe(name, namespace)
    n2, n3, n4, n5, _ = spaces.values()
    hold_streams("to the bridge", n2, root, ("10.1.0.1", next(ports)))
    hold_streams("across the bridge", n2, n3, ("10.1.0.3", next(ports)))
    hold_streams("across the bridge by IPv6", n2, n3, ("fd00::3", next(ports)), socket.AF_INET6)
    hold_streams("forwarded", n2, n4, ("10.2.0.4", next(ports)))
    hold_streams("to an address of lo", root, root, ("10.3.0.1", next(ports)))
    hold_streams("to an address of eth0", root, root, ("10.6.0.1", next(ports)))
    hold_datagrams("datagrams", n3, n4, ("10.2.0.4", next(ports)))
    hold_traffic("traffic", n3, n4, "10.2.0.4")
    hold_over_dead_link("dead link", n5, n2, "10.1.0.2", "p5")
    hold_tunnel(root)


def private():
    """As any user can, under `unshare -rn`: loopback, and a second namespace behind NAT and a firewall."""
    near = current()
    with inside(near):
        os.unshare(os.CLONE_NEWNET)
        far = current()
    sh(f"""
        ip link set lo up; ip link add near type veth peer name far; ip link set far netns /proc/{os.getpid()}/fd/{far}
        ip address add 10.1.0.1/24 dev near; ip address add 10.1.0.7/24 dev near; ip link set near up
        ip route add default via 10.1.0.2

        iptables -t nat -A OUTPUT -d 10.9.0.1 -p tcp --dport 80 -j DNAT --to-destination 10.1.0.2:8000
        iptables -t nat -A OUTPUT -d 10.9.0.1 -p udp --dport 53 -j DNAT --to-destination 10.1.0.2:8053
        iptables -t nat -A OUTPUT -p tcp --dport 81 -j REDIRECT --to-ports 8001
        iptables -t nat -A POSTROUTING -p tcp --dport 8000 -j SNAT --to-source 10.1.0.7
        iptables -t nat -A POSTROUTING -p udp -o near -j MASQUERADE
        iptables -N UNUSED
        iptables -A UNUSED -m addrtype --dst-type LOCAL -m comment --comment kept -j RETURN
        iptables -A UNUSED -m mark --mark 7 -j DROP
        iptables -A OUTPUT -p tcp -m multiport --dports 1,2:5 -m owner --uid-owner 0 -j UNUSED
        iptables -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT
        iptables -A INPUT -p tcp --dport 9000 -j REJECT
    """)
    with inside(far):
        sh("ip address add 10.1.0.2/24 dev far; ip link set far up")
    describe("near", near, "iptables -S; iptables -t nat -S")
    describe("far", far)
    hold_streams("loopback", near, near, ("127.0.0.1", next(ports)))
    hold_streams("abstract", near, near, "\0held", socket.AF_UNIX)
    hold_datagrams("datagrams", near, near, ("127.0.0.1", next(ports)))
    hold_streams("translated", near, far, ("10.1.0.2", 8000), dialled=("10.9.0.1", 80))
    hold_datagrams("translated datagrams", near, far, ("10.1.0.2", 8053), dialled=("10.9.0.1", 53))
    guarded = listen(near, ("10.1.0.1", 9000))
    checks["rejected"] = lambda: os.strerror(new_socket(far).connect_ex(guarded.getsockname()))


def report():
    lines = []
    for name, check in checks.items():
        try:
            lines.append(f"{name}: {check()}")
        except (AssertionError, OSError, subprocess.CalledProcessError):
            lines.append(f"{name} FAILED: {traceback.format_exc()}")
            break
    return "\n".join(lines)


def serve():
    control = listen(current(), CONTROL, socket.AF_UNIX)
    control.settimeout(None)
    os.chmod(CONTROL, 0o666)
    print("ready", flush=True)
    while True:
        with control.accept()[0] as asker:
            asker.sendall(report().encode())


if sys.argv[1] == "report":
    with socket.socket(socket.AF_UNIX) as holder:
        holder.connect(CONTROL)
        print(holder.makefile().read())
else:
    socket.setdefaulttimeout(PATIENCE)
    {"bridged": bridged, "private": private}[sys.argv[1]]()
    serve()
