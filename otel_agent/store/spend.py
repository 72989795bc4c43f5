"""What the processes of one user on this machine have spent, by day. It holds no content."""

import os
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

_TABLE = """CREATE TABLE IF NOT EXISTS spend (
    day TEXT, currency TEXT, amount REAL NOT NULL, PRIMARY KEY (day, currency)
)"""

# Held while a connection is open. SQLite's locks go wrong in a child that inherits one.
_no_fork = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_no_fork.acquire,
        after_in_parent=_no_fork.release,
        after_in_child=_no_fork._at_fork_reinit,  # type: ignore[attr-defined]
    )


def today() -> str:
    return datetime.now(UTC).date().isoformat()


def add_spend(path: Path, currency: str, amount: float, wait: float) -> float:
    """Add `amount` to today (UTC) and return the day's total. Raises OSError or sqlite3.Error."""
    key = today(), currency
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    with _no_fork, closing(sqlite3.connect(path, timeout=wait, isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = OFF")  # only a crash of the machine can lose a write
        db.execute(_TABLE)
        db.execute("BEGIN")  # so that an error always means that nothing was added
        if amount:
            db.execute(
                "INSERT INTO spend VALUES (?, ?, ?)"
                " ON CONFLICT DO UPDATE SET amount = amount + excluded.amount",
                (*key, amount),
            )
        row = db.execute("SELECT amount FROM spend WHERE day = ? AND currency = ?", key).fetchone()
        db.execute("COMMIT")
    return float(row[0]) if row else 0.0
