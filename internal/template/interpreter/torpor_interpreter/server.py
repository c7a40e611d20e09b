"""The HTTP server. It checks no token: Torpor's gateway has, and the port is open only on loopback."""

import asyncio
import contextlib
import json
import os
from typing import Any

from tornado import iostream, web

from . import outputs
from .context import Cell, Context
from .kernel import KernelDiedError
from .languages import LANGUAGES, Language, find_language

PORT = 49999
HOME = "/home/user"
MAX_CONTEXTS = 64
MAX_BODY_BYTES = 32 << 20
# Short enough for proxies. No shorter, since older clients restart their timeout on every line.
KEEPALIVE_SECONDS = 50


class RefusalError(web.HTTPError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(status)
        self.message = message


class Contexts:
    def __init__(self) -> None:
        self.by_id: dict[str, Context] = {}
        self._defaults: dict[str, Context] = {}

    def add(self, language: Language, cwd: str) -> Context:
        if len(self.by_id) >= MAX_CONTEXTS:
            raise RefusalError(400, f"a sandbox has at most {MAX_CONTEXTS} contexts: remove one")
        context = Context(language, cwd)
        self.by_id[context.id] = context
        return context

    def default(self, language: Language) -> Context:
        if language.name not in self._defaults or self._defaults[language.name].id not in self.by_id:
            self._defaults[language.name] = self.add(language, HOME)
        return self._defaults[language.name]

    def find(self, context_id: str) -> Context:
        if context_id not in self.by_id:
            raise RefusalError(404, f"context {context_id[:80]} was not found")
        return self.by_id[context_id]

    async def remove(self, context_id: str) -> None:
        context = self.find(context_id)
        del self.by_id[context_id]
        await context.remove()


class Handler(web.RequestHandler):
    def initialize(self, contexts: Contexts) -> None:
        self.contexts = contexts

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(error.message if isinstance(error, RefusalError) else str(error))

    def reply(self, body: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(body))

    def read_body(self) -> dict[str, Any]:
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(body := json.loads(self.request.body or "{}"), dict):
                return body
        raise RefusalError(400, "the request body must be a JSON object")


def _text(body: dict[str, Any], name: str) -> str:
    value = body.get(name)
    if not isinstance(value, str | None):
        raise RefusalError(400, f"{name} must be a string")
    return value or ""


def _language(body: dict[str, Any]) -> Language:
    name = _text(body, "language")
    if language := find_language(name):
        return language
    raise RefusalError(400, f"the language {name[:40]!r} is not supported: use one of {', '.join(LANGUAGES)}")


def _env(body: dict[str, Any]) -> dict[str, str]:
    env = body.get("env_vars") or {}
    if isinstance(env, dict) and all(
        name and "=" not in name and isinstance(value, str) and "\0" not in name + value for name, value in env.items()
    ):
        return env
    raise RefusalError(400, "env_vars must map names without '=' to strings without NUL")


class Health(Handler):
    async def get(self) -> None:
        await self.contexts.default(LANGUAGES["python"]).start()
        self.reply("OK")


class ContextList(Handler):
    def get(self) -> None:
        self.reply([context.describe() for context in self.contexts.by_id.values()])

    async def post(self) -> None:
        body = self.read_body()
        context = self.contexts.add(_language(body), os.path.join(HOME, cwd) if (cwd := _text(body, "cwd")) else HOME)
        try:
            await asyncio.to_thread(os.makedirs, context.cwd, exist_ok=True)
            await context.start()
        except (KernelDiedError, OSError, ValueError) as error:
            await self.contexts.remove(context.id)
            raise RefusalError(400, f"the context could not start: {error}") from error
        self.reply(context.describe())


class OneContext(Handler):
    async def delete(self, context_id: str) -> None:
        await self.contexts.remove(context_id)
        self.reply({})


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        await self.contexts.find(context_id).restart()
        self.reply({})


class Execute(Handler):
    _client_left = False

    def on_connection_close(self) -> None:
        self._client_left = True

    async def post(self) -> None:
        body = self.read_body()
        cell = Cell(_text(body, "code"), _env(body), self._emit, lambda: self._client_left)
        context_id = _text(body, "context_id")
        if context_id and _text(body, "language"):
            raise RefusalError(400, "give a context or a language, not both")
        context = self.contexts.find(context_id) if context_id else self.contexts.default(_language(body))

        self.set_header("Content-Type", "application/x-ndjson")
        running = asyncio.create_task(context.run(cell))
        while not running.done():
            await self._emit({"type": "keepalive"})
            await asyncio.wait([running], timeout=KEEPALIVE_SECONDS)
        running.result()
        await self._emit({"type": "end_of_execution"})

    async def _emit(self, output: outputs.Output) -> None:
        if self._client_left:
            return
        # Only ASCII is sent, because the JavaScript client breaks a character that spans two chunks.
        self.write(json.dumps(output, ensure_ascii=True) + "\n")
        with contextlib.suppress(iostream.StreamClosedError):
            await self.flush()


async def serve() -> None:
    contexts = Contexts()
    routes: dict[str, type[Handler]] = {
        "/health": Health,
        "/execute": Execute,
        "/contexts": ContextList,
        "/contexts/([^/]+)": OneContext,
        "/contexts/([^/]+)/restart": Restart,
    }
    application = web.Application([(path, handler, {"contexts": contexts}) for path, handler in routes.items()])
    application.listen(PORT, "127.0.0.1", max_body_size=MAX_BODY_BYTES)
    python = contexts.default(LANGUAGES["python"])
    # E2B lists this context from the start. Its kernel waits for the first cell.
    contexts.default(LANGUAGES["javascript"])
    await python.start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
