import threading

import e2b
import pytest
from driver import eventually


class Terminal:
    """Gathers a PTY's output, which the sync client gives to wait and the async one to a callback."""

    def __init__(self, open_pty, client, *args):
        self.output = b""
        self.handle = open_pty(*args, **({"on_data": self._gather} if client.is_async else {}), timeout=0)
        if not client.is_async:
            threading.Thread(target=self._read, daemon=True).start()

    def _gather(self, data):
        self.output += data

    def _read(self):
        for _, _, data in self.handle.target:
            self._gather(data)

    def expect(self, text):
        eventually(lambda: text in self.output)


def stream_input(client, target, pid, chunks):
    if not client.is_async:
        target.stream_input(pid, chunks)
        return
    handle = target.stream_input(pid)
    for chunk in chunks:
        handle.send(chunk)
    handle.close()


def test_run(sandbox):
    out, err = [], []
    line = 'echo "$FROM_CREATE $OWN $(whoami) $PWD"; echo ✗ >&2'
    result = sandbox.commands.run(line, envs={"OWN": "2"}, on_stdout=out.append, on_stderr=err.append)
    assert (result.exit_code, result.stdout, result.stderr) == (0, "é 1 2 user /home/user\n", "✗\n")
    assert ("".join(out), "".join(err)) == (result.stdout, result.stderr)
    assert sandbox.commands.run("whoami; pwd; cat", user="root", cwd="/tmp").stdout == "root\n/tmp\n"
    assert sandbox.commands.run("seq 100000").stdout.split() == [str(n) for n in range(1, 100001)]


def test_run_fails(sandbox):
    with pytest.raises(e2b.CommandExitException) as failure:
        sandbox.commands.run("echo out; echo err >&2; exit 7")
    result = failure.value
    assert (result.exit_code, result.stdout, result.stderr, result.error) == (7, "out\n", "err\n", "exit status 7")
    with pytest.raises(e2b.InvalidArgumentException):
        sandbox.commands.run("true", cwd="/no/such/folder")
    with pytest.raises(e2b.AuthenticationException):
        sandbox.commands.run("true", user="nobody-at-all")


def test_timeout_kills(sandbox):
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 601", timeout=1)
    eventually(lambda: not any("sleep 601" in process.args for process in sandbox.commands.list()))


def test_background_and_reconnect(sandbox):
    started = sandbox.commands.run("read line; echo got $line", background=True, stdin=True, cwd="/tmp", timeout=0)
    started.disconnect()
    (listed,) = (process for process in sandbox.commands.list() if process.pid == started.pid)
    assert (listed.cmd, listed.args[-1], listed.cwd) == ("/bin/bash", "read line; echo got $line", "/tmp")
    handle = sandbox.commands.connect(started.pid, timeout=0)
    sandbox.commands.send_stdin(started.pid, "it\n")
    assert handle.wait().stdout == "got it\n"


def test_kill(sandbox):
    handle = sandbox.commands.run("sleep 600", background=True, timeout=0)
    assert handle.kill() is True
    with pytest.raises(e2b.CommandExitException) as failure:
        handle.wait()
    assert (failure.value.exit_code, failure.value.error) == (-1, "signal: killed")
    assert sandbox.commands.kill(999999) is False
    with pytest.raises(e2b.NotFoundException):
        sandbox.commands.connect(999999)


def test_pty(client, sandbox):
    terminal = Terminal(sandbox.pty.create, client, e2b.PtySize(rows=24, cols=80))
    pid = terminal.handle.pid
    sandbox.pty.send_stdin(pid, b"echo $TERM $(stty size)\n")
    terminal.expect(b"xterm-256color 24 80")
    sandbox.pty.resize(pid, e2b.PtySize(rows=30, cols=100))
    second = Terminal(sandbox.pty.connect, client, pid)
    sandbox.pty.send_stdin(pid, b"stty size\n")
    second.expect(b"30 100")
    terminal.expect(b"30 100")
    assert sandbox.pty.kill(pid) is True
    assert sandbox.pty.kill(999999) is False


@pytest.mark.newest
def test_stdin(client, sandbox):
    handle = sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
    handle.send_stdin(b"one ")
    stream_input(client, sandbox.commands, handle.pid, ["two ", b"three"])
    handle.close_stdin()
    assert handle.wait().stdout == "one two three"

    handle = sandbox.commands.run("wc -c", background=True, stdin=True, timeout=0)
    sandbox.commands.close_stdin(handle.pid)
    assert handle.wait().stdout == "0\n"


@pytest.mark.newest
def test_pty_stream_input(client, sandbox):
    terminal = Terminal(sandbox.pty.create, client, e2b.PtySize(rows=24, cols=80))
    stream_input(client, sandbox.pty, terminal.handle.pid, ["echo $((6", " * 7))th\n"])
    terminal.expect(b"42th")
    terminal.handle.kill()


@pytest.mark.newest
def test_sandbox_killed_under_a_command(create):
    sandbox = create()
    handle = sandbox.commands.run("sleep 600", background=True, timeout=0)
    sandbox.kill()
    with pytest.raises(e2b.SandboxNotRunningException):
        handle.wait()
