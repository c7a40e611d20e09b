"""What the kinds share: their list, and the system calls that Python lacks."""

import ctypes
import errno
import os
import platform
import signal
import time

DAY = 86400
kinds = {}
libc = ctypes.CDLL(None, use_errno=True)

# The calls that libc may not wrap, with their numbers on x86-64 and, where they differ, arm64.
NUMBERS = {
    "bpf": (321, 280),
    "fsconfig": (431,),
    "fsmount": (432,),
    "fsopen": (430,),
    "get_mempolicy": (239, 236),
    "get_robust_list": (274, 100),
    "io_getevents": (208, 4),
    "io_setup": (206, 0),
    "io_submit": (209, 2),
    "io_uring_setup": (425,),
    "ioprio_get": (252, 31),
    "ioprio_set": (251, 30),
    "keyctl": (250, 219),
    "landlock_create_ruleset": (444,),
    "membarrier": (324, 283),
    "open_tree": (428,),
    "pidfd_getfd": (438,),
    "pivot_root": (155, 41),
    "set_mempolicy": (238, 237),
}


def kind(make):
    kinds[make.__name__] = make
    return make


def call(name, *args, returns=ctypes.c_int):
    args = [ctypes.c_long(a) if isinstance(a, int) else a.encode() if isinstance(a, str) else a for a in args]
    if name in NUMBERS:
        args.insert(0, NUMBERS[name][0 if platform.machine() == "x86_64" else -1])
    function = libc["syscall" if name in NUMBERS else name]
    function.restype = returns
    result = function(*args)
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def filled(size, fill):
    """Returns the bytes that fill puts in a buffer."""
    buffer = ctypes.create_string_buffer(size)
    fill(buffer)
    return buffer.raw


def refusal(function, *args):
    try:
        function(*args)
    except OSError as error:
        return errno.errorcode[error.errno]
    raise AssertionError("the call was not refused")


def read(path):
    with open(path) as file:
        return file.read()


def create(path, data=b"data"):
    fd = os.open(path, os.O_RDWR | os.O_CREAT)
    os.write(fd, data)
    return fd


def until(holds):
    while not holds():
        time.sleep(0.01)


def child(work=lambda: None):
    """Starts a process that stays after its work, and waits until that is done."""
    done, tell = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            work()
            os.write(tell, b".")
            while True:
                signal.pause()
        finally:
            os._exit(1)
    os.close(tell)
    assert os.read(done, 1)
    return pid


def own_mounts():
    call("unshare", 0x20000)
    call("mount", "", "/", "", 1 << 18 | 1 << 14, "")  # MS_PRIVATE | MS_REC


def mount(kind, point, options="", flags=0):
    os.makedirs(point, exist_ok=True)
    call("mount", kind, point, kind, flags, options)
