"""Turns the async classes on standard input into sync ones."""

import re
import sys

REPLACEMENTS = {
    r"\A\"\"\".*\n": "",
    r"from asyncio import": "from time import",
    r"\b(async|await) ": "",
    r"\bAsync(?=[A-Z])": "",
    r"\bclient_async\b": "client_sync",
    r"\.a(close|read|iter_bytes)\(": r".\1(",
}

source = sys.stdin.read()
for pattern, replacement in REPLACEMENTS.items():
    source = re.sub(pattern, replacement, source)
print(f"# {sys.argv[1]}\n{source}")
