"""Flush the providers within a time limit, which their exporters do not keep to themselves."""

import atexit
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from time import monotonic
from typing import Any

from opentelemetry import trace

from otel_agent.capture.session import Session

Work = Callable[[], object]


def providers(session: Session) -> list[Any]:
    """Those of the tracer, meter and logger providers that are real."""
    setup, meters = session.setup, session.metrics.provider
    # The module lost its underscore in 1.46, and the old name warns.
    logs = sys.modules.get("opentelemetry.logs") or sys.modules.get("opentelemetry._logs")
    found = (
        setup.tracer_provider or trace.get_tracer_provider(),
        getattr(meters, "_real_meter_provider", None) or meters,
        setup.logger_provider or (logs and logs.get_logger_provider()),
    )
    return [provider for provider in found if hasattr(provider, "force_flush")]


def in_new_thread(work: Work) -> None:
    threading.Thread(target=work, name="otel_agent flush", daemon=True).start()


def standby_threads(count: int) -> Callable[[Work], None]:
    """For work at exit, when Python 3.12 starts no more threads. Each takes one piece."""
    queue: SimpleQueue[Work] = SimpleQueue()
    for _ in range(count):
        in_new_thread(lambda: queue.get()())
    return queue.put


def export(session: Session, timeout: float, start: Callable[[Work], None] = in_new_thread) -> bool:
    deadline = monotonic() + timeout

    def flush_in_background(provider: Any) -> threading.Event:
        def flush() -> None:
            try:
                flushed.append(provider.force_flush(timeout * 1000) is not False)
            except Exception:  # the SDK raises for an export that failed, and has logged why
                flushed.append(False)
            ended.set()

        ended = threading.Event()
        start(flush)
        return ended

    flushed: list[bool] = []
    waits = [flush_in_background(provider) for provider in providers(session)]
    stored = session.store is None or session.store.flush(timeout)
    for ended in waits:
        ended.wait(max(deadline - monotonic(), 0))
    return stored and flushed == [True] * len(waits)


def skip_shutdown_at_exit(session: Session, *, exported: bool) -> None:
    """The SDK's own handlers would wait for a dead endpoint again, and with no limit of ours."""
    for provider in providers(session):
        # Once their queues are empty, only the meter provider still has something to send.
        if exported and not hasattr(provider, "get_meter"):
            continue
        for name in ("_atexit_handler", "_at_exit_handler"):
            if (handler := getattr(provider, name, None)) is not None:
                atexit.unregister(handler)
