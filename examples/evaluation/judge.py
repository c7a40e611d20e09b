"""Runs in the sandbox. Builds a database in memory, then judges one SQL script that should speed up a query."""

import os
import sqlite3
from pathlib import Path

QUERY = "SELECT COUNT(*), SUM(cents) FROM orders WHERE customer = 42"

database = sqlite3.connect(":memory:")
database.execute("CREATE TABLE orders (customer INTEGER, cents INTEGER)")
database.executemany("INSERT INTO orders VALUES (?, ?)", ((n % 1000, n % 97) for n in range(100_000)))
database.commit()


def run_query() -> tuple[object, int]:
    """Returns the answer and the steps that SQLite took, which unlike time do not vary between runs."""
    steps = 0

    def count() -> None:
        nonlocal steps
        steps += 1

    database.set_progress_handler(count, 100)
    answer = database.execute(QUERY).fetchone()
    database.set_progress_handler(None, 0)
    return answer, 100 * steps


def judge(script: str) -> str:
    try:
        database.executescript(script)
        answer, steps = run_query()
    except sqlite3.Error as error:
        return f"failed: {error}"
    if answer != right_answer:
        return "failed: the answer changed"
    return f"passed: {steps} steps, from {baseline_steps}"


right_answer, baseline_steps = run_query()
os.mkfifo("verdict")
os.mkfifo("candidate")
Path("verdict").write_text(judge(Path("candidate").read_text()) + "\n")
