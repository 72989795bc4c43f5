"""A run whose start and end the program or its framework tells us."""

from time import time_ns

from opentelemetry import trace

from otel_agent.assembly.runs import Run, process_run
from otel_agent.capture import state
from otel_agent.capture.activity import Activity, Returned, is_handover
from otel_agent.capture.calls import settle_latest
from otel_agent.capture.scope import Scope, current_owner, current_scope
from otel_agent.diagnosis.errors import is_pause
from otel_agent.records.names import RunKind
from otel_agent.safety.shield import shielded
from otel_agent.settings.definitions import Settings


class Boundary(Activity):
    """Begin one with `begin_run`, run the agent in `with boundary:`, then `finish`."""

    def __init__(self, run: Run) -> None:
        super().__init__(Scope(run), run.span)
        self.run = run

    def finish(self, result: object = None, error: BaseException | None = None) -> None:
        paused = isinstance(result, Returned) and result.paused
        if error is not None and (is_pause(error) or isinstance(error, GeneratorExit)):
            paused, error = not is_handover(error), None
        self._leave(error, paused, time_ns())

    def drop(self) -> None:
        self._leave(None, None, self._left_ns or time_ns())

    @shielded
    def _leave(self, error: BaseException | None, unfinished: bool | None, end_ns: int) -> None:
        run, session = self.run, self.run.session
        if session.interrupted:
            session.defer(lambda: self._leave(error, unfinished, end_ns))
            return
        settle_latest(session, self.scope)
        with session:
            if run.ending:
                return
            if unfinished or (unfinished is None and run.awaits_tools):
                run.ledger.unfinished = True
            run.leave(error, end_ns)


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
    scope = current_scope()
    with session:
        parent = scope.run or process_run(session)
        if kind == "framework" and parent and parent.kind != "framework" and scope.tool is None:
            return None
        if kind == "framework":
            # The user's name is for the agent that they launched, not for its sub-agents.
            name = (name or scope.tool.name) if scope.tool else name
            name = name if parent else session.settings.name or name
        context = parent.context_for_step(scope.tool, bound=bool(scope.run)) if parent else None
        run = Run(
            session,
            kind,
            name=name,
            parent=parent,
            context=context or trace.set_span_in_context(trace.get_current_span()),
            task_id=task_id,
            session_id=session_id,
            config_version=config_version,
            settings=settings,
        )
        # A crash after this run has ended is not the fault of the one before it.
        current_owner().latest_run = run
    return Boundary(run)
