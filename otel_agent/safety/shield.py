"""Keep our own failures from the program: each is counted, and logged the first time."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from otel_agent.records.guard_errors import GuardError
from otel_agent.safety.signals import raised_by_signal_handler

MAX_WARNINGS = 256

logger = logging.getLogger("otel_agent")
failures: Counter[str] = Counter()  # by the function that failed
last_failure: list[Exception] = []  # for tests, which fail on any
_warned: set[str] = set()

P = ParamSpec("P")
R = TypeVar("R")


def warn_once(key: str, message: str, level: int = logging.WARNING) -> None:
    if key not in _warned and len(_warned) < MAX_WARNINGS:
        _warned.add(key)
        logger.log(level, "otel_agent: %s", message)


def pass_on_interruption(error: Exception) -> None:
    """Call this first in any broad `except`. What a signal handler raised is the program's."""
    if raised_by_signal_handler(error):
        raise error


def absorb(where: str, error: Exception) -> None:
    pass_on_interruption(error)
    failures[where] += 1
    if failures[where] == 1:
        last_failure[:] = [error]
        # No message or traceback: either may quote a prompt, and logs are often exported.
        logger.warning(
            "otel_agent: internal error (%s) in %s; the program goes on, and its telemetry may "
            "be incomplete. The otel_agent logger has the traceback at level DEBUG.",
            type(error).__name__,
            where,
        )
        logger.debug("otel_agent: traceback", exc_info=error)


def shielded(function: Callable[P, R]) -> Callable[P, R | None]:
    """Return None where `function` would have raised, unless a guard or a signal stopped it."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return function(*args, **kwargs)
        except GuardError:
            raise
        except Exception as error:
            absorb(function.__qualname__, error)
            return None

    return call
