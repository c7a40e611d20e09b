"""Runs in the sandbox. Its database and its open transaction exist only in this process's memory."""

import sqlite3

database = sqlite3.connect(":memory:")
database.execute("CREATE TABLE customers (email TEXT)")
database.executemany("INSERT INTO customers VALUES (?)", ((f"user{n % 880}@example.com",) for n in range(1000)))
database.commit()

deleted = database.execute("DELETE FROM customers WHERE rowid NOT IN (SELECT MIN(rowid) FROM customers GROUP BY email)")
print(f"plan: delete {deleted.rowcount} duplicates among 1000 customers")

if input().strip().lower() in ("y", "yes"):
    database.commit()
    outcome = "committed"
else:
    database.rollback()
    outcome = "rolled back"
(remaining,) = database.execute("SELECT COUNT(*) FROM customers").fetchone()
print(f"{outcome}: {remaining} customers remain")
