"""A run whose start and end the program or its framework tells us."""

from functools import partial
from time import time_ns
from weakref import ref

from opentelemetry import trace

from otel_agent.assembly.events import RunLeft, RunOpened
from otel_agent.assembly.tracked import OpenRun, RunState, Scope
from otel_agent.capture import state
from otel_agent.capture.activity import Activity, Returned, is_handover
from otel_agent.capture.handles import settle_latest
from otel_agent.capture.scope import current_scope
from otel_agent.capture.session import Session
from otel_agent.diagnosis.errors import is_pause
from otel_agent.records.names import RunKind
from otel_agent.records.text import short_name
from otel_agent.safety.locks import interrupted
from otel_agent.safety.shield import shielded
from otel_agent.settings.definitions import Settings


class Boundary(Activity):
    """Get one from `begin_run`, run the agent inside `with boundary:`, and then `finish` it."""

    run: OpenRun

    def __init__(self, session: Session) -> None:
        self._session = session

    def finish(self, result: object = None, error: BaseException | None = None) -> None:
        paused = isinstance(result, Returned) and result.paused
        if error is not None and (is_pause(error) or isinstance(error, GeneratorExit)):
            paused, error = not is_handover(error), None
        self._leave(error, paused, time_ns())

    def drop(self) -> None:
        self._leave(None, None, self._left_ns or time_ns())

    @shielded
    def _leave(self, error: BaseException | None, unfinished: bool | None, end_ns: int) -> None:
        run, session = self.run, self._session
        if interrupted():
            session.defer(partial(self._leave, error, unfinished, end_ns))
        elif run.state is RunState.ACTIVE:
            try:
                settle_latest(session, self.scope)
                if error is not None:
                    session.fail(run, error)
            finally:
                session.apply(session.assembler.run_left, RunLeft(end_ns, run, unfinished))


@shielded
def begin_run(
    kind: RunKind,
    name: str | None = None,
    *,
    task_id: str | None = None,
    session_id: str | None = None,
    config_version: str | None = None,
    settings: Settings | None = None,
) -> Boundary | None:
    """None where we are off, or where the user's own boundary takes the place of a framework's."""
    session = state.active()
    if session is None:
        return None
    scope, now_ns = current_scope(), time_ns()
    caller = session.callers.current(scope)
    parent = scope.run or session.apply(session.assembler.process_run, caller, now_ns)
    if kind == "framework":
        if parent and parent.kind != "framework" and scope.tool is None:
            return None
        name = (name or scope.tool.name) if scope.tool else name
        # The user's name is for the agent that they launched, not for its sub-agents.
        name = name if parent else session.settings.name or name
    above = session.parent_context(parent, caller, scope) if parent else None
    boundary = Boundary(session)
    event = RunOpened(
        now_ns,
        caller._replace(trace_id=parent.trace_id) if parent else caller,
        kind,
        short_name(name or session.agent),
        parent,
        task_id,
        session_id,
        config_version,
        settings,
        ref(boundary),
    )
    boundary.run = run = session.apply(session.assembler.run_opened, event)
    boundary.bind(Scope(run), trace.get_current_span(session.run_context(run, above)))
    return boundary
