"""Files. Most kinds are held on each file system that a guest can write to."""

import ctypes
import fcntl
import functools
import mmap
import os
import shutil
import socket
import struct
import subprocess
import termios

from linux import call, child, create, filled, kind, kinds, mount, read, refusal


def on_tmpfs():
    mount("tmpfs", "top")
    os.chdir("top")


def on_overlay():
    mount("tmpfs", "layers")
    for name in "lower", "layers/upper", "layers/work":
        os.mkdir(name)
    here = os.getcwd()
    mount("overlay", "top", f"lowerdir={here}/lower,upperdir={here}/layers/upper,workdir={here}/layers/work")
    os.chdir("top")


def everywhere(make):
    def within(enter):
        enter()
        return make()

    for enter in on_tmpfs, on_overlay:
        kinds[f"{make.__name__}_{enter.__name__}"] = functools.partial(within, enter)
    return kind(make)


def status(file):
    s = os.stat(file)
    return s.st_dev, s.st_ino, oct(s.st_mode), s.st_nlink, s.st_uid, s.st_size, s.st_mtime_ns, s.st_ctime_ns


def held(fd):
    return status(fd), os.readlink(f"/proc/self/fd/{fd}")


def shared(first, second):
    """Checks that two descriptors are of one file."""
    token = os.urandom(4)
    os.pwrite(first, token, 0)
    assert os.pread(second, 4, 0) == token
    assert os.path.sameopenfile(first, second)
    return os.fstat(first).st_ino, os.fstat(first).st_nlink


@everywhere
def open_file():
    fd = create("file")
    os.lseek(fd, 2, os.SEEK_SET)
    os.setxattr(fd, "user.note", b"kept")
    os.fchown(fd, 7, 7)
    others = [os.open("file", flags) for flags in (os.O_WRONLY | os.O_APPEND, os.O_PATH, os.O_NONBLOCK)]
    duplicate = os.dup(fd)
    os.rename("file", "renamed")
    os.fchmod(fd, 0)
    return lambda: (
        held(fd),
        os.getxattr(fd, "user.note"),
        [read(f"/proc/self/fdinfo/{n}") for n in (fd, duplicate, *others)],
        os.lseek(duplicate, 0, os.SEEK_CUR),
    )


@everywhere
def closed_file():
    os.mkdir("dir")
    os.close(create("dir/file"))
    return lambda: (status("dir"), status("dir/file"))


@everywhere
def half_read_directory():
    for n in range(20):
        os.mknod(f"file{n}")
    fd = os.open(".", os.O_RDONLY)
    next_entries = functools.partial(filled, 100, lambda buffer: call("getdents64", fd, buffer, 100))
    next_entries()
    position = os.lseek(fd, 0, os.SEEK_CUR)
    return lambda: (next_entries(), os.lseek(fd, position, os.SEEK_SET))


@everywhere
def file_with_another_link():
    os.makedirs("a/b")
    os.makedirs("far/away")
    removed, replaced, both = create("a/b/removed"), create("replaced"), create("both")
    for old, new in ("a/b/removed", "far/away/one"), ("replaced", "two"), ("both", "three"):
        os.link(old, new)
    named = os.open("three", os.O_RDONLY)
    os.mknod("new")
    os.rename("new", "replaced")
    os.unlink("both")
    shutil.rmtree("a")

    def report():
        # A name that stayed open would show the engine where the link is.
        with open("far/away/one") as one, open("two") as two:
            return shared(removed, one.fileno()), shared(replaced, two.fileno()), shared(both, named)

    return report


@everywhere
def file_deleted_under_two_names():
    first = create("first")
    os.link("first", "second")
    second = os.open("second", os.O_RDONLY)
    os.unlink("first")
    os.unlink("second")
    return lambda: shared(first, second)


@everywhere
def deleted_file():
    name = "n" * 255
    fd = create(name)
    os.setxattr(fd, "user.note", b"kept")
    os.unlink(name)
    os.mknod(name)

    def report():
        fresh = [create(f"fresh{n}") for n in range(20)]
        assert not any(os.path.sameopenfile(fd, other) for other in fresh)
        assert {entry.inode() for entry in os.scandir()} >= {os.fstat(other).st_ino for other in fresh}
        for n, other in enumerate(fresh):
            os.close(other)
            os.unlink(f"fresh{n}")
        return held(fd), os.pread(fd, 9, 0), os.getxattr(fd, "user.note"), os.listdir()

    return report


@everywhere
def deleted_file_with_holes():
    fd = create("sparse")
    os.pwrite(fd, b"far", 1 << 26)
    os.ftruncate(fd, 1 << 40)
    os.unlink("sparse")
    return lambda: (held(fd), os.pread(fd, 8, 0), os.pread(fd, 8, 1 << 26))


@kind
def deleted_files_of_the_template():
    paths = "/usr/bin/tac", "/usr/bin/rbash", "/usr/games"
    fds = [os.open(path, os.O_PATH | os.O_NOFOLLOW) for path in paths]
    subprocess.run(["rm", "-r", *paths], check=True)
    with_data = os.open(f"/proc/self/fd/{fds[0]}", os.O_RDONLY)
    return lambda: ([held(fd) for fd in fds], os.pread(with_data, 64, 9000), os.readlink("", dir_fd=fds[1]))


@everywhere
def deleted_special_files():
    os.symlink("target", "link")
    os.mkfifo("pipe")
    listener = socket.create_server("socket", family=socket.AF_UNIX)
    fds = [os.open(name, os.O_PATH | os.O_NOFOLLOW) for name in ("link", "pipe", "socket")]
    pipe = os.open("pipe", os.O_RDWR)
    os.write(pipe, b"queued")
    for name in os.listdir():
        os.unlink(name)
    return lambda: (
        [held(fd)[1] for fd in fds],
        status(fds[0]),
        os.readlink("", dir_fd=fds[0]),
        os.write(pipe, os.read(pipe, 99)),
        listener.getsockname(),
    )


@everywhere
def deleted_directories():
    top = os.getcwd()
    os.makedirs("a/b/c")
    file, fd = create("a/b/c/file"), os.open("a/b", os.O_RDONLY)
    os.chdir("a/b/c")
    inside = child()
    shutil.rmtree(top + "/a")
    os.makedirs(top + "/a/b/c")
    return lambda: (
        held(fd),
        status("."),
        os.path.samefile("../../..", top),
        os.readlink(f"/proc/{inside}/cwd"),
        refusal(os.mkdir, "new"),
        refusal(os.stat, "file"),
        os.pread(file, 9, 0),
    )


@everywhere
def deleted_program():
    shutil.copy("/bin/cat", "cat")
    cat = subprocess.Popen(["./cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    os.unlink("cat")
    return lambda: (cat.stdin.write(b"."), cat.stdout.read(1), os.readlink(f"/proc/{cat.pid}/exe"))


@kind
def file_exchanged_with_a_pipe():
    fd = create("file")
    os.mkfifo("pipe")
    call("renameat2", -100, "pipe", -100, "file", 2)
    return lambda: (held(fd), read("pipe"), sorted(os.listdir()))


@everywhere
def mapped_files():
    fds = [create(name, bytes(4096)) for name in ("named", "deleted")]
    views = [(fd, mmap.mmap(fd, 0), mmap.mmap(fd, 0, mmap.MAP_PRIVATE)) for fd in fds]
    os.unlink("deleted")
    for _, view, private in views:
        view[8:12], private[:4] = b"kept", b"mine"

    def report():
        for fd, view, _ in views:
            view[:4] = token = os.urandom(4)
            assert os.pread(fd, 4, 0) == token
        maps = [line for line in read("/proc/self/maps").splitlines() if "/probe/" in line]
        return [(view[8:12], private[:4]) for _, view, private in views], maps

    return report


@everywhere
def locks():
    def lock_all():
        fcntl.flock(create("flock"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.lockf(create("posix"), fcntl.LOCK_EX, 5, 10)
        fcntl.fcntl(create("ofd"), fcntl.F_OFD_SETLK, whole)

    whole = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
    child(lock_all)

    def report():
        with open("flock") as bsd, open("posix") as posix, open("ofd") as ofd:
            holders = [struct.unpack("hhqqi4x", fcntl.fcntl(file, fcntl.F_GETLK, whole)) for file in (posix, ofd)]
            return refusal(fcntl.flock, bsd, fcntl.LOCK_EX | fcntl.LOCK_NB), holders

    return report


@kind
def lock_on_a_file_with_another_link():
    fcntl.flock(create("removed"), fcntl.LOCK_EX)
    os.link("removed", "link")
    os.unlink("removed")

    def report():
        with open("link") as link:
            return refusal(fcntl.flock, link, fcntl.LOCK_EX | fcntl.LOCK_NB)

    return report


@everywhere
def inotify():
    os.mknod("file")
    fd = call("inotify_init1", os.O_NONBLOCK)
    for path in ".", "file":
        call("inotify_add_watch", fd, path, 4)  # IN_ATTRIB
    os.chmod("file", 0o600)
    return lambda: (os.read(fd, 999), os.chmod("file", 0o600))


@kind
def memfd():
    fd = os.memfd_create("sealed", os.MFD_ALLOW_SEALING)
    os.write(fd, b"data")
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
    return lambda: (held(fd)[1], os.pread(fd, 9, 0), refusal(os.write, fd, b"."))


@kind
def devices_and_kernel_files():
    paths = "/dev/null /dev/zero /dev/full /dev/random /dev/urandom /proc/self/cmdline /proc/version /proc/self/mem"
    fds = [os.open(path, os.O_RDONLY) for path in [*paths.split(), "/sys/devices/system/cpu/online"]]
    zeros = mmap.mmap(os.open("/dev/zero", os.O_RDWR), 4096)
    zeros[:4] = b"kept"
    return lambda: ([held(fd) for fd in fds], [len(os.pread(fd, 2, 0)) for fd in fds if fd != fds[-2]], zeros[:4])


@everywhere
def unnamed_files():
    spares = [os.open(".", os.O_TMPFILE | os.O_RDWR) for _ in range(20)]
    for fd in spares:
        os.write(fd, b"data")
    kept = spares.pop()

    def report():
        call("linkat", spares.pop(), "", -100, "named", 0x1000)  # AT_FDCWD, AT_EMPTY_PATH
        return held(kept), read("named"), os.unlink("named")

    return report


@everywhere
def linked_socket_and_device():
    listener = socket.create_server("first", family=socket.AF_UNIX)
    os.link("first", "second")
    os.mknod("device", 0o20600, os.makedev(1, 5))

    def report():
        with socket.socket(socket.AF_UNIX) as client:
            client.connect("second")
            listener.accept()[0].close()
        return status("first"), status("second"), status("device")

    return report


@kind
def terminal():
    master, replica = os.openpty()
    os.setsid()
    fcntl.ioctl(replica, termios.TIOCSCTTY, 0)
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 11, 22, 0, 0))
    modes = termios.tcgetattr(replica)
    modes[3] &= ~termios.ECHO
    termios.tcsetattr(replica, termios.TCSANOW, modes)
    tty = os.open("/dev/tty", os.O_RDWR)
    os.write(master, b"line\nhal")
    os.write(tty, b"output")
    return lambda: (
        os.read(replica, 99).removeprefix(b"half"),
        os.write(master, b"fline\nhal"),
        os.write(tty, os.read(master, 99)),
        termios.tcgetattr(replica),
        os.get_terminal_size(replica),
        os.tcgetpgrp(tty),
        os.ttyname(replica),
    )


@kind
def asynchronous_io():
    context, fd, done = ctypes.c_ulong(), create("file"), os.eventfd(0)
    call("io_setup", 4, ctypes.byref(context))
    data = ctypes.create_string_buffer(4)
    request = ctypes.create_string_buffer(
        struct.pack("QIIHhIQQqQII", 7, 0, 0, 0, 0, fd, ctypes.addressof(data), 4, 0, 0, 1, done)
    )

    def submit():
        call("io_submit", context, 1, struct.pack("P", ctypes.addressof(request)))
        return os.eventfd_read(done)

    submit()
    return lambda: (filled(32, lambda event: call("io_getevents", context, 1, 1, event, 0)), data.raw, submit())
