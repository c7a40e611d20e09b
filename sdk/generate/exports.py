"""Prints a module that passes on E2B's types, errors and helpers, so that a program can import them all from torpor."""

import sys

import e2b

# The library has its own of these.
REPLACED = {"E2B"} | {prefix + name for prefix in ("", "Async") for name in ("Sandbox", "Secret", "Template", "Volume")}
# These default to E2B's cloud.
WITHHELD = {"ApiClient", "ConnectionConfig", "VolumeConnectionConfig", "client"}

names = sorted(name for name in set(e2b.__all__) - REPLACED - WITHHELD if not name.endswith("Paginator"))
print(f"# {sys.argv[1]}\n\nfrom e2b import {', '.join(names)}\n\n__all__ = {names!r}")
