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
    """One snapshot of a store that holds runs. Any trouble with it becomes a plain message."""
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
    """For a hint, so that the command which it offers reads the same store."""
    return f" --store {shlex.quote(option)}" if option else ""
