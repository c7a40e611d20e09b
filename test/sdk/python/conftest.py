"""Lets one suite drive the sync and the async classes, and notes which methods it calls."""

import asyncio
import inspect

import pytest

import torpor


class Driven:
    """Wraps a class or an object of the library, so that each call of it has ended when it returns."""

    def __init__(self, target, runner, called):
        vars(self).update(target=target, runner=runner, called=called)

    def __getattr__(self, name):
        owner = self.target if inspect.isclass(self.target) else type(self.target)
        self.called.add(f"{owner.__name__}.{name}")
        return self.wrap(getattr(self.target, name))

    def __call__(self, *args, **kwargs):
        args = [arg.target if isinstance(arg, Driven) else arg for arg in args]
        return self.wrap(self.target(*args, **kwargs))

    def __next__(self):
        return self.wrap(anext(self.target) if inspect.isasyncgen(self.target) else next(self.target))

    def wrap(self, value):
        if inspect.isawaitable(value):

            async def wait(awaitable):
                return await awaitable

            value = self.runner.run(wait(value))
        kind = type(value)
        has_calls = kind.__name__.removeprefix("Async") in {*KINDS, "Commands", "Filesystem", "SandboxPaginator"}
        if has_calls and not isinstance(value, torpor._call.Model):
            return Driven(value, self.runner, self.called)
        if callable(value) or inspect.isasyncgen(value):
            return Driven(value, self.runner, self.called)
        return value


KINDS = ("Sandbox", "Thread", "Client", "Volume")


class Library:
    def __init__(self, prefix, runner):
        self.prefix, self.runner, self.called = prefix, runner, set()

    def __getattr__(self, name):
        return self.drive(getattr(torpor, self.prefix + name))

    def drive(self, target):
        return Driven(target, self.runner, self.called)

    def uncalled(self):
        classes = [getattr(torpor, self.prefix + kind) for kind in KINDS]
        return {f"{c.__name__}.{name}" for c in classes for name in vars(c) if name[0] != "_"} - self.called


@pytest.fixture(scope="module", params=["", "Async"], ids=["sync", "async"])
def lib(request):
    with asyncio.Runner() as runner:
        yield Library(request.param, runner)
