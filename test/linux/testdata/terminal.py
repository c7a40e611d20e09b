"""Prints what a terminal does in many cases, a line for each."""

import errno
import fcntl
import os
import random
import select
import signal
import struct
import termios
import threading
import time

IUTF8, EXTPROC, TIOCSIG = 0o40000, 0o200000, 0x40045436
INPUT, OUTPUT, LOCAL = 0, 1, 3
FLAGS = {
    name: (field, getattr(termios, name))
    for field, names in {
        INPUT: "ISTRIP INLCR IGNCR ICRNL IUCLC IXON IXANY PARMRK IMAXBEL",
        OUTPUT: "OPOST ONLCR OCRNL ONOCR ONLRET XTABS OLCUC",
        LOCAL: "ISIG ICANON IEXTEN ECHO ECHOE ECHOK ECHOKE ECHONL ECHOCTL ECHOPRT NOFLSH TOSTOP",
    }.items()
    for name in names.split()
} | {"IUTF8": (INPUT, IUTF8), "EXTPROC": (LOCAL, EXTPROC)}
EOF, ERASE, KILL, WERASE, LNEXT, REPRINT = b"\x04", b"\x7f", b"\x15", b"\x17", b"\x16", b"\x12"
INTR, QUIT, SUSP, START, STOP = b"\x03", b"\x1c", b"\x1a", b"\x11", b"\x13"


def attempt(function, *args):
    try:
        return function(*args)
    except (OSError, termios.error) as error:
        return errno.errorcode[error.args[0]]


def ask(fd, request):
    return struct.unpack("i", fcntl.ioctl(fd, request, bytes(4)))[0]


def events(fd):
    poller = select.poll()
    poller.register(fd, select.POLLIN | select.POLLOUT | select.POLLPRI)
    return sum(found for _, found in poller.poll(0))


class Terminal:
    def __init__(self):
        self.master, self.replica = os.openpty()
        os.set_blocking(self.master, False)
        os.set_blocking(self.replica, False)

    def set(self, toggled="", when=termios.TCSANOW, **characters):
        modes = termios.tcgetattr(self.replica)
        for field, bit in map(FLAGS.get, toggled.split()):
            modes[field] ^= bit
        for name, value in characters.items():
            modes[6][getattr(termios, name)] = value
        termios.tcsetattr(self.replica, when, modes)

    def type(self, text):
        os.write(self.master, text)
        time.sleep(0.02)

    def lines(self, size=9999):
        """Returns what each read gives, until one would wait."""
        found = []
        while len(found) < 50 and isinstance(line := attempt(os.read, self.replica, size), bytes):
            found.append(line)
        return found

    def screen(self):
        shown = b""
        while isinstance(more := attempt(os.read, self.master, 9999), bytes):
            shown += more
        return shown

    def state(self):
        return events(self.replica), ask(self.replica, termios.FIONREAD), self.lines(), self.screen()

    def control(self):
        """Makes this the caller's controlling terminal."""
        os.setsid()
        fcntl.ioctl(self.replica, termios.TIOCSCTTY, 0)


def defaults(t):
    yield termios.tcgetattr(t.replica), ask(t.replica, termios.TIOCGETD), ask(t.replica, termios.TIOCOUTQ)
    modes = termios.tcgetattr(t.master)
    modes[2] = modes[2] & ~termios.CSIZE | termios.PARENB
    fcntl.ioctl(t.master, termios.TCSETS, struct.pack("4I", *modes[:4]) + bytes(20))
    yield termios.tcgetattr(t.replica)


def end_of_input(t):
    for text in EOF, b"part" + EOF, b"one\n" + EOF + EOF + b"two\nunfinished":
        t.type(text)
        yield t.state()
    t.type(KILL + b"abcd" + EOF + b"efg\n")
    yield t.lines(2)


def long_lines(t):
    t.set("ECHO")
    t.type(b"a" * 5000 + b"b" + ERASE + b"c\n")
    yield [(len(line), line[-3:]) for line in t.lines()]
    t.type((b"x" * 999 + b"\n") * 7)
    yield ask(t.replica, termios.FIONREAD), [len(line) for line in t.lines()]
    t.set("ICANON")
    t.type(b"y" * 6000)
    yield ask(t.replica, termios.FIONREAD), len(b"".join(t.lines()))


def changes_of_mode(t):
    t.type(b"one\ntwo" + EOF + b"three")
    t.set("ICANON")
    yield t.state()
    t.type(b"raw\rmore")
    t.set("ICANON")
    t.type(ERASE + b"next\n")
    yield t.state()
    t.type(b"dropped\nand this")
    t.set(when=termios.TCSAFLUSH)
    t.type(b"kept\n")
    yield t.state()
    t.set("EXTPROC")
    for text in b"as\ris" + ERASE + INTR, EOF:
        t.type(text)
        yield t.state()


def least_and_time(t):
    t.set("ICANON ECHO", VMIN=0, VTIME=0)
    yield attempt(os.read, t.replica, 9), events(t.replica)
    t.set(VMIN=3)
    t.type(b"ab")
    yield t.state()
    os.set_blocking(t.replica, True)
    t.type(b"ab")
    threading.Timer(0.1, t.type, [b"cd"]).start()
    yield os.read(t.replica, 9)
    t.type(b"ab")
    yield os.read(t.replica, 2)
    for least, text in (0, b""), (5, b"ab"):
        t.set(VMIN=least, VTIME=2)
        t.type(text)
        began = time.monotonic()
        yield events(t.replica), os.read(t.replica, 9), time.monotonic() - began >= 0.15


def flow_control(t):
    t.type(STOP + b"held")
    yield attempt(os.write, t.replica, b"out"), t.state()
    t.type(START)
    yield attempt(os.write, t.replica, b"out"), t.state()
    for toggled, text in ("", INTR), ("IXANY", b"x"), ("IXON", b""):
        t.type(STOP)
        t.set(toggled)
        t.type(text)
        yield attempt(os.write, t.replica, b"out"), t.state()
    t.set("IXON")
    for action in termios.TCOOFF, termios.TCOON, termios.TCIOFF, termios.TCION:
        termios.tcflow(t.replica, action)
        t.type(START)
        yield attempt(os.write, t.replica, b"out"), t.state()


def flushes(t):
    for end in t.master, t.replica:
        for queue in termios.TCIFLUSH, termios.TCOFLUSH, termios.TCIOFLUSH, 9:
            os.write(t.replica, b"out")
            t.type(b"in\n")
            yield attempt(termios.tcflush, end, queue), t.state()


def packets(t):
    fcntl.ioctl(t.master, termios.TIOCPKT, struct.pack("i", 1))
    t.set("ECHO")
    for text in STOP, START, INTR:
        t.type(text)
        yield events(t.master), t.screen()
    for toggled in "IXON", "IXON", "EXTPROC":
        t.set(toggled)
        yield events(t.master), t.screen()
    os.write(t.replica, b"data")
    yield t.screen()


def large_writes(t):
    os.set_blocking(t.master, True)
    os.set_blocking(t.replica, True)
    writer = threading.Thread(target=lambda: written.append(os.write(t.replica, b"line\n" * 50000)))
    written, shown = [], b""
    writer.start()
    while len(shown) < 300000:
        shown += os.read(t.master, 9999)
    writer.join()
    yield written, shown == b"line\r\n" * 50000


def signals(t):
    wanted = {signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH, signal.SIGHUP}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)

    def received():
        return [signal.sigwait({one}) for one in sorted(signal.sigpending())]

    yield ask(t.master, termios.TIOCGPGRP)
    t.control()
    yield ask(t.master, termios.TIOCGPGRP) == os.getpid()
    for toggled in "", "NOFLSH", "ISIG":
        t.set(toggled)
        for key in INTR, QUIT, SUSP, LNEXT + INTR:
            t.type(b"unread\nhalf")
            t.type(key + b"\n")
            yield t.state(), received()
    for _ in range(2):
        fcntl.ioctl(t.master, termios.TIOCSWINSZ, struct.pack("4H", 5, 6, 0, 0))
        yield received()
    yield attempt(fcntl.ioctl, t.master, TIOCSIG, signal.SIGINT), attempt(fcntl.ioctl, t.master, TIOCSIG, 9), received()
    os.close(t.master)
    yield received()


def background_jobs(t):
    def fate(action, ignored=()):
        if not (pid := os.fork()):
            os.setpgid(0, 0)
            for one in signal.SIGTTIN, signal.SIGTTOU:
                signal.signal(one, signal.SIG_IGN if one in ignored else signal.SIG_DFL)
            os._exit(getattr(errno, str(attempt(action)), 0))
        status = os.waitpid(pid, os.WUNTRACED)[1]
        if os.WIFSTOPPED(status):
            os.kill(pid, signal.SIGKILL)
        return status

    t.control()
    for toggled in "", "TOSTOP":
        t.set(toggled)
        for action in (
            lambda: os.read(t.replica, 1),
            lambda: os.write(t.replica, b"x"),
            t.set,
            lambda: termios.tcflush(t.replica, termios.TCIFLUSH),
            lambda: termios.tcflow(t.replica, termios.TCOON),
        ):
            yield fate(action), fate(action, ignored=(signal.SIGTTIN, signal.SIGTTOU))


def closed_master(t):
    t.type(b"unread\n")
    os.close(t.master)
    yield events(t.replica), attempt(os.read, t.replica, 9), attempt(os.write, t.replica, b"x"), attempt(t.set)


def closed_replica(t):
    path = os.ttyname(t.replica)
    os.write(t.replica, b"last")
    os.close(t.replica)
    yield events(t.master), t.screen(), attempt(os.read, t.master, 9), events(t.master)
    t.replica = os.open(path, os.O_RDWR | os.O_NOCTTY)
    yield events(t.master), attempt(os.read, t.master, 9)


def random_typing(_):
    chance = random.Random(1)

    def some(items, count):
        return [items[int(chance.random() * len(items))] for _ in range(count)]

    flags = [name for name in FLAGS if name not in ("EXTPROC", "TOSTOP")]
    keys = [b"a", b"Z", b"_", b" ", b"-", b"\t", b"\r", b"\n", b"\b", b"\0", b"\x01", b";", b"|", b"\xff", "→".encode()]
    keys += [EOF, ERASE, ERASE, ERASE, KILL, WERASE, WERASE, LNEXT, REPRINT]
    for number in range(1000):
        toggled = " ".join(some(flags, number % 9))
        # Linux races with itself when a signal flushes what VSTART has just let through.
        typed = b"".join(some(keys + ([INTR, SUSP] if number % 2 else [STOP, START]), 14))
        prompt = b"".join(some(keys[:10], 4))
        t = Terminal()
        t.set(toggled, VEOL=b";", VEOL2=b"|")
        os.write(t.replica, prompt)
        shown = t.screen()
        os.write(t.master, typed)
        # The first waits for Linux's worker to begin, and the second for it to end.
        events(t.replica)
        ask(t.replica, termios.FIONREAD)
        yield toggled, prompt, shown, typed, t.lines(), t.screen()
        os.close(t.master)
        os.close(t.replica)


for case in (
    *(defaults, end_of_input, long_lines, changes_of_mode, least_and_time, flow_control, flushes, packets),
    *(large_writes, signals, background_jobs, closed_master, closed_replica, random_typing),
):
    if not os.fork():
        signal.alarm(100)
        signal.signal(signal.SIGHUP, lambda *_: None)
        print(*(f"{case.__name__} {result}" for result in case(Terminal())), sep="\n", flush=True)
        os._exit(0)
    if os.wait()[1]:
        raise SystemExit(f"{case.__name__} failed")
