"""A context: a kernel whose variables last from cell to cell."""

import asyncio
import os
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from . import outputs
from .kernel import STATE_DIR, Kernel, KernelDiedError
from .languages import Language

_IDENTITY = "TORPOR_IDENTITY"
_SHELL_VARIABLES = ("_", "OLDPWD", "PWD", "SHLVL")


@dataclass
class Cell:
    code: str
    env: dict[str, str]
    emit: Callable[[outputs.Output], Awaitable[None]]
    # Says whether the client has left, which is how it asks for an interrupt.
    abandoned: Callable[[], bool]


def _read_sandbox() -> tuple[str, dict[str, str]]:
    """Returns the identity and the variables that were recorded at the last boot or fork."""
    entries = (os.fsdecode(entry).partition("=") for entry in (STATE_DIR / "environment").read_bytes().split(b"\0"))
    env = {name: value for name, _, value in entries if name and name not in _SHELL_VARIABLES}
    return env.pop(_IDENTITY), env


class Context:
    def __init__(self, language: Language, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        # Cells take turns. Stopping the kernel waits for no turn, so that it can end a stuck cell.
        self._turn = asyncio.Lock()
        # Guards the fields below.
        self._changing = asyncio.Lock()
        self._kernel: Kernel | None = None
        self._removed = False
        # What the kernel was last told.
        self._identity = ""
        self._env: dict[str, str] = {}

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language.name, "cwd": self.cwd}

    async def start(self) -> Kernel:
        """Returns the kernel, and first starts one if there is none alive."""
        async with self._changing:
            if self._removed:
                raise KernelDiedError("the context was removed")
            if self._kernel is None or not await self._kernel.alive():
                await self._stop()
                self._identity, self._env = _read_sandbox()
                self._kernel = await Kernel.start(self.language.name, self.cwd, self._env)
            return self._kernel

    async def restart(self) -> None:
        async with self._changing:
            await self._stop()
        await self.start()

    async def remove(self) -> None:
        async with self._changing:
            self._removed = True
            await self._stop()

    async def run(self, cell: Cell) -> None:
        async with self._turn:
            try:
                kernel = await self.start()
                await self._prepare(kernel, cell)
                if cell.abandoned():
                    return
                async for message in kernel.run(cell.code, cell.abandoned):
                    if output := outputs.translate(message["msg_type"], message["content"]):
                        await cell.emit(output)
            except (KernelDiedError, OSError) as error:
                await cell.emit(outputs.error("KernelDied", str(error)))

    async def _prepare(self, kernel: Kernel, cell: Cell) -> None:
        """Gives the kernel the cell's variables, takes away the last cell's, and reseeds it after a fork."""
        identity, env = _read_sandbox()
        env |= cell.env
        changes = {name: env.get(name) for name in env | self._env if env.get(name) != self._env.get(name)}
        if changes or identity != self._identity:
            code = self.language.prepare(changes, identity != self._identity)
            async for _ in kernel.run(code, abandoned=lambda: False, silent=True):
                pass
            self._identity, self._env = identity, env

    async def _stop(self) -> None:
        kernel, self._kernel = self._kernel, None
        if kernel is not None:
            await kernel.stop()
