"""Work that no call has to wait for, such as histogram records and the spans of inferred runs.

Our own thread does it every second, and a flush does it at once. Work that is done in a batch also
costs less than between two model calls, because the CPU's caches are warm.
"""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from otel_agent.safety.shield import absorb

# Past this, as with a very slow span processor, each model call does a share of the work.
MAX_WAITING = 10_000
_SHARE = 8  # more jobs than one call adds


class Backlog:
    def __init__(self) -> None:
        self._jobs: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        # One thread works at a time, so a flush also waits for a job that is half done.
        self.turn = threading.RLock()
        self._draining = False

    def __len__(self) -> int:
        return len(self._jobs)

    def add(self, work: Callable[..., object], *arguments: Any) -> None:
        """A job ends one span at most, so that a limit on jobs is a limit on spans."""
        self._jobs.append((work, arguments))

    def help_if_behind(self) -> None:
        if len(self._jobs) > MAX_WAITING:
            self._work(_SHARE)

    def drain(self, limit: Callable[[], int] | None = None) -> bool:
        """Do up to `limit()` jobs, or all. Returns whether more are left for this thread to do."""
        with self.turn:
            if self._draining:  # a span processor has asked for a flush from inside a job
                return False
            try:
                self._draining = True
                self._work(limit() if limit else -1)
            finally:
                self._draining = False
        return bool(self._jobs)

    def _work(self, count: int) -> None:
        while count:
            try:
                work, arguments = self._jobs.popleft()
            except IndexError:
                return
            count -= 1
            try:
                work(*arguments)
            except Exception as error:
                absorb(work.__qualname__, error)
