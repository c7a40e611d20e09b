"""Lets one suite drive the sync and the async client, and notes which methods it calls."""

import asyncio
import importlib.metadata
import inspect
import json
import os
import threading
import time
import urllib.error
import urllib.request

NEWEST = tuple(map(int, importlib.metadata.version("e2b").split("."))) > (2, 9, 0)

# The classes whose every public method must be called, less "Async".
KINDS = {"Sandbox", "Filesystem", "Commands", "Pty", "Git", "CommandHandle", "CommandInputHandle", "WatchHandle"}


def http(url, data=None, method=None, headers=None):
    request = urllib.request.Request(url, data, headers or {}, method=method)
    try:
        with urllib.request.urlopen(request, timeout=120) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def torpor(sandbox_id, action=""):
    """Calls Torpor's own API."""
    url = f"{os.environ['TORPOR_URL']}/torpor/v1/sandboxes/{sandbox_id}/{action}".rstrip("/")
    headers = {"Authorization": f"Bearer {os.environ['TORPOR_API_KEY']}", "Content-Type": "application/json"}
    status, body = http(url, b"{}" if action else None, headers=headers)
    assert status in (200, 404), body
    return json.loads(body) if status == 200 else None


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def kind_of(target):
    return (target if inspect.isclass(target) else type(target)).__name__.removeprefix("Async")


class Client:
    def __init__(self, is_async, hibernate):
        self.is_async = is_async
        self.hibernate = hibernate
        self.hibernations = 0
        self.public = set()
        self.called = set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def drive(self, value, sandbox_id=None):
        if isinstance(value, list):
            return [self.drive(item, sandbox_id) for item in value]
        kind = kind_of(value)
        if kind not in KINDS and not kind.endswith("Paginator"):
            return value
        if kind in KINDS:
            owner = value if inspect.isclass(value) else type(value)
            self.public |= {
                f"{kind}.{name}" for name in dir(owner) if name[0] != "_" and callable(getattr(owner, name))
            }
        if kind == "Sandbox" and not inspect.isclass(value):
            sandbox_id = value.sandbox_id
        return Driven(self, value, sandbox_id)

    def call(self, function, args, kwargs):
        if not self.is_async:
            return function(*args, **kwargs)

        async def on_loop():
            result = function(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return asyncio.run_coroutine_threadsafe(on_loop(), self._loop).result()

    def before(self, name, sandbox_id):
        if not (self.hibernate and sandbox_id and (sandbox := torpor(sandbox_id, "hibernate"))):
            return
        assert sandbox["state"] == "hibernated"
        self.hibernations += 1
        if name in ("wait", "close"):  # these send no request, so nothing else would wake it
            torpor(sandbox_id, "resume")


class Driven:
    """Stands for one of the client's objects. Its methods block, also those that are coroutines."""

    def __init__(self, client, target, sandbox_id):
        self.client, self.target, self._sandbox_id = client, target, sandbox_id

    def __getattr__(self, name):
        value = getattr(self.target, name)
        if not callable(value):
            return self.client.drive(value, self._sandbox_id)

        def method(*args, **kwargs):
            self.client.called.add(f"{kind_of(self.target)}.{name}")
            self.client.before(name, self._sandbox_id)
            return self.client.drive(self.client.call(value, args, kwargs), self._sandbox_id)

        return method
