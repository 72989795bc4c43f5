"""Make a tool's step and span, whether a hook saw the tool or the history showed it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context

from otel_agent.assembly.runs import Run
from otel_agent.assembly.tracked import Asked, Turn
from otel_agent.diagnosis.arguments import argument_problem, has_idempotency_key
from otel_agent.diagnosis.results import is_empty, was_cut
from otel_agent.records.names import Flag
from otel_agent.records.steps import Cost, Failure, ToolStep
from otel_agent.records.text import (
    NOT_JSON,
    as_hex,
    digest_of,
    from_json,
    measure,
    mix,
    short_name,
    to_json,
)
from otel_agent.safety.shield import shielded
from otel_agent.telemetry import spans

MAX_SORTED_CHARS = 100_000

_argument_problem = shielded(argument_problem)


def canonical(arguments: str) -> str:
    """The same text for the same arguments, whatever their order and spacing."""
    value = from_json(arguments or "{}") if len(arguments) <= MAX_SORTED_CHARS else NOT_JSON
    return arguments if value is NOT_JSON else to_json(value, sort_keys=True)


def input_hash(name: str, arguments: str) -> str:
    return as_hex(mix(digest_of(name), digest_of(canonical(arguments))))


class Called(NamedTuple):
    """The program's own function, and the arguments that it got, as JSON."""

    function: Callable[..., Any]
    arguments: str


class ToolRecorder:
    """Used under the session's lock."""

    def __init__(
        self,
        run: Run,
        name: str,
        arguments: str,
        asked: Asked | None,
        call_id: str | None,
        parent: Context,
        start_ns: int,
        during: Turn | None = None,
    ) -> None:
        self.name = name = short_name(name)
        self.run, self.arguments, self.asked = run, arguments, asked
        self.call_id = call_id or (asked and asked.call.id) or None
        self.start_ns = start_ns
        self.seq = run.ledger.next_seq()
        turn = asked.turn if asked else during
        self.asked_by = turn.seq if turn else None
        # Calls side by side may share an id or have none. Only one that ran before is run again.
        again = asked.seen if asked else bool(call_id)
        self._retry = run.ledger.take_tool_retry(name, self.asked_by, self.call_id if again else "")
        schemas = asked.turn.transcript.tools.schemas if asked else None
        self.offered = name in schemas if schemas else None
        self._schema = schemas.get(name) if schemas else None
        self.span: trace.Span = run.session.tracer.start_span(
            f"execute_tool {name}",
            parent,
            attributes=spans.tool_opening(name, self.call_id),
            start_time=start_ns,
        )

    def record(
        self,
        end_ns: int,
        result: str | None,
        failure: Failure | None,
        *,
        inferred: bool = False,
        error: BaseException | None = None,
        has_media: bool = False,
        paused: bool = False,
        writes: bool | None = None,
        real: bool = False,
        called: Called | None = None,
        parent_seq: int | None = None,
    ) -> None:
        run, session, asked = self.run, self.run.session, self.asked
        end_ns = max(end_ns, self.start_ns)
        session.end_span(self.span, end_ns)
        config = run.settings.book.tool(self.name)
        flags: tuple[Flag, ...] = ("tool_result",) if result and was_cut(result) else ()
        if session.content is not None:
            flags += session.content.tool(run, self.seq, self.span, self.arguments, result, error)
        digest, tokens = (None, None) if result is None else measure(result)
        count, reasons, is_retry = self._retry
        billed = config.cost is not None and not paused and self.offered is not False
        checked = asked is not None and not asked.call.freeform
        function, passed = called or (None, None)
        step = ToolStep(
            seq=self.seq,
            span_id=f"{self.span.get_span_context().span_id:016x}",
            start_ns=self.start_ns,
            end_ns=end_ns,
            input_hash=input_hash(self.name, self.arguments),
            parent_seq=parent_seq,
            retry_reasons=reasons,
            retry_count=count,
            flags=flags,
            failure=failure,
            cost=Cost(config.cost, run.ledger.currency, "custom") if billed else None,
            name=self.name,
            call_id=self.call_id,
            inferred=inferred,
            asked_by=self.asked_by,
            offered=self.offered,
            is_retry=is_retry,
            paused=paused,
            writes=writes if config.writes is None else config.writes,
            has_idempotency_key=failure is not None and has_idempotency_key(self.arguments),
            result_chars=None if result is None else len(result),
            result_tokens=tokens,
            result_hash=None if digest is None or has_media else as_hex(digest),
            result_empty=result is not None and not (failure or has_media) and is_empty(result),
            argument_problem=(
                _argument_problem(self.arguments, self._schema, function, passed, error)
                if checked
                else None
            ),
        )
        if asked is not None:
            asked.failed = failure is not None and failure.code != "cancelled"
        run.add(step)
        if is_retry:
            run.count_retries("tool")
        session.metrics.tool(run.agent, step, self.span, real=real)
        if self.span.is_recording():
            spans.describe_tool(self.span, step)
