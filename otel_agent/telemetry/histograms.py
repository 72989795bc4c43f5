"""Histogram records, made in batches.

One record between two model calls runs on cold CPU caches and costs several times what it does
in a row of them. At low rates the batch is small, but it is made off the caller's thread.
"""

from collections import deque
from typing import Any

from opentelemetry.context import Context

MAX_WAITING = 512
NO_EXEMPLAR = Context()

_waiting: deque[tuple[Any, float, dict[str, str], Context]] = deque()


class Batched:
    def __init__(self, histogram: Any) -> None:
        self._record = histogram.record

    def record(self, amount: float, labels: dict[str, str], context: Context) -> None:
        _waiting.append((self._record, amount, labels, context))
        if len(_waiting) >= MAX_WAITING:
            record_waiting()


def record_waiting() -> None:
    while _waiting:
        try:
            record, amount, labels, context = _waiting.popleft()
        except IndexError:  # another thread took it
            return
        record(amount, labels, context)


def forget_inherited() -> None:
    _waiting.clear()
