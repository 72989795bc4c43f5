"""Where the program stands: in which run and tool, and in which thread or task."""

import sys
import threading
from collections import deque
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from otel_agent.safety.shield import shielded

if TYPE_CHECKING:
    from otel_agent.assembly.runs import Run
    from otel_agent.assembly.tracked import Turn
    from otel_agent.capture.tools import ToolUse

RECENT_TURNS = 4
THREAD_ATTRIBUTE = "_otel_agent_scope"


class Scope(NamedTuple):
    run: "Run | None" = None  # every call here belongs to it
    tool: "ToolUse | None" = None
    turn: "Turn | None" = None  # the latest model call, which tasks started since can see too


NOWHERE = Scope()
scope_variable: ContextVar[Scope | None] = ContextVar("otel_agent_scope", default=None)


def current_scope() -> Scope:
    scope = scope_variable.get() or getattr(threading.current_thread(), THREAD_ATTRIBUTE, NOWHERE)
    if scope.tool is not None and scope.tool.ended:
        scope = scope._replace(tool=None)
    run = scope.run
    if run is None or not run.closed:
        return scope
    # A task or thread can outlive the run that started it.
    while run is not None and run.closed:
        run = run.parent
    return Scope(run, None, scope.turn)


class Owner:
    """One thread or asyncio task."""

    __slots__ = ("latest_run", "recent")

    def __init__(self) -> None:
        self.recent: deque[Turn] = deque(maxlen=RECENT_TURNS)
        self.latest_run: Run | None = None

    @shielded
    def crashed(self, error: BaseException) -> None:
        if self.latest_run is not None:
            self.latest_run.crashed(error)


_threads = threading.local()
_tasks: WeakKeyDictionary[Any, Owner] = WeakKeyDictionary()


def thread_owner() -> Owner:
    try:
        owner: Owner = _threads.owner
    except AttributeError:
        owner = _threads.owner = Owner()
    return owner


def current_owner() -> Owner:
    asyncio = sys.modules.get("asyncio")
    task = asyncio and asyncio._get_running_loop() and asyncio.current_task()
    if not task:
        return thread_owner()
    owner = _tasks.get(task)
    if owner is None:
        owner = _tasks[task] = Owner()
        task.add_done_callback(_task_done)
    return owner


def _task_done(task: Any) -> None:
    owner = _tasks.pop(task, None)
    # `task.exception()` would silence asyncio's "never retrieved" warning.
    error = getattr(task, "_exception", None)
    if owner is not None and error is not None:
        owner.crashed(error)
