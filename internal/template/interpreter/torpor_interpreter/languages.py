"""What differs between the languages, each of which has its own Jupyter kernel."""

import json
import os
import secrets
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass

# A value of None removes the variable.
Changes = Mapping[str, str | None]


@dataclass(frozen=True)
class Language:
    name: str
    # Returns the code that changes a kernel's variables and, if asked, reseeds its random generators.
    prepare: Callable[[Changes, bool], str]


def _prepare_python(changes: Changes, reseed: bool) -> str:
    return f"__import__('torpor_interpreter.extension').extension.prepare({dict(changes)!r}, {reseed})"


def _prepare_node(changes: Changes, reseed: bool) -> str:
    return f"globalThis[Symbol.for('torpor')].prepare({json.dumps(changes)}, {json.dumps(reseed)})"


def _prepare_bash(changes: Changes, reseed: bool) -> str:
    lines = [
        f"unset {shlex.quote(name)}" if value is None else f"export {_bash_word(f'{name}={value}')}"
        for name, value in changes.items()
    ]
    if reseed:
        lines.append(f"RANDOM={secrets.randbits(31)}")
    return "\n".join(lines)


def _prepare_r(changes: Changes, reseed: bool) -> str:
    lines = [
        f"Sys.unsetenv({_r_text(name)})"
        if value is None
        else f"do.call(Sys.setenv, stats::setNames(list({_r_text(value)}), {_r_text(name)}))"
        for name, value in changes.items()
    ]
    if reseed:
        lines.append(f"set.seed({secrets.randbits(31)})")
    return "\n".join(lines)


def _r_text(text: str) -> str:
    return '"' + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + '"'


def _bash_word(text: str) -> str:
    """Quotes text for a terminal, where a raw tab or control character would be acted on."""
    return (
        "$'"
        + "".join(chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\x{byte:02x}" for byte in os.fsencode(text))
        + "'"
    )


LANGUAGES = {
    language.name: language
    for language in (
        Language("python", _prepare_python),
        Language("bash", _prepare_bash),
        Language("javascript", _prepare_node),
        Language("typescript", _prepare_node),
        Language("r", _prepare_r),
    )
}
_ALIASES = {"": "python", "js": "javascript", "ts": "typescript"}


def find_language(name: str) -> Language | None:
    name = name.strip().lower()
    return LANGUAGES.get(_ALIASES.get(name, name))
