import os
from datetime import UTC, datetime, timedelta

import e2b
import pytest
from driver import NEWEST, eventually, http

BOOT_ID = "/proc/sys/kernel/random/boot_id"


def seconds_left(info):
    return (info.end_at - datetime.now(UTC)).total_seconds()


def ids(paginator):
    return [info.sandbox_id for info in paginator.next_items()]


def reachable(sandbox):
    """Tries two hosts of the mock internet."""
    line = "for host in www.one.test www.two.test; do curl -sfo /dev/null -m 60 $host && echo $host; done; true"
    return sandbox.commands.run(line, timeout=0).stdout.split()


def test_create_and_kill(sandboxes, create, unique):
    sandbox = create(metadata={"run": unique})
    info = sandbox.get_info()
    assert (info.sandbox_id, info.name, info.state) == (sandbox.sandbox_id, "base", e2b.SandboxState.RUNNING)
    assert (info.metadata, info.cpu_count, info.memory_mb) == ({"run": unique}, 2, 2048)
    assert abs(info.end_at - info.started_at - timedelta(seconds=300)) < timedelta(seconds=60)
    assert sandbox.is_running() is True

    assert sandbox.kill() is True
    assert sandbox.kill() is False
    assert sandbox.is_running() is False
    for call in (sandbox.get_info, sandbox.connect, sandbox.beta_pause, lambda: sandbox.set_timeout(5)):
        with pytest.raises(e2b.NotFoundException):
            call()
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("true")
    assert ids(sandboxes.list(e2b.SandboxQuery(metadata={"run": unique}))) == []


def test_bad_requests(sandboxes):
    with pytest.raises(e2b.SandboxException, match=r"404.*no-such-template"):
        sandboxes.create("no-such-template")
    with pytest.raises(e2b.AuthenticationException):
        sandboxes.create(api_key="e2b_" + "0" * 40)
    with pytest.raises(e2b.SandboxException, match=r"400.*timeout"):
        sandboxes.create(timeout=-1)


def test_timeout_and_connect(sandboxes, create):
    sandbox = create(timeout=5000)
    sandbox.set_timeout(1000)
    end_at = sandbox.get_info().end_at
    assert 800 < (end_at - datetime.now(UTC)).total_seconds() <= 1000
    sandbox.connect(timeout=10)
    assert sandbox.get_info().end_at == end_at
    other = sandboxes.connect(sandbox.sandbox_id, timeout=2000)
    assert 1800 < seconds_left(other.get_info()) <= 2000
    assert other.commands.run("echo $E2B_SANDBOX_ID").stdout == sandbox.sandbox_id + "\n"


def test_pause_and_list(sandboxes, create, unique):
    labels = {"run": unique, "a b&c=d": "50% é+/?"}
    first, second = create(metadata=labels), create(metadata=labels)
    process = first.commands.run("sleep 600", background=True, timeout=0)
    process.disconnect()
    first.beta_pause()
    assert first.get_info().state == e2b.SandboxState.PAUSED
    assert first.is_running() is False

    pages = sandboxes.list(e2b.SandboxQuery(metadata=labels), limit=1)
    assert (ids(pages), pages.has_next) == ([second.sandbox_id], True)
    assert (ids(pages), pages.has_next) == ([first.sandbox_id], False)
    for state, sandbox in ((e2b.SandboxState.PAUSED, first), (e2b.SandboxState.RUNNING, second)):
        assert ids(sandboxes.list(e2b.SandboxQuery(metadata=labels, state=[state]))) == [sandbox.sandbox_id]

    first.connect()
    assert first.get_info().state == e2b.SandboxState.RUNNING
    assert [listed.pid for listed in first.commands.list()] == [process.pid]


def test_metrics(sandbox):
    metric = eventually(lambda: [metric for metric in sandbox.get_metrics() if metric.mem_used])[-1]
    assert (metric.cpu_count, metric.mem_total, metric.disk_total) == (2, 2 << 30, 10 << 30)
    assert metric.mem_used < metric.mem_total
    assert 0 <= metric.cpu_used_pct <= 100
    yesterday = datetime.now(UTC) - timedelta(days=1)
    assert sandbox.get_metrics(start=yesterday - timedelta(hours=1), end=yesterday) == []


def test_host_reaches_a_port(sandbox, folder):
    sandbox.files.write(f"{folder}/index.html", "served")
    server = sandbox.commands.run("python3 -m http.server -b 127.0.0.1 8000", background=True, cwd=folder, timeout=0)
    host = sandbox.get_host(8000)
    assert host == f"8000-{sandbox.sandbox_id}.{os.environ['E2B_DOMAIN']}"
    eventually(lambda: http(os.environ["E2B_API_URL"], headers={"Host": host}) == (200, b"served"))
    server.kill()


def test_mcp_needs_its_template(sandboxes, sandbox):
    with pytest.raises(e2b.SandboxException, match=r"400.*mcp"):
        (sandboxes.create if NEWEST else sandboxes.beta_create)(mcp={"duckduckgo": {}})
    assert sandbox.get_mcp_url() == f"https://{sandbox.get_host(50005)}/mcp"
    with pytest.raises(e2b.NotFoundException):
        sandbox.get_mcp_token()


@pytest.mark.year_old
def test_auto_pause(sandboxes):
    sandbox = sandboxes.beta_create(timeout=1, auto_pause=True)
    eventually(lambda: sandbox.get_info().state == e2b.SandboxState.PAUSED)
    assert sandbox.connect().commands.run("echo back").stdout == "back\n"
    sandbox.kill()


@pytest.mark.year_old
def test_operator_turns_the_default_kill_into_a_pause(create):
    sandbox = create()
    sandbox.files.write("note", "kept")
    sandbox.set_timeout(1)
    eventually(lambda: sandbox.get_info().state == e2b.SandboxState.PAUSED)
    assert sandbox.commands.run("cat note").stdout == "kept"


@pytest.mark.newest
def test_list_order_and_filters(sandboxes, create, unique):
    first, second = (create(metadata={"run": unique}) for _ in range(2))

    def listed(order=None, **query):
        return ids(sandboxes.list(e2b.SandboxQuery(metadata={"run": unique}, **query), order=order))

    assert listed("asc", template="base") == [first.sandbox_id, second.sandbox_id]
    assert listed(started_after=second.get_info().started_at) == [second.sandbox_id]
    assert listed(template="no-such-template") == []


@pytest.mark.newest
def test_pause_modes(create):
    sandbox = create(lifecycle={"on_timeout": "pause", "auto_resume": False})
    boot_id = sandbox.commands.run(f"echo kept > note; cat {BOOT_ID}").stdout
    assert sandbox.pause(strict=True) is True
    assert sandbox.pause(mode="filesystem") is False
    with pytest.raises(e2b.TimeoutException):
        sandbox.files.read("note")
    with pytest.raises(e2b.SandboxNotFoundException):
        sandbox.set_timeout(60)
    assert sandbox.connect().commands.run(f"cat {BOOT_ID}").stdout == boot_id

    for mode, on_resume in (("filesystem", "restore"), ("full", "reboot")):
        sandbox.pause(mode=mode)
        note, new_boot_id = sandbox.connect(on_resume=on_resume).commands.run(f"cat note {BOOT_ID}").stdout.split()
        assert note == "kept"
        assert new_boot_id not in boot_id
        boot_id = new_boot_id


@pytest.mark.newest
def test_size_and_idempotency(create, unique):
    sandbox = create(cpu_count=1, memory_mb=512, idempotency_key=unique)
    assert create(cpu_count=1, memory_mb=512, idempotency_key=unique).sandbox_id == sandbox.sandbox_id
    assert (sandbox.get_info().memory_mb, sandbox.commands.run("nproc").stdout) == (512, "1\n")


@pytest.mark.newest
def test_paused_retention(create):
    sandbox = create(lifecycle={"on_timeout": "pause", "paused_retention": 7200})
    sandbox.pause()
    info = sandbox.get_info()
    assert info.lifecycle == {"on_timeout": "pause", "auto_resume": True, "paused_retention": 7200}
    assert 7000 < (info.paused_expires_at - datetime.now(UTC)).total_seconds() <= 7500
    sandbox.set_paused_retention(None)
    info = sandbox.get_info()
    assert (info.lifecycle["paused_retention"], info.paused_expires_at) == (None, None)


@pytest.mark.newest
def test_network_settings(create):
    sandbox = create(allow_internet_access=False, network={"allow_public_traffic": False})
    info = sandbox.get_info()
    assert (info.allow_internet_access, info.network) == (False, {"allow_public_traffic": False})
    assert reachable(sandbox) == []
    sandbox.update_network({})
    assert reachable(sandbox) == ["www.one.test", "www.two.test"]
    rules = {"allow_out": ["*.one.test"], "deny_out": ["0.0.0.0/0"]}
    sandbox.update_network(rules)
    assert reachable(sandbox) == ["www.one.test"]
    for refused, name in (
        ({"deny_out": ["nonsense"]}, "nonsense"),
        ({"egress_proxy": {"address": "a:1"}}, "egress proxy"),
    ):
        with pytest.raises(e2b.SandboxException, match=f"400.*{name}"):
            sandbox.update_network(refused)
    assert sandbox.get_info().network == {**rules, "allow_public_traffic": False}


@pytest.mark.newest
def test_snapshots_and_forks(sandboxes, create, unique):
    source = create()
    process = source.commands.run("echo before > note; sleep 600", background=True, timeout=0)
    eventually(lambda: source.files.exists("note"))
    named, files_only = source.create_snapshot(unique), source.create_snapshot(mode="filesystem")
    assert named.names == [f"default/{unique}:default"]
    assert source.list_snapshots().next_items() == [files_only, named]
    assert sandboxes.list_snapshots(name=unique).next_items() == [named]
    (fork,) = source.fork(timeout=1000)
    source.files.write("note", "after")

    for copy, pids in ((fork, [process.pid]), (create(unique), [process.pid]), (create(files_only.snapshot_id), [])):
        assert copy.files.read("note") == "before\n"
        assert [listed.pid for listed in copy.commands.list()] == pids
    assert 800 < seconds_left(fork.get_info()) <= 1000
    fork.kill()

    for snapshot in (named, files_only):
        assert sandboxes.delete_snapshot(snapshot.snapshot_id) is True
        assert sandboxes.delete_snapshot(snapshot.snapshot_id) is False
    with pytest.raises(e2b.SandboxNotFoundException):
        fork.fork()
