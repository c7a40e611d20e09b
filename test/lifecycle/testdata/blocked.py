"""Waits in many system calls at once, and notes in "returned" each one that comes back.

Arguments name the calls to make. The default is all of them.

It calls libc itself, because Python would retry a call that failed with EINTR.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import pty
import select
import signal
import socket
import struct
import sys
import time

libc = ctypes.CDLL(None, use_errno=True)
DAY = 86400
buffer = ctypes.create_string_buffer(1 << 16)
kept = []


def seconds(count=DAY):
    return struct.pack("qq", count, 0)


def empty_pipe():
    return os.pipe()[0]


def filled(fd):
    os.set_blocking(fd, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(fd, bytes(4096))
    os.set_blocking(fd, True)
    return fd


def unix_socket(option=None):
    ours, theirs = socket.socketpair()
    kept.append(theirs)
    return timed(ours, option)


def half_sent():
    fd = unix_socket()
    kept[-1].send(b".")
    return fd


def timed(sock, option):
    if option:
        sock.setsockopt(socket.SOL_SOCKET, option, seconds())
    return sock.detach()


def listener(option=None):
    return timed(socket.create_server(("127.0.0.1", 0)), option)


def tcp_socket(option=None):
    server = socket.create_server(("127.0.0.1", 0))
    ours = socket.create_connection(server.getsockname())
    kept.extend([server, server.accept()])
    return timed(ours, option)


def udp_socket(option=None):
    sock = socket.socket(type=socket.SOCK_DGRAM)
    sock.bind(("127.0.0.1", 0))
    return timed(sock, option)


def epoll():
    kept.append(poller := select.epoll())
    poller.register(empty_pipe(), select.EPOLLIN)
    return poller.fileno()


def child(prepare=lambda: None):
    done, tell = os.pipe()
    if (pid := os.fork()) == 0:
        prepare()
        os.write(tell, b".")
        time.sleep(DAY)
    os.read(done, 1)
    return pid


def locked(name, lock):
    def opened():
        return os.open(name, os.O_CREAT | os.O_RDWR)

    child(lambda: lock(opened(), fcntl.LOCK_EX))
    return opened()


def fifo(name):
    os.mkfifo(name)
    return name


def held_signal():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    return struct.pack("Q120x", 1 << (signal.SIGUSR1 - 1))


def semaphore():
    sem = ctypes.create_string_buffer(32)
    libc.sem_init(sem, 0, 0)
    return sem


def full_queue():
    queue, no_wait = libc.msgget(0, 0o600), 0o4000
    while libc.msgsnd(queue, MESSAGE, 4096, no_wait) == 0:
        pass
    return queue


def polled():
    return ctypes.create_string_buffer(struct.pack("ihh", empty_pipe(), select.POLLIN, 0))


MESSAGE = struct.pack("q4096x", 1)
TAKE_ONE = struct.pack("Hhh", 0, -1, 0)
RECEIVE, SEND = socket.SO_RCVTIMEO, socket.SO_SNDTIMEO

# Each gives a function of libc, and its arguments.
CALLS = {
    "read of a pipe": lambda: ("read", empty_pipe(), buffer, 1),
    "write to a pipe": lambda: ("write", filled(os.pipe()[1]), buffer, 1),
    "write that is half done": lambda: ("write", os.pipe()[1], bytes(1 << 22), 1 << 22),
    "splice": lambda: ("splice", empty_pipe(), None, os.pipe()[1], None, 1, 0),
    "tee": lambda: ("tee", empty_pipe(), os.pipe()[1], 1, 0),
    "open of a FIFO to read": lambda: ("open", fifo(b"in"), os.O_RDONLY),
    "open of a FIFO to write": lambda: ("open", fifo(b"out"), os.O_WRONLY),
    "read of a terminal": lambda: ("read", pty.openpty()[1], buffer, 1),
    "read of a terminal's master": lambda: ("read", pty.openpty()[0], buffer, 1),
    "read of an eventfd": lambda: ("read", os.eventfd(0), buffer, 8),
    "read of a timerfd": lambda: ("read", libc.timerfd_create(1, 0), buffer, 8),
    "read of a signalfd": lambda: ("read", libc.signalfd(-1, held_signal(), 0), buffer, 128),
    "read of inotify": lambda: ("read", libc.inotify_init(), buffer, 4096),
    "accept": lambda: ("accept", listener(), None, None),
    "accept with a timeout": lambda: ("accept", listener(RECEIVE), None, None),
    "recv of TCP": lambda: ("recv", tcp_socket(), buffer, 1, 0),
    "recv of TCP with a timeout": lambda: ("recv", tcp_socket(RECEIVE), buffer, 1, 0),
    "read of TCP with a timeout": lambda: ("read", tcp_socket(RECEIVE), buffer, 1),
    "recv of UDP": lambda: ("recv", udp_socket(), buffer, 1, 0),
    "recv of UDP with a timeout": lambda: ("recv", udp_socket(RECEIVE), buffer, 1, 0),
    "recv of a Unix socket": lambda: ("recv", unix_socket(), buffer, 1, 0),
    "send to a Unix socket": lambda: ("send", filled(unix_socket()), buffer, 4096, 0),
    "send that is half done": lambda: ("send", tcp_socket(), bytes(1 << 25), 1 << 25, 0),
    "recv that is half done": lambda: ("recv", half_sent(), buffer, 2, socket.MSG_WAITALL),
    "send with a timeout": lambda: ("send", filled(unix_socket(SEND)), buffer, 4096, 0),
    "poll": lambda: ("poll", polled(), 1, -1),
    "poll with a timeout": lambda: ("poll", polled(), 1, DAY * 1000),
    "ppoll": lambda: ("ppoll", polled(), 1, seconds(), None),
    "select": lambda: ("select", 0, None, None, None, ctypes.create_string_buffer(seconds())),
    "pselect": lambda: ("pselect", 0, None, None, None, seconds(), None),
    "epoll_wait": lambda: ("epoll_wait", epoll(), buffer, 1, -1),
    "epoll_wait with a timeout": lambda: ("epoll_wait", epoll(), buffer, 1, DAY * 1000),
    "nanosleep": lambda: ("nanosleep", seconds(), None),
    "clock_nanosleep": lambda: ("clock_nanosleep", 0, 1, seconds(int(time.time()) + DAY), None),
    "pause": lambda: ("pause",),
    "sigsuspend": lambda: ("sigsuspend", held_signal()),
    "sigwaitinfo": lambda: ("sigwaitinfo", held_signal(), None),
    "sigtimedwait": lambda: ("sigtimedwait", held_signal(), None, seconds()),
    "waitpid": lambda: ("waitpid", child(), None, 0),
    "waitid": lambda: ("waitid", os.P_PID, child(), buffer, os.WEXITED),
    "flock": lambda: ("flock", locked("flock", fcntl.flock), fcntl.LOCK_EX),
    "lockf": lambda: ("lockf", locked("lockf", fcntl.lockf), os.F_LOCK, 0),
    "sem_wait": lambda: ("sem_wait", semaphore()),
    "sem_timedwait": lambda: ("sem_timedwait", semaphore(), seconds(int(time.time()) + DAY)),
    "semtimedop": lambda: ("semtimedop", libc.semget(0, 1, 0o600), TAKE_ONE, 1, seconds()),
    "semop": lambda: ("semop", libc.semget(0, 1, 0o600), TAKE_ONE, 1),
    "msgrcv": lambda: ("msgrcv", libc.msgget(0, 0o600), buffer, 8, ctypes.c_long(0), 0),
    "msgsnd": lambda: ("msgsnd", full_queue(), MESSAGE, 4096, 0),
}


def wait_in(name, ready):
    try:
        function, *arguments = CALLS[name]()
        os.write(ready, b".")
        result = getattr(libc, function)(*arguments)
        outcome = errno.errorcode.get(ctypes.get_errno(), result)
    except OSError as error:
        os.write(ready, b".")
        outcome = error
    with open("returned", "a") as notes:
        print(f"{name}: {outcome}", file=notes)
    os._exit(0)


open("returned", "w").close()
for call in sys.argv[1:] or CALLS:
    prepared, tell_prepared = os.pipe()
    if os.fork() == 0:
        wait_in(call, tell_prepared)
    os.read(prepared, 1)
