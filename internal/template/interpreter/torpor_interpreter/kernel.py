"""One Jupyter kernel process."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.manager import AsyncKernelManager

STATE_DIR = Path("/run/torpor-interpreter")
START_SECONDS = 120
# How often a running cell checks on its kernel and its client. An idle kernel has no timer.
TICK_SECONDS = 0.25
# A signal that comes before the cell's first line has begun is lost, so it is sent again.
INTERRUPT_SECONDS = 2

Message = dict[str, Any]


class KernelDiedError(Exception):
    pass


class Kernel:
    def __init__(self, manager: AsyncKernelManager, client: AsyncKernelClient) -> None:
        self._manager = manager
        self._client = client
        self._cells: dict[str, asyncio.Queue[Message]] = {}
        # Reading all the time keeps what background threads print from filling the sockets.
        self._readers = [asyncio.create_task(self._read(get)) for get in (client.get_iopub_msg, client.get_shell_msg)]

    @classmethod
    async def start(cls, name: str, cwd: str, env: Mapping[str, str]) -> "Kernel":
        path = STATE_DIR / uuid.uuid4().hex
        manager = AsyncKernelManager(
            kernel_name=f"torpor-{name}", transport="ipc", ip=str(path), connection_file=f"{path}.json"
        )
        await manager.start_kernel(cwd=cwd, env={"MPLCONFIGDIR": "/var/cache/matplotlib", **env})
        client = manager.client()
        client.start_channels(stdin=False, hb=False, control=False)
        try:
            await client.wait_for_ready(timeout=START_SECONDS)
        except RuntimeError as error:
            client.stop_channels()
            await manager.shutdown_kernel(now=True)
            raise KernelDiedError(f"the {name} kernel did not start: see /var/log/torpor-interpreter.log") from error
        return cls(manager, client)

    async def alive(self) -> bool:
        return bool(await self._manager.is_alive())

    async def stop(self) -> None:
        for reader in self._readers:
            reader.cancel()
        await asyncio.wait(self._readers)
        self._client.stop_channels()
        await self._manager.shutdown_kernel(now=True)

    async def run(self, code: str, abandoned: Callable[[], bool], silent: bool = False) -> AsyncIterator[Message]:
        """Yields a cell's messages until it ends, and interrupts it once it is abandoned."""
        cell_id = self._client.execute(code, silent=silent, allow_stdin=False, stop_on_error=False)
        messages = self._cells[cell_id] = asyncio.Queue()
        clock = asyncio.get_running_loop().time
        next_interrupt = clock() + TICK_SECONDS
        try:
            while True:
                if abandoned() and clock() >= next_interrupt and await self.alive():
                    await self._manager.interrupt_kernel()
                    next_interrupt = clock() + INTERRUPT_SECONDS
                with contextlib.suppress(TimeoutError):
                    message = await asyncio.wait_for(messages.get(), TICK_SECONDS)
                    if message["content"].get("execution_state") == "idle":
                        return
                    yield message
                    continue
                if not await self.alive():
                    raise KernelDiedError("the kernel ended, perhaps for lack of memory, and its variables are lost")
        finally:
            del self._cells[cell_id]

    async def _read(self, get: Callable[[], Awaitable[Message]]) -> None:
        while True:
            message = await get()
            if (cell := self._cells.get(message["parent_header"].get("msg_id"))) is not None:
                cell.put_nowait(message)
