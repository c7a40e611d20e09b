"""An agent that plans a change, waits for a person to approve it, and then carries it out."""

from pathlib import Path

from e2b import Sandbox


def main() -> None:
    sandbox = Sandbox.create()
    print(f"sandbox: {sandbox.sandbox_id}")
    sandbox.files.write("worker.py", Path(__file__).with_name("worker.py").read_text())

    # Step one. The worker keeps its plan in memory and waits on its standard input.
    worker = sandbox.commands.run("python3 -u worker.py", background=True, stdin=True, timeout=0)
    plan = ""
    for stdout, _, _ in worker:
        plan += stdout or ""
        if plan.endswith("\n"):
            break
    print(plan, end="")

    # A command that a client is waiting on keeps its sandbox awake, so stop listening.
    worker.disconnect()
    answer = input("approve? [y/N] ")

    # Step two, minutes or days later. The first call wakes the sandbox, with the same worker in it.
    worker = sandbox.commands.connect(worker.pid, timeout=0)
    sandbox.commands.send_stdin(worker.pid, answer + "\n")
    print(worker.wait().stdout, end="")
    sandbox.kill()


if __name__ == "__main__":
    main()
