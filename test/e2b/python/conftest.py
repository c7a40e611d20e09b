import uuid

import e2b
import e2b_code_interpreter
import pytest
from driver import NEWEST, Client


def pytest_addoption(parser):
    parser.addoption("--async", dest="is_async", action="store_true", help="drive the async client")
    parser.addoption("--hibernate", action="store_true", help="hibernate the sandbox before every call")


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not item.get_closest_marker("year_old" if NEWEST else "newest")]
    items.sort(key=lambda item: item.path.name == "test_completeness.py")


@pytest.fixture(scope="session")
def client(request):
    return Client(request.config.option.is_async, request.config.option.hibernate)


@pytest.fixture(scope="session")
def sandboxes(client):
    """The Sandbox class."""
    return client.drive(e2b.AsyncSandbox if client.is_async else e2b.Sandbox)


@pytest.fixture(scope="session")
def sandbox(sandboxes):
    """A sandbox for the tests that leave its state alone."""
    shared = sandboxes.create(timeout=3600, envs={"FROM_CREATE": "é 1"})
    yield shared
    shared.kill()


@pytest.fixture(scope="session")
def interpreter(client):
    sandboxes = client.drive(e2b_code_interpreter.AsyncSandbox if client.is_async else e2b_code_interpreter.Sandbox)
    shared = sandboxes.create(timeout=3600, envs={"FROM_CREATE": "é 1"})
    yield shared
    shared.kill()


@pytest.fixture
def create(sandboxes):
    made = []

    def create(*args, **options):
        made.append(sandboxes.create(*args, **options))
        return made[-1]

    yield create
    for sandbox in made:
        sandboxes.kill(sandbox.sandbox_id)


@pytest.fixture
def unique():
    return uuid.uuid4().hex[:12]


@pytest.fixture
def folder(unique):
    return f"/home/user/{unique}"
