"""Pipes, event descriptors, timers, and System V and POSIX IPC."""

import ctypes
import fcntl
import mmap
import os
import select
import signal
import struct
import time

from linux import DAY, call, child, filled, kind, read, refusal, until

IN_A_DAY = struct.pack("4q", DAY, 0, DAY, 0)
IPC_CREAT, IPC_NOWAIT, IPC_STAT = 0o1000, 0o4000, 2


def armed(setting):
    interval, _, left, _ = struct.unpack("4q", setting)
    assert DAY - 3600 < left <= DAY
    return interval


@kind
def pipes():
    out, into = os.pipe()
    fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, 1 << 18)
    os.write(into, bytes(range(256)) * 600)
    ended, closed = os.pipe()
    os.close(closed)
    os.mkfifo("named")
    named = os.open("named", os.O_RDWR)

    def report():
        data = os.read(out, 1 << 20)
        with open("named", "w") as writer:
            writer.write("by name")
        return (
            hash(data),
            os.write(into, data),
            fcntl.fcntl(out, fcntl.F_GETPIPE_SZ),
            os.read(ended, 1),
            os.read(named, 99),
        )

    return report


@kind
def signal_driven_io():
    out, into = os.pipe()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMAX])
    fcntl.fcntl(out, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(out, fcntl.F_SETSIG, signal.SIGRTMAX)
    fcntl.fcntl(out, fcntl.F_SETFL, os.O_ASYNC)
    return lambda: (os.write(into, b"."), signal.sigtimedwait([signal.SIGRTMAX], 30).si_signo, os.read(out, 1))


@kind
def eventfd():
    counter, semaphore = os.eventfd(5), os.eventfd(5, os.EFD_SEMAPHORE)
    return lambda: [(n := os.eventfd_read(fd), os.eventfd_write(fd, n)) for fd in (counter, semaphore)]


@kind
def epoll():
    outer, inner = select.epoll(), select.epoll()
    level, spent, edge, pending_edge = (os.eventfd(1) for _ in range(4))
    inner.register(level, select.EPOLLIN)
    inner.register(spent, select.EPOLLIN | select.EPOLLONESHOT)
    inner.register(edge, select.EPOLLIN | select.EPOLLET)
    inner.poll(0)
    inner.register(pending_edge, select.EPOLLIN | select.EPOLLET)
    outer.register(inner, select.EPOLLIN)
    return lambda: (outer.poll(0), sorted(inner.poll(0)), os.eventfd_write(pending_edge, 1))


@kind
def timerfd():
    fds = [
        call("timerfd_create", clock, 0) for clock in (time.CLOCK_REALTIME, time.CLOCK_MONOTONIC, time.CLOCK_BOOTTIME)
    ]
    for fd in fds:
        call("timerfd_settime", fd, 0, IN_A_DAY, 0)
    expired = call("timerfd_create", time.CLOCK_MONOTONIC, 0)

    def expire():
        call("timerfd_settime", expired, 0, struct.pack("4q", 0, 0, 0, 1), 0)
        select.select([expired], [], [])

    def setting(fd):
        return filled(32, lambda buffer: call("timerfd_gettime", fd, buffer))

    expire()
    return lambda: ([armed(setting(fd)) for fd in fds], os.read(expired, 8), expire())


@kind
def timers():
    clocks = time.CLOCK_REALTIME, time.CLOCK_MONOTONIC, time.CLOCK_PROCESS_CPUTIME_ID, time.CLOCK_THREAD_CPUTIME_ID
    ids = [ctypes.c_void_p() for _ in clocks]
    for n, clock in enumerate(clocks):
        call("timer_create", clock, 0, ctypes.byref(ids[n]))
        call("timer_settime", ids[n], 0, IN_A_DAY, 0)
    intervals = signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF
    for which in intervals:
        signal.setitimer(which, DAY, DAY)

    def settings(getter, timer):
        return armed(filled(32, lambda buffer: call(getter, timer, buffer)))

    return lambda: (
        [settings("timer_gettime", timer) for timer in ids],
        [settings("getitimer", which) for which in intervals],
    )


@kind
def clocks():
    names = "REALTIME", "MONOTONIC", "MONOTONIC_RAW", "BOOTTIME", "PROCESS_CPUTIME_ID", "THREAD_CPUTIME_ID"
    last = dict.fromkeys(names, 0)

    def report():
        now = {name: time.clock_gettime(getattr(time, "CLOCK_" + name)) for name in names}
        went_back = [name for name in names if now[name] < last[name]]
        last.update(now)
        return went_back

    return report


@kind
def signalfd():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
    fd = call("signalfd", -1, struct.pack("Q120x", 1 << signal.SIGRTMIN - 1), os.O_NONBLOCK)

    def queue():
        return [call("sigqueue", os.getpid(), signal.SIGRTMIN, value) for value in (1, 2)]

    queue()
    return lambda: ([os.read(fd, 128).replace(b"\0", b"") for _ in range(2)], queue())


@kind
def system_v_memory():
    named, removed = call("shmget", 77, 4096, IPC_CREAT | 0o600), call("shmget", 0, 4096, 0o600)
    addresses = [call("shmat", segment, 0, 0, returns=ctypes.c_long) for segment in (named, named, removed)]
    ctypes.memmove(addresses[2], b"kept", 4)
    call("shmctl", removed, 0, 0)

    def report():
        token = os.urandom(4)
        ctypes.memmove(addresses[0], token, 4)
        assert ctypes.string_at(addresses[1], 4) == token
        return (
            call("shmget", 77, 0, 0),
            filled(112, lambda buffer: call("shmctl", named, IPC_STAT, buffer)),
            ctypes.string_at(addresses[2], 4),
        )

    return report


@kind
def system_v_semaphores():
    get_value, get_waiters = 12, 14
    semaphores = call("semget", 77, 2, IPC_CREAT | 0o600)
    call("semop", semaphores, struct.pack("Hhh", 0, 3, 0), 1)
    return lambda: (
        call("semget", 77, 0, 0),
        [call("semctl", semaphores, 0, what) for what in (get_value, get_waiters)],
        refusal(call, "semop", semaphores, struct.pack("Hhh", 1, -1, IPC_NOWAIT), 1),
    )


@kind
def system_v_messages():
    queue = call("msgget", 77, IPC_CREAT | 0o600)

    def send():
        return call("msgsnd", queue, struct.pack("q4s", 9, b"kept"), 4, 0)

    send()
    return lambda: (filled(12, lambda buffer: call("msgrcv", call("msgget", 77, 0), buffer, 4, 9, IPC_NOWAIT)), send())


@kind
def posix_queue():
    fds = [call("mq_open", name, os.O_CREAT | os.O_RDWR, 0o600, 0) for name in ("/named", "/removed")]
    call("mq_unlink", "/removed")
    return lambda: (
        [os.pread(fd, 99, 0) for fd in fds],
        refusal(call, "mq_open", "/named", os.O_CREAT | os.O_EXCL, 0o600, 0),
    )


@kind
def shared_memory_and_futex():
    memory = mmap.mmap(os.open("/dev/shm/probe", os.O_CREAT | os.O_RDWR), os.truncate("/dev/shm/probe", 4096) or 0)
    anonymous = mmap.mmap(-1, 4096)
    request, answer = (ctypes.byref(ctypes.c_char.from_buffer(view)) for view in (memory, anonymous))
    for semaphore in request, answer:
        call("sem_init", semaphore, 1, 0)
    pid = os.fork()
    while pid == 0:
        call("sem_wait", request)
        call("sem_post", answer)

    def report():
        call("sem_post", request)
        call("sem_wait", answer)
        until(lambda: "sleeping" in read(f"/proc/{pid}/status"))

    return report


@kind
def pidfd():
    target = os.eventfd(0)
    pid, ended = child(), child()
    fds = os.pidfd_open(pid), os.pidfd_open(ended)
    os.kill(ended, signal.SIGKILL)
    os.waitpid(ended, 0)
    return lambda: (
        signal.pidfd_send_signal(fds[0], 0),
        refusal(signal.pidfd_send_signal, fds[1], 0),
        select.select(fds, [], [], 0)[0],
        os.close(call("pidfd_getfd", fds[0], target, 0)),
    )
