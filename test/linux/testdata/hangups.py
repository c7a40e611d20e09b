"""Says whether a wait for nothing but the end of a socket's input is woken by it."""

import select
import socket
import threading
from socket import SHUT_RD, SHUT_RDWR, SHUT_WR

ENDS = {
    "the peer closes": lambda ours, theirs: theirs.close(),
    "the peer stops writing": lambda ours, theirs: theirs.shutdown(SHUT_WR),
    "it stops reading": lambda ours, theirs: ours.shutdown(SHUT_RD),
    "it stops both": lambda ours, theirs: ours.shutdown(SHUT_RDWR),
}
# poll counts in milliseconds, and epoll in seconds.
WAITS = {"poll": (select.poll, 10_000), "epoll": (select.epoll, 10)}


def tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return socket.create_connection(listener.getsockname()), listener.accept()[0]


def is_woken(pair, end, make, patience):
    ours, theirs = pair()
    wait = make()
    wait.register(ours, select.POLLRDHUP)
    threading.Timer(0.1, end, (ours, theirs)).start()
    return any(events & select.POLLRDHUP for _, events in wait.poll(patience))


for family, pair in {"TCP": tcp_pair, "Unix": socket.socketpair}.items():
    for name, wait in WAITS.items():
        for cause, end in ENDS.items():
            print(family, name, cause, is_woken(pair, end, *wait))
