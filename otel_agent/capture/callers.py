"""Who is calling: which thread or task, in which trace, and for which user."""

import sys
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry import baggage, trace
from opentelemetry import context as otel_context

from otel_agent.assembly.tracked import Caller, Owner, Scope


class Callers:
    def __init__(self, crashed: Callable[[Owner, BaseException], object]) -> None:
        """`crashed` hears of an exception that ended an asyncio task."""
        self._crashed = crashed
        self._thread = threading.local()
        self._owners: WeakKeyDictionary[Any, Owner] = WeakKeyDictionary()

    def current(self, scope: Scope, user: str | None = None) -> Caller:
        trace_id, span_id, sampled = 0, 0, True
        if context := otel_context.get_current():
            if (ids := _program_span(context)) is not None:
                trace_id, span_id, sampled = ids.trace_id, ids.span_id, ids.trace_flags.sampled
            if carried := baggage.get_all(context):
                named = carried.get("user.id") or carried.get("enduser.id")
                user = str(named) if named else user
        if scope.run is not None:  # a thread can be in a run without being in its trace
            trace_id = scope.run.trace_id
        return Caller(self.owner(), trace_id, span_id, user, sampled or not trace_id)

    def owner(self) -> Owner:
        task, is_asyncio = _current_task()
        owner: Owner | None
        if task is None:
            if (owner := getattr(self._thread, "owner", None)) is None:
                owner = self._thread.owner = Owner()
        elif (owner := self._owners.get(task)) is None:
            owner = self._owners[task] = Owner()
            if is_asyncio:
                task.add_done_callback(self._task_done)
        return owner

    def take_owner(self) -> Owner | None:
        """This thread's work is over. Whatever it does next has a new owner."""
        task, _ = _current_task()
        if task is not None:
            return self._owners.pop(task, None)
        owner: Owner | None = vars(self._thread).pop("owner", None)
        return owner

    def _task_done(self, task: Any) -> None:
        owner = self._owners.pop(task, None)
        # `task.exception()` would silence asyncio's "never retrieved" warning.
        error = getattr(task, "_exception", None)
        if owner is not None and error is not None:
            self._crashed(owner, error)


def _current_task() -> tuple[Any, bool]:
    """The asyncio task, trio task or greenlet that is running, and whether it is asyncio's."""
    modules = sys.modules
    asyncio = modules.get("asyncio")
    if asyncio and asyncio._get_running_loop() and (task := asyncio.current_task()):
        return task, True
    # Another thread may be in the middle of importing these, so they may still lack a name.
    if in_trio := getattr(modules.get("trio.lowlevel"), "current_task", None):
        try:
            return in_trio(), False
        except RuntimeError:  # trio is not running here
            pass
    if in_greenlet := getattr(modules.get("greenlet"), "getcurrent", None):
        greenlet = in_greenlet()
        if greenlet.parent is not None:  # the one without a parent is the thread itself
            return greenlet, False
    return None, False


def _program_span(context: otel_context.Context) -> trace.SpanContext | None:
    """The current span, unless another instrumentation opened it around this one request.

    Such a span may be the root of a new trace at every call, which says nothing about who calls.
    """
    span: Any = trace.get_current_span(context)
    made_by = getattr(getattr(span, "instrumentation_scope", None), "name", "")
    if getattr(span, "kind", None) is trace.SpanKind.CLIENT or made_by.startswith("openinference."):
        return span.parent  # type: ignore[no-any-return]
    return span.get_span_context()  # type: ignore[no-any-return]
