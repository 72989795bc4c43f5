"""A tool that a hook sees running."""

import inspect
from collections.abc import Callable
from time import time_ns
from typing import Any, Literal

from opentelemetry import trace

from otel_agent.assembly.tool_matching import find_asked, find_run, names_alike, streaming_turn
from otel_agent.assembly.tool_steps import Called, ToolRecorder
from otel_agent.capture import state
from otel_agent.capture.activity import Activity, Returned, is_handover
from otel_agent.capture.calls import settle_latest
from otel_agent.capture.scope import Scope, current_owner, current_scope
from otel_agent.capture.session import Session
from otel_agent.diagnosis.errors import is_cancellation, is_clean_exit, is_pause, tool_failure
from otel_agent.diagnosis.results import result_failure
from otel_agent.diagnosis.returned_values import Result, read_result
from otel_agent.records.steps import Failure
from otel_agent.records.text import short_name, to_json
from otel_agent.safety.shield import shielded

# One tool can pass through each of these in turn, and is still one step.
HookLayer = Literal["framework", "registry", "mcp_client", "mcp_server", "mcp_tools", "function"]
Function = Callable[..., Any]


class ToolUse(Activity):
    """Begin one with `begin_tool`, run the tool in `with use:`, then `finish`."""

    def __init__(
        self, session: Session, scope: Scope, name: str, arguments: str, call_id: str | None
    ) -> None:
        self.function: Function | None = None
        self.called: Called | None = None
        self.writes: bool | None = None
        self.layers: dict[
            HookLayer, str
        ] = {}  # those that it is inside of now, with its name there
        self.ended = self.paused = False
        self.exists = True  # False where its registry says that it has no such tool
        # What went wrong further in, which the framework may hand on as plain text.
        self.caught: BaseException | None = None
        self.flagged = False
        now_ns = time_ns()
        outer = scope.tool
        asked = find_asked(session, scope, name, arguments, call_id)
        self.run = run = find_run(session, scope, asked, now_ns)
        if asked is not None and asked.turn.run is not run:
            asked = None
        if asked is not None:
            name, arguments = asked.call.name, asked.call.arguments
        self._parent_seq = outer.seq if outer and outer.run is run else None
        parent = run.context_for_step(outer, bound=scope.run is not None)
        during = streaming_turn(scope, run)
        self._recorder = ToolRecorder(run, name, arguments, asked, call_id, parent, now_ns, during)
        if asked is not None:
            asked.seen = True
        self.name: str = self._recorder.name
        self.seq: int = self._recorder.seq
        self.span = self._recorder.span
        self.context = trace.set_span_in_context(self.span)
        super().__init__(Scope(run, self), self.span)
        run.begin(self, current_owner())

    def abandon(self) -> None:
        self._record(time_ns(), Result(), Failure("cancelled", "abandoned"), None, False)

    def drop(self) -> None:
        self._end(self._left_ns or time_ns(), Result(), None, None, False)

    @shielded
    def finish(self, result: object = None, error: BaseException | None = None) -> None:
        """`result` may be `Returned`, or `Activity.UNKNOWN` for one that we did not see."""
        end_ns = time_ns()
        value, failed, paused = result if type(result) is Returned else Returned(result)
        read = _read(value) if error is None else Result()
        if error is not None and (is_handover(error) or is_clean_exit(error)):
            error = None
        elif error is None or not (is_cancellation(error) or is_pause(error)):
            error = self.caught or error
        failure = None
        if paused or self.paused or (error is not None and is_pause(error)):
            paused, read = True, Result()
        elif error is not None:
            failure = tool_failure(error)
        else:
            failure = result_failure(read.text or "", failed or read.flagged or self.flagged)
        self._end(end_ns, read, failure, error, paused)

    def _end(self, *how: Any) -> None:
        self.caught = None  # its traceback holds the program's frames
        if self.run.session.interrupted:
            self.run.session.defer(lambda: self._record(*how))
        else:
            self._record(*how)

    @shielded
    def _record(
        self,
        end_ns: int,
        result: Result,
        failure: Failure | None,
        error: BaseException | None,
        paused: bool,
    ) -> None:
        with self.run.session:
            if self.ended or self.run.closed:
                return
            self.ended = True
            if failure and not self.exists and self._recorder.offered is None:
                self._recorder.offered = False
            try:
                self._recorder.record(
                    end_ns,
                    result.text,
                    failure,
                    error=error,
                    has_media=result.has_media,
                    paused=paused,
                    writes=self.writes,
                    real=self.function is not None,
                    called=self.called,
                    parent_seq=self._parent_seq,
                )
            finally:
                self.run.end(self)


class _SameTool(Activity):
    """A layer further in. It adds what it knows to the step that an outer hook has begun."""

    def __init__(self, use: ToolUse, layer: HookLayer, name: str) -> None:
        self._use, self._layer = use, layer
        use.layers[layer] = name
        use.caught, use.flagged = None, False  # the layer above may be trying again

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def drop(self) -> None:
        self._use.layers.pop(self._layer, None)

    @shielded
    def finish(self, result: object = None, error: BaseException | None = None) -> None:
        self.drop()
        if error is not None:
            _note(self._use, error)
        elif type(result) is Returned and result.failed:
            self._use.flagged = True


def _read(value: object) -> Result:
    try:
        return read_result(value)
    except Exception:  # the program's own serializer failed, or another thread changed the value
        return Result()


def _note(use: ToolUse, error: BaseException) -> None:
    if use.caught is None and not (use.ended or is_cancellation(error) or is_handover(error)):
        use.caught = error


@shielded
def note_caught(error: BaseException) -> None:
    """A framework is about to turn the current tool's exception into text for the model."""
    if (use := current_scope().tool) is not None:
        _note(use, error)


def _innermost(function: Function) -> object:
    return inspect.unwrap(getattr(function, "__func__", function))


def _is_same(outer: ToolUse, layer: HookLayer, name: str, function: Function | None) -> bool:
    if name == outer.name or name in list(outer.layers.values()):
        return True
    if function is not None and outer.function is not None:
        return _innermost(function) is _innermost(outer.function)
    # Frameworks put the server's name in front of an MCP tool's.
    offers = "framework" in outer.layers and layer not in outer.layers
    return offers and names_alike(outer.name, name)


@shielded
def begin_tool(
    layer: HookLayer,
    name: str,
    arguments: Callable[[], object],
    *,
    call_id: str | None = None,
    function: Function | None = None,
    writes: bool | None = None,
    exists: bool = True,
    within: Activity | None = None,
) -> Activity | None:
    """None where we are off, or a tool calls itself. `within` is its run, if that is not here."""
    session = state.active()
    if session is None:
        return None
    scope, name = current_scope(), short_name(name)
    if within and (run := within.scope.run) and run is not scope.run and not run.closed:
        scope = within.scope
    use = scope.tool
    activity: Activity | None
    asks_for_tools = scope.turn is not None and bool(scope.turn.asked)
    if use is not None and not asks_for_tools and _is_same(use, layer, name, function):
        activity = None if layer in use.layers else _SameTool(use, layer, name)
    else:
        settle_latest(session, scope)
        text = _as_text(arguments)
        with session:
            activity = use = ToolUse(session, scope, name, text, call_id)
        use.layers[layer] = name
        # A framework makes the schema from the function, so those two cannot disagree.
        if function is not None and layer in ("registry", "function"):
            use.called = Called(function, text)
    use.function = function or use.function
    use.writes = use.writes if writes is None else writes
    use.exists &= exists
    return activity


def _as_text(arguments: Callable[[], object]) -> str:
    try:
        value = arguments()
        return value if isinstance(value, str) else to_json(value)
    except Exception:  # the program's own serializer failed
        return "{}"
