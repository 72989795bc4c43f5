"""Record a validator's verdict on the reply that it judged."""

import sys
from collections.abc import Iterable
from contextvars import ContextVar, Token
from dataclasses import replace
from itertools import chain, islice
from time import time_ns

from opentelemetry import trace

from otel_agent.assembly.tracked import MAX_CANDIDATES, Turn
from otel_agent.capture import state
from otel_agent.capture.activity import Activity
from otel_agent.capture.calls import settle_latest
from otel_agent.capture.scope import Scope, current_scope
from otel_agent.capture.session import Session
from otel_agent.diagnosis.rejections import Rejection, is_refusal, merged, read_rejection
from otel_agent.records.guard_errors import GuardError
from otel_agent.records.steps import Verdict
from otel_agent.records.text import digest_of
from otel_agent.safety.shield import shielded
from otel_agent.telemetry import spans

_inside: ContextVar["Judgement | None"] = ContextVar("otel_agent_check", default=None)
# The latest call, and an earlier one whose text was parsed since. A parsed value is no longer
# text that we could recognise.
_parsed: ContextVar[tuple[Turn | None, Turn] | None] = ContextVar("otel_agent_parsed", default=None)


class Judgement(Activity):
    """One run of a validator. Its span is a child of the model call, which has ended by now."""

    def __init__(self, turn: Turn, validator: str, layer: str | None) -> None:
        self.turn, self.validator, self.layer = turn, validator, layer
        self.repairs: tuple[str, ...] = ()
        self._start_ns = time_ns()
        self.handled = sys.exception()
        self._token: Token[Judgement | None] | None = None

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
        layer = self.layer or verdict.layer
        verdict = replace(verdict, layer=layer, validator=self.validator, repairs=self.repairs)
        turn, run = self.turn, self.turn.run
        session = run.session
        if session.interrupted:
            return
        with session:
            if run.closed or turn.step is None:
                return
            turn.step = replace(turn.step, verdict=merged(turn.step.verdict, verdict))
            run.ledger.amend(turn.step)
            run.unsaved = True
            parent = trace.set_span_in_context(turn.span)
            span = session.tracer.start_span(
                f"check {self.validator}", parent, start_time=self._start_ns
            )
            session.end_span(span, max(time_ns(), self._start_ns))
            if span.is_recording():
                spans.describe_verdict(span, verdict)
            if session.content is not None and not verdict.passed:
                session.content.verdict(run, turn.seq, span, error or _reason(result), value)


def _reason(result: object) -> Exception | None:
    """The message in `(False, message)`."""
    said = result[1] if type(result) is tuple and len(result) > 1 else None
    return ValueError(said) if isinstance(said, str) else None


@shielded
def begin_check(validator: str, layer: str | None, given: Iterable[object]) -> Judgement | None:
    """None where we are off, or there is no reply to judge."""
    if (session := state.active()) is None:
        return None
    scope = current_scope()
    turn = _author(session, scope, [each for each in given if isinstance(each, str)])
    if turn is None:
        parsed = _parsed.get()
        turn = parsed[1] if parsed and parsed[0] is scope.turn else scope.turn
    if turn is None or turn.step is None or turn.step.failure or turn.run.closed:
        return None
    # A check at the start of a new run is not about the last reply of the one before.
    return Judgement(turn, validator, layer) if _within(turn, scope) else None


def _within(turn: Turn, scope: Scope) -> bool:
    run = turn.run
    while run is not scope.run and run.parent is not None:
        run = run.parent
    return scope.run in (None, run)


@shielded
def note_parse(text: str, repairs: tuple[str, ...], error: Exception | None) -> None:
    if (outer := _inside.get()) is not None:
        outer.repairs += tuple(each for each in repairs if each not in outer.repairs)
        return
    if (session := state.active()) is None:
        return
    scope = current_scope()
    if (turn := _author(session, scope, [text])) is None:
        _parsed.set(None)
        return
    _parsed.set(None if turn is scope.turn else (scope.turn, turn))
    if repairs or error:
        judgement = Judgement(turn, "parse_json", None)
        judgement.repairs, judgement.handled = repairs, None
        judgement.finish(None, error)


def _author(session: Session, scope: Scope, texts: list[str]) -> Turn | None:
    """The call that wrote one of these. A program may collect its replies, then check them."""
    settle_latest(session, scope)
    if not texts:
        return None
    digests = {digest_of(text.strip()) for text in texts}

    def wrote(turn: Turn) -> bool:
        if turn.asked:
            return any(asked.call.arguments in texts for asked in turn.asked)
        return turn.reply_digest in digests and turn.step is not None and not turn.step.failure

    latest = scope.turn
    with session:
        if latest is not None and wrote(latest):
            return latest
        others = (
            reversed(scope.run.turns)
            if scope.run
            else chain.from_iterable(reversed(session.turns.by_history.values()))
        )
        found = next(filter(wrote, islice(others, MAX_CANDIDATES)), None)
    if found is None and latest and latest.reply_opening and latest.reply_opening in texts[0]:
        return latest  # with a prefill put back in front
    return found
