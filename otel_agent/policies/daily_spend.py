"""The day's spend, for the daily budget. It is read and written outside the session's lock."""

import logging

from otel_agent.safety.shield import warn_once
from otel_agent.settings.definitions import Settings


def spend_today(settings: Settings, amount: float = 0.0) -> float:
    """Add `amount` and return the total, which is 0 where the table is unavailable."""
    import sqlite3

    from otel_agent.store.database import store_path
    from otel_agent.store.spend import add_spend

    if settings.replay is not None:
        return 0.0
    # Not beside the chosen store: programs with stores of their own share one budget.
    path = store_path(None).with_name("spend.db")
    try:
        return add_spend(path, settings.currency, amount)
    except (OSError, sqlite3.Error) as error:
        message = f"OTEL_AGENT_MAX_DAILY_COST: cannot use {path} ({error}). This guard is OFF"
        warn_once("daily spend", f"{message} until it can.", logging.ERROR)
        return 0.0
