"""Record a validator's verdict on the reply that it judged."""

import sys
from collections.abc import Iterable
from contextvars import ContextVar, Token
from dataclasses import replace
from time import time_ns

from opentelemetry import trace

from otel_agent.assembly.checked_calls import find_author
from otel_agent.assembly.events import CheckMade
from otel_agent.assembly.identity import Kinship, kinship
from otel_agent.assembly.tracked import Scope, TrackedCall
from otel_agent.capture import state
from otel_agent.capture.activity import Activity
from otel_agent.capture.handles import settle_latest
from otel_agent.capture.scope import current_scope
from otel_agent.capture.session import Session
from otel_agent.diagnosis.rejections import Rejection, is_refusal, read_rejection
from otel_agent.records.guard_errors import GuardError
from otel_agent.records.steps import Verdict
from otel_agent.records.text import digest_of
from otel_agent.safety.locks import interrupted
from otel_agent.safety.shield import shielded
from otel_agent.telemetry import spans

_inside: ContextVar["RunningCheck | None"] = ContextVar("otel_agent_check", default=None)
# The latest call, and an earlier one whose text was parsed since. A validator that is given the
# parsed value judges that earlier call, though it has no text that we could recognise.
_parsed: ContextVar[tuple[TrackedCall | None, TrackedCall] | None] = ContextVar(
    "otel_agent_parsed", default=None
)


class RunningCheck(Activity):
    """One run of a validator. Its span is a child of the model call, which has ended by now."""

    def __init__(
        self, session: Session, call: TrackedCall, validator: str, layer: str | None
    ) -> None:
        self._session, self._call, self._validator, self._layer = session, call, validator, layer
        self.repairs: tuple[str, ...] = ()
        self._start_ns = time_ns()
        self.handled = sys.exception()
        self._token: Token[RunningCheck | None] | None = None

    def __enter__(self) -> None:
        self._token = _inside.set(self)

    def __exit__(self, kind: object = None, *_: object) -> None:
        token, self._token = self._token, None
        # A coroutine that is collected unfinished is closed from some other context.
        if token is not None and kind is not GeneratorExit:
            _inside.reset(token)

    def drop(self) -> None:
        """A validator that never ran to its end has judged nothing."""

    @shielded
    def finish(self, result: object = None, error: BaseException | None = None) -> None:
        if error is not None and (
            not isinstance(error, Exception) or isinstance(error, GuardError)
        ):
            return
        if error is None and not is_refusal(result):
            verdict, value = Rejection(Verdict(True))
        else:
            verdict, value = read_rejection(error, self.handled)
        layer = self._layer or verdict.layer
        verdict = replace(verdict, layer=layer, validator=self._validator, repairs=self.repairs)
        session, call, end_ns = self._session, self._call, max(time_ns(), self._start_ns)
        if interrupted() or call.run.closed or call.step is None:
            return
        session.apply(session.assembler.check_made, CheckMade(end_ns, call, verdict))
        parent, name = trace.set_span_in_context(call.span.span), f"check {self._validator}"
        span = session.tracer.start_span(name, parent, start_time=self._start_ns)
        if span.is_recording():
            spans.describe_verdict(span, verdict)
        if session.content is not None and not verdict.passed:
            session.content.verdict(call, span, error or _reason(result), value)
        span.end(end_ns)


def _reason(result: object) -> Exception | None:
    """The message in `(False, message)`."""
    said = result[1] if type(result) is tuple and len(result) > 1 else None
    return ValueError(said) if isinstance(said, str) else None


@shielded
def begin_check(validator: str, layer: str | None, given: Iterable[object]) -> RunningCheck | None:
    """None where we are off, or there is no reply to judge."""
    if (session := state.active()) is None:
        return None
    scope = current_scope()
    call = _author(session, scope, [each for each in given if isinstance(each, str)])
    if call is None:
        parsed = _parsed.get()
        call = parsed[1] if parsed and parsed[0] is scope.latest_call else scope.latest_call
    if call is None or call.step is None or call.step.failure or call.run.closed:
        return None
    # A check at the start of a new run or request is not about the last reply of the one before.
    if scope.run is not None:
        judges_it = call.run.is_inside(scope.run)
    else:
        judges_it = kinship(call, session.callers.current(scope), scope) >= Kinship.POSSIBLE
    return RunningCheck(session, call, validator, layer) if judges_it else None


@shielded
def note_parse(text: str, repairs: tuple[str, ...], error: Exception | None) -> None:
    if (outer := _inside.get()) is not None:
        outer.repairs += tuple(each for each in repairs if each not in outer.repairs)
        return
    if (session := state.active()) is None:
        return
    scope = current_scope()
    call = _author(session, scope, [text])
    _parsed.set((scope.latest_call, call) if call and call is not scope.latest_call else None)
    if call is not None and (repairs or error):
        check = RunningCheck(session, call, "parse_json", None)
        check.repairs, check.handled = repairs, None
        check.finish(None, error)


def _author(session: Session, scope: Scope, texts: list[str]) -> TrackedCall | None:
    settle_latest(session, scope)
    if not texts:
        return None
    caller, digests = session.callers.current(scope), {digest_of(text.strip()) for text in texts}
    with session.lock:
        return find_author(session.assembler.runs.index, caller, scope, texts, digests)
