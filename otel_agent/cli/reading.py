"""Open the store for a command that reads it."""

import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from otel_agent.store.database import StoreError, snapshot
from otel_agent.store.search import has_runs


@contextmanager
def reading(store: Path) -> Iterator[sqlite3.Connection]:
    """Yield a snapshot of the store, or exit with a plain message if it is empty or unreadable."""
    try:
        if store.exists():
            with snapshot(store) as db:
                if has_runs(db):
                    yield db
                    return
    except StoreError as error:
        raise click.ClickException(str(error)) from error
    except UnicodeEncodeError as error:
        raise click.ClickException(f"{error.object!r} is not valid text; type it again") from error
    raise click.ClickException(
        f"no runs are stored in {store} yet.\n"
        "Record some with `otel-agent run python agent.py`, or try `otel-agent demo`."
    )


def store_words(option: str | None) -> str:
    """The `--store` option to add to a suggested command, so that it reads the same store."""
    return f" --store {shlex.quote(option)}" if option else ""
