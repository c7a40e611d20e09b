import http.server
import os
import threading
import time
import urllib.request
from datetime import UTC, datetime, timedelta

import e2b
import pytest

import torpor
from torpor import models, operations


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


@pytest.fixture(scope="module")
def box(lib):
    sandbox = lib.Sandbox.get_or_create(
        "shared",
        template="slim",
        labels={"a": "1", "b": "2"},
        env={"GREETING": "hello"},
        resources=models.Resources(cpus=1),
        policy=models.Policy(auto_pause="never"),
    )
    sandbox.commands.run("nohup python3 -m http.server 8000 >/dev/null 2>&1 & echo $! >/tmp/pid")
    yield sandbox
    assert sandbox.kill()


def run(box, line):
    return box.commands.run(line).stdout.strip()


def server_lives(box):
    return run(box, "kill -0 $(cat /tmp/pid) 2>/dev/null && echo yes || true") == "yes"


def test_a_name_finds_the_same_sandbox_and_wakes_nothing(lib, box):
    assert isinstance(box.target, getattr(e2b, lib.prefix + "Sandbox"))
    assert box.hibernate().state == "hibernated"
    again = lib.Sandbox.get_or_create("shared", env={"GREETING": "other"})
    assert again.sandbox_id == lib.Sandbox.get("shared").sandbox_id == box.sandbox_id
    record = again.inspect()
    assert (record.state, record.resources.cpus, record.timeout_at) == ("hibernated", 1, None)
    assert run(again, "echo $GREETING") == "hello"
    assert server_lives(again)
    with pytest.raises(torpor.NotFoundException, match="absent"):
        lib.Sandbox.get("absent")


def test_settings(box):
    policy = box.set_clocks(hibernate_after="2h", max_runtime="3h", auto_delete="4d", snapshot_keep=3).policy
    assert (policy.auto_pause, policy.hibernate_after, policy.max_runtime) == ("never", "2h", "3h")
    assert (policy.auto_delete, policy.snapshot_keep) == ("4d", 3)
    assert box.update(models.SandboxChange(labels={"a": None, "c": "3"})).labels == {"b": "2", "c": "3"}
    assert box.keep_awake("1h").keep_awake_until > datetime.now(UTC) + timedelta(minutes=50)
    with pytest.raises(torpor.InvalidArgumentException, match="soon") as failure:
        box.set_clocks(auto_pause="soon")
    assert failure.value.status_code == 400
    with pytest.raises(ValueError, match="autopause"):
        models.Policy(autopause="1s")


def test_a_resize_keeps_processes_and_runs_hooks(box):
    assert box.set_hooks(on_pause="echo pause >>log", on_resume="echo resume >>log", time_limit="1m").hooks.on_pause
    assert box.resize(cpus=2, memory_bytes=1 << 30).resources.memory_bytes == 1 << 30
    assert run(box, "nproc; cat log").split() == ["2", "pause", "resume"]
    assert server_lives(box)
    assert box.set_hooks(on_pause="", on_resume="").hooks.on_pause is None


def test_diff_and_rollback(box):
    box.files.write("work/old", "kept")
    saved = box.create_snapshot()
    run(box, "rm work/old; touch work/new; kill $(cat /tmp/pid)")
    changes = box.diff(saved, path="/home/user/work").changes
    assert {(c.change, c.path) for c in changes if c.type == "file"} == {
        ("added", "/home/user/work/new"),
        ("removed", "/home/user/work/old"),
    }
    replaced = box.rollback(saved)
    assert box.files.read("work/old") == "kept"
    assert server_lives(box)
    assert "/home/user/work/new" in [c.path for c in box.diff(replaced.id).changes]
    assert "/home/user/work/old" in [c.path for c in box.diff().changes]


def test_a_ports_url(box):
    box.files.write("page", "served")
    run(box, "until curl -sf localhost:8000 >/dev/null; do sleep 0.1; done")
    host = box.get_port(8000).url.split("/")[2]
    request = urllib.request.Request(os.environ["TORPOR_URL"] + "/page", headers={"Host": host})
    with urllib.request.urlopen(request, timeout=120) as response:
        assert response.read() == b"served"


def test_threads(box):
    build = box.thread("build")
    build.run("cd /tmp; export MODE=release")
    assert build.run(r"echo $PWD $MODE é; printf '\377' >&2") == torpor.CommandResult(
        "\ufffd", "/tmp release é\n", 0, None
    )
    assert box.thread("admin").run("echo $USER $MODE", user="root").stdout == "root\n"
    with pytest.raises(torpor.CommandExitException) as failure:
        build.run("echo no >&2; (exit 3)")
    assert (failure.value.exit_code, failure.value.stderr) == (3, "no\n")
    assert [(entry.seq, entry.exit_code) for entry in build.get_log(limit=2)] == [(2, 0), (3, 3)]
    assert [entry.seq for entry in build.get_log(before=2)] == [1]
    with pytest.raises(torpor.TimeoutException):
        build.run("sleep 600", time_limit="100ms")
    build.delete()
    with pytest.raises(torpor.InvalidArgumentException):
        box.thread("..").delete()
    assert [thread.name for thread in box.list_threads()] == ["admin"]


def test_events_and_reboot(box):
    events = box.list_events()
    assert events[0].type == "create"
    assert box.list_events(after=events[0].seq, limit=1) == [events[1]]
    stream = box.follow_events(after=events[-2].seq)
    assert next(stream) == events[-1]
    assert not box.hibernate(files_only=True).has_memory
    while (event := next(stream)).type != "hibernate":
        pass
    assert event.to == "hibernated"
    run(box, "touch /dev/shm/memory")
    assert box.reboot().state == "running"
    assert run(box, "ls /dev/shm") == ""


def test_connections_and_usage(box):
    run(box, "curl -s one.test")
    [connection] = eventually(lambda: [c for c in box.list_connections() if c.port == 80])
    assert (connection.name, connection.allowed) == ("one.test", True)
    assert box.list_connections(after=box.list_connections(limit=1)[0].seq) == []
    report = box.get_usage(since=datetime.now() - timedelta(hours=1))
    assert [row.key for row in report.rows] == [box.sandbox_id]
    assert report.total.cpu_seconds > 0
    assert box.get_usage(until=datetime(2020, 1, 1, tzinfo=UTC)).rows == []


def test_any_route(lib, box):
    found = box.client.call(operations.list_sandboxes(state=["running", "paused"], label=["b=2", "c=3"]))
    assert [sandbox.id for sandbox in found.sandboxes] == [box.sandbox_id]
    assert (
        next(lib.Client().stream(operations.start_command("shared", models.CommandRequest(line=":")))).type == "start"
    )
    with pytest.raises(torpor.AuthenticationException):
        lib.Client(api_key="wrong").call(operations.get_server())


def test_e2bs_calls_reach_torpor(lib):
    made = lib.Sandbox.create("slim", metadata={"by": "e2b"})
    [fork] = made.fork()
    assert lib.drive(fork).inspect().parent == made.sandbox_id
    assert lib.Sandbox.connect(made.sandbox_id).inspect().labels == {"by": "e2b"}
    assert len(lib.Sandbox.list(torpor.SandboxQuery(metadata={"by": "e2b"})).next_items()) == 2
    assert lib.Sandbox.kill(fork.sandbox_id)
    assert made.kill()
    lib.Secret.create("token", "value")
    assert lib.Secret.destroy("token")
    name = f"built{lib.prefix.lower()}"
    lib.Template.build(torpor.Template().from_template("slim"), name)
    assert lib.Template.exists(name)


def test_a_volume_remembers_its_server(lib, monkeypatch):
    server = {"api_url": os.environ["TORPOR_URL"], "api_key": os.environ["TORPOR_API_KEY"]}
    monkeypatch.delenv("TORPOR_URL")
    monkeypatch.delenv("TORPOR_API_KEY")
    volume = lib.Volume.create("notes", **server)
    volume.write_file("/note", "written")
    assert lib.Volume.connect(volume.volume_id, **server).read_file("/note") == "written"
    bound = lib.drive(getattr(torpor.E2B(**server), lib.prefix + "Volume"))
    assert bound(volume.volume_id, volume.name, volume.token).exists("/note")
    assert bound.destroy(volume.volume_id)


@pytest.mark.parametrize(
    ("variable", "value", "exception", "message"),
    [
        ("TORPOR_URL", "", torpor.InvalidArgumentException, "TORPOR_URL is not set"),
        ("TORPOR_URL", "localhost:7700", torpor.InvalidArgumentException, "must look like"),
        ("TORPOR_API_KEY", "", torpor.AuthenticationException, "TORPOR_API_KEY is not set"),
    ],
)
def test_nothing_falls_back_on_e2b(lib, monkeypatch, variable, value, exception, message):
    monkeypatch.setenv(variable, value)
    for call in (
        lambda: lib.Sandbox.create(),
        lambda: lib.Sandbox.connect("id"),
        lambda: lib.Sandbox.get_or_create("name"),
        lambda: lib.Sandbox.list(),
        lambda: lib.Sandbox.kill("id"),
        lambda: lib.Template.exists("slim"),
        lambda: lib.Secret.list(),
        lambda: lib.Volume.list(),
        lambda: lib.Client(),
    ):
        with pytest.raises(exception, match=message):
            call()


def test_only_a_refusal_by_the_rate_quota_is_repeated(lib):
    key = os.environ["RATE_LIMITED_KEY"]
    with pytest.raises(torpor.RateLimitException):
        [lib.Client(api_key=key, retries=0).call(operations.get_server()) for _ in range(1000)]
    assert lib.Client(api_key=key).call(operations.get_server()).team.endswith("slow")

    requests = []

    class Gateway(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_error(504)

    with http.server.HTTPServer(("127.0.0.1", 0), Gateway) as gateway:
        threading.Thread(target=gateway.serve_forever, args=[0.01], daemon=True).start()
        client = lib.Client(api_url=f"http://127.0.0.1:{gateway.server_port}")
        with pytest.raises(torpor.SandboxException, match="504"):
            client.call(operations.exec("name", models.CommandRequest(line="true")))
        gateway.shutdown()
    assert len(requests) == 1


def test_an_answer_may_gain_fields():
    assert operations.get_port("name", 80).parse('{"url": "u", "private": false, "new": 1}').url == "u"


def test_every_public_method_was_called(lib):
    assert lib.uncalled() == set()
