"""A Jupyter kernel for JavaScript and TypeScript, whose cells run in a Node.js process."""

import contextlib
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel
from traitlets import Bool


class NodeKernel(Kernel):
    implementation = "torpor-node"
    implementation_version = "1"
    banner = "Node.js"
    language_info = {"name": "javascript", "mimetype": "text/javascript", "file_extension": ".js"}  # noqa: RUF012
    typescript = Bool(False).tag(config=True)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Replies have a pipe of their own, so that nothing a child process prints can pass for one.
        replies, worker_end = os.pipe()
        self._replies = os.fdopen(replies, "rb")
        self._worker = subprocess.Popen(
            ["node", Path(__file__).with_name("node_worker.mjs"), str(worker_end)],
            stdin=subprocess.PIPE,
            pass_fds=[worker_end],
        )
        os.close(worker_end)
        # The worker is in this process group, and a signal would end it until it has its handler.
        self._replies.readline()

    def pre_handler_hook(self) -> None:
        """Leaves SIGINT ignored here. The worker gets the same signal, and ends the cell."""

    def post_handler_hook(self) -> None:
        """Has nothing to restore."""

    async def do_execute(self, code: str, silent: bool, *_: Any, **__: Any) -> dict[str, Any]:
        assert self._worker.stdin
        request = json.dumps({"code": code, "typescript": self.typescript and not silent})
        # If the worker has ended since the last cell, so have its replies.
        with contextlib.suppress(BrokenPipeError):
            self._worker.stdin.write(request.encode() + b"\n")
            self._worker.stdin.flush()
        reply = {"status": "ok", "execution_count": self.execution_count}
        for line in self._replies:
            kind, content = json.loads(line)
            if kind == "done":
                return reply
            if kind == "error":
                reply |= {"status": "error", **content}
            if kind == "execute_result":
                content |= {"execution_count": self.execution_count, "metadata": {}}
            if not silent:
                self.send_response(self.iopub_socket, kind, content)
        os._exit(1)  # The worker has ended, and with it all that this kernel held.


if __name__ == "__main__":
    IPKernelApp.launch_instance(kernel_class=NodeKernel)
