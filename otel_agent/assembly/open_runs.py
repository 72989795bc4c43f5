"""The runs that are open, and when each inferred one is due to close."""

from collections import OrderedDict
from time import monotonic
from typing import TYPE_CHECKING

from otel_agent.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from otel_agent.assembly.runs import Run

AFTER_ANSWER_SECONDS = 30.0
AFTER_FAILURE_SECONDS = 90.0  # a program that was rate limited often waits a minute
AFTER_TOOL_CALL_SECONDS = 600.0
MAX_RESTING = 512
MAX_AWAITING = 4_096
MAX_OPEN = 20_000


class OpenRuns:
    """Used under the session's lock."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self.all: OrderedDict[Run, None] = OrderedDict()
        self.process: Run | None = None
        self._resting: OrderedDict[Run, float] = OrderedDict()  # each with its deadline
        self._awaiting: OrderedDict[Run, float] = OrderedDict()

    def add(self, run: "Run") -> None:
        self.all[run] = None
        if len(self.all) > MAX_OPEN:
            self._metrics.dropped("open_run", 1)
            oldest = next(other for other in self.all if other is not self.process)
            oldest.close(cut_short=True)

    def remove(self, run: "Run") -> None:
        self.all.pop(run, None)
        self.wake(run)

    def wake(self, run: "Run") -> None:
        self._resting.pop(run, None)
        self._awaiting.pop(run, None)

    def rest(self, run: "Run") -> None:
        """An inferred run has nothing in flight."""
        self.wake(run)
        if run.awaits_tools:
            self._awaiting[run] = monotonic() + AFTER_TOOL_CALL_SECONDS
            if len(self._awaiting) > MAX_AWAITING:
                self._metrics.dropped("open_run", 1)
                next(iter(self._awaiting)).close()
        else:
            may_retry = run.stopped or run.ledger.failure is not None
            wait = AFTER_FAILURE_SECONDS if may_retry else AFTER_ANSWER_SECONDS
            self._resting[run] = monotonic() + wait
            if len(self._resting) > MAX_RESTING:
                next(iter(self._resting)).close()

    def close_due(self, now: float) -> None:
        for run, deadline in [*self._resting.items(), *self._awaiting.items()]:
            if deadline <= now:
                run.close()

    def idle(self) -> list["Run"]:
        return [*self._resting, *self._awaiting]
