"""Loaded into each Python kernel. It imports no large library: those that a cell has not imported need no care."""

import functools
import importlib
import json
import os
import random
import sys
import sysconfig
from collections.abc import Callable, Mapping
from typing import Any

from IPython.core.formatters import BaseFormatter
from IPython.display import display
from PIL import Image

from .outputs import CHART_TYPE, DATA_TYPE

# Above this many values, a result goes without its `json` or `data` form, which would take long to send.
MAX_VALUES = 1_000_000


def prepare(changes: Mapping[str, str | None], reseed: bool) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if not reseed:
        return
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if ssl := sys.modules.get("ssl"):
        ssl.RAND_add(os.urandom(48), 48)


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _as_json(value: Any) -> object:
    if isinstance(value, dict | list) and len(value) <= MAX_VALUES:
        return json.loads(json.dumps(value, allow_nan=False))
    return None


def _as_data(value: Any) -> object:
    if not _is_instance(value, "pandas", "DataFrame") or value.size > MAX_VALUES:
        return None
    return {
        str(name): json.loads(
            column.to_json(orient="values", date_format="iso", default_handler=str, double_precision=15)
        )
        for name, column in value.items()
    }


def _as_chart(value: Any) -> object:
    if not _is_instance(value, "matplotlib.figure", "Figure"):
        return None
    from .charts import describe_figure

    return describe_figure(value)


class _Formatter(BaseFormatter):
    """Adds one form to results. A value that does not convert keeps the forms that it had."""

    convert: Callable[[Any], object]
    fallback: Callable[[Any], object] | None

    def __call__(self, value: Any) -> object:
        try:
            converted = self.convert(value)
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
            converted = None
        return self.fallback(value) if converted is None and self.fallback else converted


def _show_saved_images() -> None:
    """Makes an image that is saved to a path a result of its cell, as on E2B."""
    save = Image.Image.save

    @functools.wraps(save)
    def save_and_show(image: Any, fp: Any, *args: Any, **options: Any) -> None:
        save(image, fp, *args, **options)
        if isinstance(fp, str | os.PathLike):
            display(image)

    Image.Image.save = save_and_show


def load_ipython_extension(shell: Any) -> None:
    formatters = shell.display_formatter.formatters
    for mime, convert in {"application/json": _as_json, DATA_TYPE: _as_data, CHART_TYPE: _as_chart}.items():
        formatter = _Formatter(parent=shell.display_formatter)
        formatter.convert, formatter.fallback = convert, formatters.get(mime)
        formatters[mime] = formatter
    formatters["text/plain"].max_seq_length = 0
    _show_saved_images()

    # The kernel runs as root, yet must find what a command has just installed as the default user.
    sys.path.append(sysconfig.get_path("purelib", "posix_user", {"userbase": "/home/user/.local"}))
    shell.events.register("pre_run_cell", lambda _: importlib.invalidate_caches())
