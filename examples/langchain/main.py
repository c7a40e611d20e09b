"""Uses a Torpor sandbox as the backend of a LangChain Deep Agent. Nothing here is specific to Torpor.

An agent made with `create_deep_agent(model, backend=backend)` calls these same methods as its tools.
"""

import time

from e2b import Sandbox, SandboxState
from langchain_e2b import E2BSandbox

SCRIPT = "/home/user/greet.py"


def main() -> None:
    with Sandbox.create() as sandbox:
        backend = E2BSandbox(sandbox=sandbox)
        backend.write(SCRIPT, 'print("hello, world")\n')
        print("before the edit:", backend.execute(f"python3 {SCRIPT}").output.strip())

        # The agent thinks for longer than the timeout. E2B would kill the sandbox here.
        sandbox.set_timeout(1)
        while (state := sandbox.get_info().state) == SandboxState.RUNNING:
            time.sleep(0.5)
        print("while the agent thinks:", state.value)

        backend.edit(SCRIPT, "world", "Torpor")
        print("after the edit:", backend.execute(f"python3 {SCRIPT}").output.strip())


if __name__ == "__main__":
    main()
