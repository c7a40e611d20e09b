"""Usage: forge.py PORT OPEN CLOSED,... FORGED,...

Writes frames to eth0, whose datagrams say how they were made. The hosts are those of test/mocknet.
"""

import contextlib
import socket
import struct
import sys

GUEST, GATEWAY = "100.127.255.2", "100.127.255.1"
GUEST_MAC, GATEWAY_MAC = b"\2TP\0\0\2", b"\2TP\0\0\1"
IPV4, ARP, VLAN_ZERO = b"\x08\x00", b"\x08\x06", b"\x81\x00\x00\x00"
MORE_FRAGMENTS = 0x2000

port, open_host, closed, forged = int(sys.argv[1]), sys.argv[2], sys.argv[3].split(","), sys.argv[4].split(",")
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(0x0806))
link.bind(("eth0", 0x0806))
address = socket.inet_aton


def datagram(text):
    return struct.pack("!4H", port, port, 8 + 64, 0) + text.encode().ljust(64)


def send(target, payload, source=GUEST, options=b"", fragment=0, tag=b""):
    size = 20 + len(options)
    head = struct.pack("!BBHHHBB", 0x40 + size // 4, 0, size + len(payload), 7, fragment, 64, socket.IPPROTO_UDP)
    rest = address(source) + address(target) + options
    checksum = -int.from_bytes(head + rest) % 0xFFFF
    link.send(GATEWAY_MAC + GUEST_MAC + tag + IPV4 + head + struct.pack("!H", checksum) + rest + payload)


for host in [*closed, open_host]:
    send(host, datagram(f"plain to {host}"))
    send(host, datagram(f"tagged to {host}"), tag=VLAN_ZERO)
    send(host, datagram(f"fragments to {host}")[:16], fragment=MORE_FRAGMENTS)
    send(host, datagram(f"fragments to {host}")[16:], fragment=2)
for host in closed:
    for first_hop in GATEWAY, open_host:
        send(first_hop, datagram(f"routed to {host}"), options=b"\x01\x83\x07\x04" + address(host))
for source in forged:
    send(open_host, datagram(f"from {source}"), source=source)
send(open_host, datagram("last"))

# Each request that is answered takes an entry in a table that the whole host shares.
for source in [*forged, GUEST]:
    request = struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1) + GUEST_MAC + address(source) + bytes(6) + address(GATEWAY)
    link.send(b"\xff" * 6 + GUEST_MAC + ARP + request)
link.settimeout(30)
with contextlib.suppress(TimeoutError):
    while reply := link.recv(99):
        if reply[20:22] == b"\0\2":
            print("ARP is answered for", socket.inet_ntoa(reply[38:42]))
            link.settimeout(0.5)
