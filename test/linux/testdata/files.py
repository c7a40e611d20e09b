"""Prints what the file system of a directory does with links, unnamed files and attributes. It needs root."""

import ctypes
import errno
import os
import shutil
import socket
import stat
import struct
import subprocess
import sys

USER, STRANGER = 1000, 1001
ACCESS, DEFAULT, CAPABILITY = "system.posix_acl_access", "system.posix_acl_default", "security.capability"
# Revision 2 and effective, with CAP_DAC_READ_SEARCH permitted.
READ_ANYTHING = struct.pack("<5I", 0x02000001, 1 << 2, 0, 0, 0)


def acl(mode, granted, mask):
    """Returns an ACL that grants USER some permissions."""
    entries = (1, mode >> 6, -1), (2, granted, USER), (4, mode >> 3 & 7, -1), (16, mask, -1), (32, mode & 7, -1)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def attempt(function, *args):
    try:
        return function(*args)
    except OSError as error:
        return errno.errorcode[error.errno]


def attempt_as(user, function, *args):
    os.setegid(user)
    os.seteuid(user)
    try:
        return attempt(function, *args)
    finally:
        os.seteuid(0)
        os.setegid(0)


def read(path):
    with open(path) as file:
        return file.read()


def write(path, mode=0o666):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, mode)
    os.write(fd, b"text")
    os.close(fd)


def describe(file):
    found = os.stat(file)
    return stat.filemode(found.st_mode), found.st_uid, 0 if stat.S_ISDIR(found.st_mode) else found.st_nlink


def name(fd, path):
    here, follow = -100, 0x400
    if ctypes.CDLL(None, use_errno=True).linkat(here, b"/proc/self/fd/%d" % fd, here, path.encode(), follow):
        raise OSError(ctypes.get_errno(), path)


def linked_socket():
    server = socket.create_server("first", family=socket.AF_UNIX)
    write("taken")
    yield attempt(os.link, "first", "taken"), attempt(os.link, "first", "second")
    yield describe("second"), os.path.samefile("first", "second"), sorted(os.listdir())
    os.unlink("first")
    client = socket.socket(socket.AF_UNIX)
    client.connect("second")
    client.send(b"hello")
    yield server.accept()[0].recv(9), describe("second"), sorted(os.listdir())


def linked_pipe():
    os.mkfifo("first")
    os.link("first", "second")
    os.write(os.open("first", os.O_RDWR), b"hello")
    yield os.read(os.open("second", os.O_RDONLY), 9), describe("first")


def device():
    os.chmod(".", 0o777)
    os.mknod("null", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    yield describe("null"), os.stat("null").st_rdev, attempt_as(USER, os.mknod, "more", stat.S_IFCHR, os.makedev(1, 3))


def unnamed_file():
    fd = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o666)
    os.write(fd, b"before")
    yield describe(fd), os.listdir(), os.pread(fd, 9, 0)
    write("taken")
    yield attempt(name, fd, "taken"), attempt(name, fd, "named")
    os.write(fd, b", after")
    yield describe(fd), describe("named"), read("named"), os.stat(fd).st_ino == os.stat("named").st_ino
    os.unlink("named")
    yield describe(fd), attempt(name, fd, "again")
    yield attempt(name, os.open(".", os.O_TMPFILE | os.O_WRONLY | os.O_EXCL), "exclusive")
    yield attempt(os.open, "taken", os.O_TMPFILE | os.O_RDWR), attempt_as(USER, os.open, ".", os.O_TMPFILE | os.O_RDWR)
    os.chmod(".", 0o777)
    yield describe(attempt_as(USER, os.open, ".", os.O_TMPFILE | os.O_RDWR, 0))


def access_acl():
    write("file", 0o600)
    yield attempt(os.getxattr, "file", ACCESS), attempt_as(USER, read, "file")
    os.setxattr("file", ACCESS, acl(0o600, 6, mask=4))
    yield describe("file"), os.listxattr("file"), os.getxattr("file", ACCESS)
    yield attempt_as(USER, read, "file"), attempt_as(USER, write, "file"), attempt_as(STRANGER, read, "file")
    os.chmod("file", 0o660)
    yield attempt_as(USER, write, "file"), os.getxattr("file", ACCESS)
    yield attempt_as(USER, os.setxattr, "file", ACCESS, acl(0o666, 6, mask=6))
    os.setxattr("file", ACCESS, acl(0o644, 0, mask=4))
    yield attempt_as(USER, read, "file"), attempt_as(STRANGER, read, "file")
    os.removexattr("file", ACCESS)
    yield attempt_as(USER, read, "file"), describe("file"), os.listxattr("file")


def default_acl():
    os.setxattr(".", DEFAULT, acl(0o750, 7, mask=7))
    os.mkdir("dir")
    write("dir/file")
    yield describe("dir"), sorted(os.listxattr("dir")), os.getxattr("dir", DEFAULT)
    yield describe("dir/file"), os.getxattr("dir/file", ACCESS)
    yield attempt_as(USER, write, "dir/file"), attempt_as(STRANGER, read, "dir/file")


def capability():
    def read_secret():
        return subprocess.run(["./cat", "secret"], user=USER, capture_output=True).stdout

    write("secret", 0o600)
    shutil.copy("/bin/cat", "cat")
    os.chown("cat", USER, USER)
    yield read_secret(), attempt_as(USER, os.setxattr, "cat", CAPABILITY, READ_ANYTHING)
    os.setxattr("cat", CAPABILITY, READ_ANYTHING)
    yield read_secret(), os.getxattr("cat", CAPABILITY), os.listxattr("cat")
    attempt_as(USER, write, "cat")
    yield read_secret(), attempt(os.getxattr, "cat", CAPABILITY), os.listxattr("cat")
    os.setxattr("cat", CAPABILITY, READ_ANYTHING)
    os.removexattr("cat", CAPABILITY)
    yield read_secret()


def trusted_attribute():
    write("file")
    os.chown("file", USER, USER)
    os.setxattr("file", "trusted.note", b"root's")
    yield os.getxattr("file", "trusted.note"), os.listxattr("file")
    yield attempt_as(USER, os.getxattr, "file", "trusted.note"), attempt_as(USER, os.setxattr, "file", "trusted.x", b"")
    attempt_as(USER, os.setxattr, "file", "user.torpor.trusted.note", b"forged")
    yield os.getxattr("file", "trusted.note")


if __name__ == "__main__":
    os.umask(0o022)
    os.setgroups([])
    cases = linked_socket, linked_pipe, device, unnamed_file, access_acl, default_acl, capability, trusted_attribute
    for case in cases:
        os.mkdir(place := os.path.join(sys.argv[1], case.__name__))
        os.chdir(place)
        for result in case():
            print(case.__name__, result)
