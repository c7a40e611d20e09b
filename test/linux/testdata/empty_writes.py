"""Says what a write of no bytes gives where there is no room, or no reader."""

import contextlib
import errno
import os
import socket
import tty


def terminal():
    master, replica = os.openpty()
    tty.setraw(replica)
    return replica, master


def write_nothing(fd):
    try:
        return os.write(fd, b"")
    except OSError as error:
        return errno.errorcode[error.errno]


def sockets():
    return [end.detach() for end in socket.socketpair()]


for name, make in {"pipe": os.pipe, "socket": sockets, "terminal": terminal}.items():
    reader, writer = make()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"x" * 4096)
    print("a full", name, write_nothing(writer))

reader, writer = os.pipe()
os.close(reader)
print("a pipe with no reader", write_nothing(writer))
