"""Mounts of every type of file system."""

import concurrent.futures
import errno
import os
import select
import signal
import socket
import stat
import struct

from linux import call, child, create, kind, mount, own_mounts, read, refusal

READ_ONLY, BIND, SHARED = 1, 1 << 12, 1 << 20
DETACH = 2


@kind
def every_type():
    # A guest cannot mount the first two, and cgroup v1 cannot share controllers with v2.
    # The rest have kinds of their own.
    elsewhere = {"9p", "erofs", "fuse", "overlay", "cgroup"}
    types = {line.split()[-1] for line in read("/proc/filesystems").splitlines()} - elsewhere
    own_mounts()
    for name in types:
        mount(name, name)
    return lambda: (
        read("/proc/self/mounts").count("\n"),
        [(os.stat(name).st_dev, bool(os.listdir(name))) for name in sorted(types)],
    )


@kind
def mount_table():
    own_mounts()
    mount("tmpfs", "shared", "size=1m")
    call("mount", "", "shared", "", SHARED, "")
    os.mkdir("peer")
    call("mount", "shared", "peer", "", BIND, "")
    os.mkdir("shared/below")
    create("file")
    os.mknod("point")
    call("mount", "file", "point", "", BIND, "")
    os.unlink("file")
    mount("tmpfs", "fixed", flags=READ_ONLY)

    def report():
        mount("tmpfs", "shared/below")
        propagated = os.path.ismount("peer/below")
        call("umount2", "shared/below", DETACH)
        return (
            propagated,
            read("point"),
            refusal(os.mkdir, "fixed/new"),
            os.statvfs("peer").f_blocks,
            read("/proc/self/mountinfo"),
        )

    return report


@kind
def later_mounts_of_dev():
    own_mounts()
    types = "devtmpfs", "devpts"
    for name in types:
        mount(name, name)

    def report():
        for name in types:
            mount(name, "later")
            assert os.path.samefile(name, "later")
            call("umount2", "later", DETACH)

    return report


@kind
def detached_mounts():
    own_mounts()
    mount("tmpfs", "lazy")
    file = create("lazy/file")
    call("umount2", "lazy", DETACH)
    unfinished, context = call("fsopen", "tmpfs", 0), call("fsopen", "tmpfs", 0)
    call("fsconfig", context, 6, 0, 0, 0)
    trees = call("fsmount", context, 0, 0), call("open_tree", -100, ".", 1)
    os.mkdir("made", dir_fd=trees[0])
    return lambda: (
        os.pread(file, 9, 0),
        call("fsconfig", unfinished, 1, "size", "1m", 0),
        [os.stat(name, dir_fd=tree).st_ino for name, tree in zip(("made", "lazy"), trees, strict=True)],
    )


@kind
def changed_roots():
    os.mkdir("jail")
    jailed = child(lambda: os.chroot("jail"))
    proc = os.open("/proc", os.O_PATH)
    own_mounts()
    mount("tmpfs", "root")
    os.mkdir("root/old")
    call("pivot_root", "root", "root/old")
    return lambda: (
        os.listdir("/"),
        os.listdir("/old/var/probe/changed_roots/jail"),
        os.stat(f"{jailed}/root", dir_fd=proc).st_ino,
    )


@kind
def overlay_over_the_disk():
    own_mounts()
    for name in "lower", "upper", "work":
        os.mkdir(name)
    for name in "kept", "changed", "removed":
        os.close(create("lower/" + name))
    mount("tmpfs", "upper")
    os.makedirs("upper/files")
    os.makedirs("upper/work")
    here = os.getcwd()
    mount("overlay", "top", f"lowerdir={here}/lower,upperdir={here}/upper/files,workdir={here}/upper/work")
    fds = [os.open("top/" + name, os.O_RDONLY) for name in ("kept", "changed", "removed")]
    create("top/changed", b"new!")
    os.unlink("top/removed")
    return lambda: (
        sorted(os.listdir("top")),
        [(os.pread(fd, 9, 0), os.fstat(fd).st_dev, os.fstat(fd).st_ino) for fd in fds],
    )


def serve_fuse(device):
    """Serves a file system in which every name is the same file."""
    while True:
        _, opcode, unique, node = struct.unpack_from("IIQQ", os.read(device, 1 << 21))
        node = 2 if opcode == 1 else node
        mode = stat.S_IFDIR if node == 1 else stat.S_IFREG
        attributes = struct.pack("QQ44xII20x", node, 4, mode | 0o755, 1)
        body = {
            1: struct.pack("Q32x", node) + attributes,  # lookup
            3: bytes(16) + attributes,  # getattr
            14: struct.pack("QI4x", 0, 1),  # open, with no cache
            15: b"data",  # read
            26: struct.pack("II12xI40x", 7, 31, 4096),  # init
        }.get(opcode)
        if opcode not in (2, 36, 42):  # These take no answer.
            os.write(
                device, struct.pack("IiQ", 16 + len(body or b""), 0 if body else -errno.ENOSYS, unique) + (body or b"")
            )


@kind
def fuse():
    own_mounts()
    device = os.open("/dev/fuse", os.O_RDWR)
    mount("fuse", "top", f"fd={device},rootmode=40000,user_id=0,group_id=0")
    if os.fork() == 0:
        serve_fuse(device)
    fd = os.open("top/file", os.O_RDONLY)
    return lambda: (os.pread(fd, 4, 0), os.stat("top/other").st_size)


@kind
def fuse_whose_server_is_silent():
    own_mounts()
    unused, device = (os.open("/dev/fuse", os.O_RDWR) for _ in range(2))
    mount("fuse", "top", f"fd={device},rootmode=40000,user_id=0,group_id=0")
    server = os.fork()
    if server == 0:
        serve_fuse(device)
    fd = os.open("top/file", os.O_RDONLY)
    reads = []

    def stall():
        os.kill(server, signal.SIGSTOP)
        os.waitpid(server, os.WUNTRACED)
        reads.append(pool.submit(os.pread, fd, 4, 0))
        select.select([device], [], [])

    pool = concurrent.futures.ThreadPoolExecutor()
    stall()
    return lambda: (os.kill(server, signal.SIGCONT), reads.pop().result(60), stall(), os.fstat(unused).st_rdev)


@kind
def namespace_kept_by_a_mount():
    own_mounts()
    os.mknod("uts")
    pid = child(lambda: (call("unshare", 1 << 26), socket.sethostname("kept")))
    call("mount", f"/proc/{pid}/ns/uts", "uts", "", BIND, "")
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return lambda: (call("setns", os.open("uts", os.O_RDONLY), 0), socket.gethostname())
