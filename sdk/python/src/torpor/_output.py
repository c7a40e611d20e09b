"""Turns a command's events into the result that E2B's commands.run gives."""

from base64 import b64decode

from e2b import CommandExitException, CommandResult, SandboxException, TimeoutException

from torpor._generated.models import CommandEvent


def result_of(events: list[CommandEvent]) -> CommandResult:
    def text(stream: str) -> str:
        return b"".join(b64decode(e.data or "") for e in events if e.type == stream).decode(errors="replace")

    last = events[-1] if events else None
    if last is None or last.exit is None:
        raise SandboxException(last.error.message if last and last.error else "the connection ended before the command")
    if last.exit.timed_out:
        raise TimeoutException("the command was killed at its timeout")
    if missed := sum(event.missed or 0 for event in events):
        raise SandboxException(f"the command exited with {last.exit.code}, and {missed} bytes of its output were lost")
    if last.exit.code != 0:
        raise CommandExitException(stdout=text("stdout"), stderr=text("stderr"), exit_code=last.exit.code, error=None)
    return CommandResult(stdout=text("stdout"), stderr=text("stderr"), exit_code=0, error=None)
