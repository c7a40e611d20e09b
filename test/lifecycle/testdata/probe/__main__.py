"""Holds every kind of kernel object that gVisor supports, and reports on them all at port 9000.

A kind is a function that makes its objects and returns another, which uses them and says what it
saw. That one leaves them as they were, so every report must be the same. Each kind runs as root,
in a directory of its own.
"""

import contextlib
import importlib
import os
import socket
import traceback

from linux import kinds


def failure():
    return "FAILED " + repr(traceback.format_exc())


def begin(name, make):
    """Returns a function that gives the kind's line of the report."""
    os.makedirs(f"/var/probe/{name}")
    os.chdir(f"/var/probe/{name}")
    try:
        report = make()
    except Exception:
        failed = f"{name}: {failure()}\n"
        return lambda: failed
    directory = os.open(".", os.O_PATH)

    def line():
        try:
            os.fchdir(directory)
            return f"{name}: {report()!r}\n"
        except Exception:
            return f"{name}: {failure()}\n"

    return line


def start(group):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork() == 0:
        lines = [begin(name, make) for name, make in group.items()]
        while theirs.recv(1):
            theirs.send("".join(line() for line in lines).encode())
        os._exit(0)
    theirs.close()
    ours.settimeout(100)
    return ours


def answer(name, channel):
    with contextlib.suppress(OSError):
        channel.send(b"?")
        if lines := channel.recv(1 << 17):
            return lines
    return f"{name}: FAILED: its process hangs or has ended\n".encode()


def kinds_of(module):
    kinds.clear()
    importlib.import_module(module)
    return dict(kinds)


groups = {module: kinds_of(module) for module in ("files", "ipc", "sockets")}
# These kinds change their process, so each has its own.
groups |= {name: {name: make} for module in ("mounts", "processes") for name, make in kinds_of(module).items()}
channels = {name: start(group) for name, group in groups.items()}
server = socket.create_server(("127.0.0.1", 9000))
while True:
    with server.accept()[0] as client:
        client.sendall(b"".join(answer(name, channel) for name, channel in channels.items()))
