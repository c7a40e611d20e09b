"""Says whether a write to a read-only page faults, after a write to its neighbour."""

import ctypes
import mmap
import os
import tempfile

PAGE = mmap.PAGESIZE


def pair(flags, backed):
    """Returns two pages that have been read, of which the first is read-only."""
    with tempfile.TemporaryFile() as file:
        file.write(bytes(2 * PAGE))
        file.flush()
        pages = mmap.mmap(file.fileno() if backed else -1, 2 * PAGE, flags=flags)
    if not backed:
        pages[0] = pages[PAGE] = 1
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), PAGE, mmap.PROT_READ) == 0
    assert pages[0] == pages[PAGE]
    return pages


def status(work):
    if (pid := os.fork()) == 0:
        work()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def write_both(pages):
    pages[PAGE] = 2
    pages[0] = 2


def after_a_child_has_gone():
    pages = pair(mmap.MAP_PRIVATE, backed=False)
    status(lambda: None)
    write_both(pages)


print("a private file", status(lambda: write_both(pair(mmap.MAP_PRIVATE, backed=True))))
print("a shared file", status(lambda: write_both(pair(mmap.MAP_SHARED, backed=True))))
inherited = pair(mmap.MAP_PRIVATE, backed=False)
print("memory shared with a parent", status(lambda: write_both(inherited)))
print("memory once shared with a child", status(after_a_child_has_gone))
