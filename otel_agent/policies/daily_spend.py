"""The day's spend, which the processes on one machine share through a small table."""

import logging
import os
import sqlite3
from collections.abc import Callable
from functools import cache
from pathlib import Path

from otel_agent.safety.locks import new_lock
from otel_agent.safety.shield import pass_on_interruption, warn_once
from otel_agent.store.database import store_path
from otel_agent.store.spend import add_spend, today

# A call waits this long for another process, and then not at all until the table is free again.
WAIT_SECONDS = 0.2

Later = Callable[[Callable[[], object]], None]

_lock = new_lock()


class DailySpend:
    def __init__(self, path: Path, currency: str) -> None:
        self._path, self._currency = path, currency
        self._known = "", 0.0  # the day and total that the table last gave
        self._unwritten = 0.0
        self._busy = self._will_retry = False

    def add(self, amount: float, later: Later) -> float:
        """Returns the day's total. `later` is given a retry if the table is locked."""
        with _lock:
            self._unwritten += amount
            try:
                wait = 0 if self._busy else WAIT_SECONDS
                total = add_spend(self._path, self._currency, self._unwritten, wait)
                self._known, self._unwritten, self._busy = (today(), total), 0.0, False
                return total
            except (OSError, sqlite3.Error) as error:
                pass_on_interruption(error)
                self._busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                problem = str(error)
            if self._busy:
                if self._unwritten and not self._will_retry:
                    self._will_retry = True
                    later(lambda: self._retry(later))
                day, total = self._known
                total = (total if day == today() else 0.0) + self._unwritten
            else:
                total = self._unwritten = 0.0
        if self._busy:
            effect = "The last known total applies until it is free."
            warn_once("daily spend busy", f"another process holds {self._path}. {effect}")
        else:
            message = f"OTEL_AGENT_MAX_DAILY_COST: cannot use {self._path} ({problem})."
            warn_once("daily spend", f"{message} This guard is OFF until it can.", logging.ERROR)
        return total

    def _retry(self, later: Later) -> None:
        self._will_retry = False
        self.add(0.0, later)


_table = cache(DailySpend)
if hasattr(os, "register_at_fork"):  # the parent will write what it has not written yet
    os.register_at_fork(after_in_child=_table.cache_clear)


def daily_spend(currency: str) -> DailySpend:
    # It is not beside the chosen store, so programs with stores of their own share one budget.
    return _table(store_path(None).with_name("spend.db"), currency)
