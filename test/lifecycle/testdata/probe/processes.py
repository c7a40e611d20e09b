"""Processes and threads, with their memory, credentials, limits, signals and confinement."""

import ctypes
import errno
import faulthandler
import fcntl
import mmap
import os
import queue
import resource
import signal
import socket
import struct
import subprocess
import threading

from linux import call, child, create, filled, kind, read, refusal, until
from sockets import streams

NEW_CGROUP, NEW_UTS, NEW_IPC, NEW_USER, NEW_PID, NEW_NET = (1 << bit for bit in range(25, 31))
NO_NEW_PRIVILEGES = 38


def status(pid="self"):
    wanted = (
        "Name",
        "State",
        "Pid",
        "PPid",
        "TracerPid",
        "Uid",
        "Gid",
        "Groups",
        "Cap",
        "Seccomp",
        "NoNewPrivs",
        "Threads",
    )
    return [line for line in read(f"/proc/{pid}/status").splitlines() if line.startswith(wanted)]


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


@kind
def credentials():
    call("prctl", 24, 21)  # drops CAP_SYS_ADMIN from the bounding set
    call("prctl", 8, 1)  # keeps the others over setuid
    os.setgroups([3, 4])
    os.setresgid(5, 6, 7)
    os.setresuid(8, 9, 10)
    call("prctl", NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    return lambda: (
        status(),
        os.getresuid(),
        os.getresgid(),
        [call("prctl", get, 0, 0, 0, 0) for get in (3, 7, 27, 39)],
    )


@kind
def attributes():
    os.umask(0o27)
    os.nice(3)
    os.setpgid(0, 0)
    os.sched_setaffinity(0, [0])
    resource.setrlimit(resource.RLIMIT_NOFILE, (500, 600))
    write("/proc/self/oom_score_adj", "17")
    call("ioprio_set", 1, 0, 2 << 13 | 6)
    call("set_mempolicy", 2, struct.pack("Q", 1), 2)
    call("membarrier", 16, 0, 0)
    for option, value in (1, signal.SIGHUP), (15, "renamed"), (36, 1):
        call("prctl", option, value)
    return lambda: (
        (status(), os.umask(0o27), os.nice(0), os.getpgrp(), os.getsid(0), os.sched_getaffinity(0)),
        [resource.getrlimit(limit) for limit in range(16)],
        [read("/proc/self/" + name) for name in ("oom_score_adj", "cmdline", "environ")],
        [filled(4, lambda buffer, get=get: call("prctl", get, buffer)) for get in (2, 37)],
        filled(4, lambda buffer: call("get_mempolicy", buffer, 0, 0, 0, 0)),
        filled(8, lambda buffer: call("get_robust_list", 0, buffer, ctypes.create_string_buffer(8))),
        (call("ioprio_get", 1, 0), call("membarrier", 8, 0, 0), call("personality", -1)),
        read("/proc/self/stat").split()[21],  # when the process started
    )


@kind
def machine():
    def cpus():
        return [line for line in read("/proc/cpuinfo").splitlines() if line.startswith(("processor", "flags"))]

    return lambda: (os.uname(), read("/proc/sys/kernel/random/boot_id"), read("/proc/meminfo").split()[1], cpus())


@kind
def memory():
    private = mmap.mmap(-1, 4 * 4096, mmap.MAP_PRIVATE)
    private[:4] = b"kept"
    start = ctypes.addressof(ctypes.c_char.from_buffer(private))
    call("mprotect", start + 4096, 4096, 0)
    call("mlock", start + 2 * 4096, 4096)
    private.madvise(mmap.MADV_DONTFORK, 3 * 4096, 4096)
    sibling = os.open(f"/proc/{child()}/mem", os.O_RDONLY)
    private[:4] = b"mine"
    return lambda: (
        (private[:4], os.pread(sibling, 4, start)),
        refusal(call, "write", create("file"), start + 4096, 1),
        refusal(private.madvise, mmap.MADV_DONTNEED, 2 * 4096, 4096),
        refusal(os.pread, sibling, 1, start + 3 * 4096),
    )


@kind
def signals():
    faulthandler.enable()  # It sets an alternate stack.
    caught = []
    signal.signal(signal.SIGUSR1, lambda number, _: caught.append(number))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2, signal.SIGTERM])
    os.kill(os.getpid(), signal.SIGUSR2)
    signal.raise_signal(signal.SIGTERM)
    return lambda: (
        [signal.raise_signal(number) for number in (signal.SIGHUP, signal.SIGUSR1)],
        (caught.pop(), sorted(signal.sigpending())),
        filled(24, lambda buffer: call("sigaltstack", 0, buffer)),
    )


@kind
def threads():
    requests, answers = queue.Queue(), queue.Queue()

    def serve():
        call("fesetround", 0xC00 if os.uname().machine == "x86_64" else 0xC00000)  # toward zero
        while True:
            answers.put((1 / requests.get(), threading.get_native_id()))

    threading.Thread(target=serve).start()
    return lambda: (requests.put(10.0), answers.get(), sorted(os.listdir("/proc/self/task")))


@kind
def stopped_and_ended_children():
    stopped, zombie = child(), child()
    os.kill(stopped, signal.SIGSTOP)
    os.kill(zombie, signal.SIGTERM)
    return lambda: [
        (os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT), status(pid)) for pid in (stopped, zombie)
    ]


@kind
def ptrace():
    word = ctypes.c_int(77)
    pid = child()
    call("ptrace", 16, pid, 0, 0)  # attaches
    os.waitpid(pid, 0)

    def report():
        seen = call("ptrace", 2, pid, ctypes.addressof(word), 0), status(pid)
        os.kill(pid, signal.SIGWINCH)
        call("ptrace", 7, pid, 0, 0)  # continues
        return seen, os.waitpid(pid, 0)

    return report


@kind
def seccomp():
    umask = 95 if os.uname().machine == "x86_64" else 166
    rules = (0x20, 0, 0, 0), (0x15, 0, 1, umask), (6, 0, 0, 0x50000 | errno.EDOM), (6, 0, 0, 0x7FFF0000)
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    call("prctl", 22, 2, struct.pack("HP", len(rules), ctypes.addressof(program)))
    return lambda: refusal(call, "syscall", umask, 0)


@kind
def turned_off():
    # Each of these needs a kind once the engine offers it.
    for name in "io_uring_setup", "landlock_create_ruleset":
        assert refusal(call, name, 0, 0, 0) == "ENOSYS"
    return lambda: None


@kind
def keyring():
    key = call("keyctl", 1, "probe")
    return lambda: (call("keyctl", 0, -3, 0), filled(64, lambda buffer: call("keyctl", 6, key, buffer, 64)))


@kind
def namespaces():
    def enter():
        call("unshare", NEW_USER)
        write("/proc/self/uid_map", "5 0 1")

    member = child(enter)
    call("unshare", NEW_UTS)
    socket.sethostname("left")
    left = os.open("/proc/self/ns/uts", os.O_RDONLY)
    call("unshare", NEW_UTS | NEW_IPC | NEW_PID | NEW_CGROUP)
    socket.sethostname("inner")
    inner, init = os.open("/proc/self/ns/uts", os.O_RDONLY), child()
    queue = call("msgget", 78, 0o1600)

    def links(pid):
        return [os.readlink(f"/proc/{pid}/ns/{name}") for name in sorted(os.listdir(f"/proc/{pid}/ns"))]

    return lambda: (
        [(call("setns", fd, 0), socket.gethostname()) for fd in (left, inner)],
        (read(f"/proc/{member}/uid_map"), links(member), links(init), call("msgget", 78, 0) == queue),
    )


@kind
def cgroup():
    group = "/sys/fs/cgroup/probe"
    os.mkdir(group)
    write(group + "/pids.max", "1")
    write(group + "/cgroup.procs", str(os.getpid()))
    allow_all = ctypes.create_string_buffer(struct.pack("BBhiBBhi", 0xB7, 0, 0, 1, 0x95, 0, 0, 0))
    terms = ctypes.create_string_buffer(b"MIT")
    program = call("bpf", 5, struct.pack("IIPP104x", 15, 2, ctypes.addressof(allow_all), ctypes.addressof(terms)), 128)
    call("bpf", 8, struct.pack("III116x", os.open(group, os.O_RDONLY), program, 6), 128)
    return lambda: (
        read("/proc/self/cgroup"),
        read(group + "/pids.current"),
        refusal(os.fork),
        os.readlink(f"/proc/self/fd/{program}"),
    )


@kind
def files_of_an_ended_process():
    pid = child()
    fds = [
        os.open(f"/proc/{pid}/{name}", os.O_RDONLY) for name in (".", "fd", "status", "maps", "mem", "ns/mnt", "ns/ipc")
    ]
    half_read = fds[2]
    os.read(half_read, 5)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return lambda: ([os.fstat(fd).st_ino for fd in fds], os.read(half_read, 9), os.lseek(half_read, 5, os.SEEK_SET))


@kind
def parent_of_a_vfork():
    os.mkfifo("gate")
    pid = os.fork()
    if pid == 0:
        os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "gate", os.O_RDONLY, 0)])
        os._exit(0)
    children = f"/proc/{pid}/task/{pid}/children"
    until(lambda: read(children))
    return lambda: (read(children), os.waitpid(pid, os.WNOHANG))


@kind
def thread_that_outlives_its_leader():
    (asked, ask), (answered, answer) = os.pipe(), os.pipe()

    def serve():
        while True:
            os.write(answer, os.read(asked, 1))

    def leave():
        threading.Thread(target=serve).start()
        call("syscall", 60 if os.uname().machine == "x86_64" else 93, 0)

    if os.fork() == 0:
        leave()
    return lambda: (os.write(ask, b"."), os.read(answered, 1))


@kind
def frozen_and_removed_cgroups():
    frozen, removed = "/sys/fs/cgroup/frozen", "/sys/fs/cgroup/removed"
    for group in frozen, removed:
        os.mkdir(group)
    fds = [os.open(group + "/cgroup.events", os.O_RDONLY) for group in (frozen, removed)]
    os.rmdir(removed)
    write(frozen + "/cgroup.procs", str(child()))
    write(frozen + "/cgroup.freeze", "1")
    until(lambda: "frozen 1" in read(frozen + "/cgroup.events"))
    return lambda: (os.pread(fds[0], 99, 0), read(frozen + "/cgroup.procs"))


@kind
def network_namespace():
    def ip(commands):
        return subprocess.run(
            ["ip", "-o", "-batch", "-"], input=commands, text=True, check=True, stdout=subprocess.PIPE
        ).stdout

    call("unshare", NEW_NET)
    ip("""link set lo up
        link add bridge0 type bridge
        link add near type veth peer name far
        link set near master bridge0
        address add 10.9.0.1/24 dev bridge0
        link set bridge0 up
        route add 10.8.0.0/24 via 10.9.0.2""")
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, 0x400454CA, struct.pack("16sH22x", b"tunnel", 1))  # TUNSETIFF
    connections = streams(socket.AF_INET, ("127.0.0.1", 0))
    return lambda: (sorted(ip("link\naddress\nroute").splitlines()), connections(), os.readlink("/proc/self/ns/net"))
