"""Flush the providers within a time limit, since their exporters ignore the one they are given."""

import atexit
import sys
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from time import monotonic
from traceback import walk_stack
from typing import Any

from opentelemetry import trace

from otel_agent.capture.session import Session

Work = Callable[[], object]
_USUAL_QUEUE = 2_048  # the SDK's default, for a span processor whose queue we cannot see
_PATIENCE_SECONDS = 5.0
_PAUSE_SECONDS = 0.05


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


class StandbyThreads:
    """Threads that each wait for one piece of work at exit, when Python 3.12 starts no more."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._queue: SimpleQueue[Work] = SimpleQueue()
        for _ in range(count):
            in_new_thread(lambda: self._queue.get()())

    def start(self, work: Work) -> None:
        self._queue.put(work)

    def dismiss(self) -> None:
        for _ in range(self._count):
            self.start(lambda: None)


def _room_for_spans(provider: Any) -> int:
    """Half of what the SDK's queue can still take. The other half is for the program's spans."""
    processors = getattr(getattr(provider, "_active_span_processor", None), "_span_processors", ())
    queues: list[Any] = [
        getattr(getattr(each, "_batch_processor", None), "_queue", None) for each in processors
    ]
    rooms = [queue.maxlen - len(queue) for queue in queues if getattr(queue, "maxlen", None)]
    return (min(rooms, default=_USUAL_QUEUE // 2) + 1) // 2


def flush_backlog(session: Session, deadline: float) -> bool:
    """Do all of it, exporting whenever the SDK's queue fills up. False if time ran out."""
    provider: Any = session.setup.tracer_provider or trace.get_tracer_provider()
    backlog, room = session.backlog, partial(_room_for_spans, provider)
    if not backlog.turn.acquire(timeout=max(deadline - monotonic(), 0)):
        return False
    try:
        while backlog.drain(room):
            if monotonic() > deadline:
                return False
            if len(backlog) > room() and hasattr(type(provider), "force_flush"):
                # The class's own method, since the one on the provider leads back here.
                type(provider).force_flush(provider, max(deadline - monotonic(), 0) * 1000)
        return True
    finally:
        backlog.turn.release()


def is_inside_span_processor() -> bool:
    """Ending a span from there would enter the processor again, and it may hold a lock."""
    return any(
        frame.f_code.co_name in ("on_start", "on_end")
        and frame.f_globals.get("__name__") == "opentelemetry.sdk.trace"
        for frame, _ in walk_stack(sys._getframe())
    )


def trickle_backlog(session: Session) -> None:
    """Do all of it as the SDK's queue makes room, without ever waiting on an exporter itself."""
    room = partial(_room_for_spans, session.setup.tracer_provider or trace.get_tracer_provider())
    give_up = monotonic() + _PATIENCE_SECONDS
    while session.backlog.drain(room):
        if monotonic() > give_up:  # spans are not getting out, and metrics must not wait for them
            session.backlog.drain(session.backlog.__len__)
            return
        if len(session.backlog) > room():
            threading.Event().wait(_PAUSE_SECONDS)


def export(session: Session, timeout: float, start: Callable[[Work], None] = in_new_thread) -> bool:
    deadline = monotonic() + timeout

    def flush_in_background(provider: Any) -> threading.Event:
        def flush() -> None:
            try:
                caught_up = flush_backlog(session, deadline)
                flushed.append(provider.force_flush(timeout * 1000) is not False and caught_up)
            except Exception:  # the SDK raises for an export that failed, and has logged why
                flushed.append(False)
            ended.set()

        ended = threading.Event()
        start(flush)
        return ended

    flushed: list[bool] = []
    waits = [flush_in_background(provider) for provider in providers(session)]
    for ended in waits:
        ended.wait(max(deadline - monotonic(), 0))
    return flushed == [True] * len(waits)


def skip_shutdown_at_exit(session: Session, *, exported: bool) -> None:
    """The SDK's own handlers would wait for a dead endpoint again, and with no limit of ours."""
    for provider in providers(session):
        # Once their queues are empty, only the meter provider still has something to send.
        if exported and not hasattr(provider, "get_meter"):
            continue
        for name in ("_atexit_handler", "_at_exit_handler"):
            if (handler := getattr(provider, name, None)) is not None:
                atexit.unregister(handler)
