"""One model call, from its request to its step. This is all that a client's hook needs."""

from collections.abc import Callable
from contextvars import ContextVar, Token
from dataclasses import replace
from time import time_ns
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import trace

from otel_agent.assembly.ledger import MAX_RETRY_REASONS
from otel_agent.assembly.placing import Placement
from otel_agent.assembly.tracked import Asked, Turn
from otel_agent.capture.scope import Scope, current_owner, scope_variable
from otel_agent.capture.session import Session
from otel_agent.diagnosis.failure_words import admits_failure
from otel_agent.diagnosis.replies import reply_defect, reply_flags
from otel_agent.diagnosis.results import was_cut
from otel_agent.formats.edits import Editor
from otel_agent.formats.transcript import Messages, read_tool_set, read_transcript
from otel_agent.policies import guards
from otel_agent.policies.daily_spend import spend_today
from otel_agent.records.answers import Answer
from otel_agent.records.names import Flag
from otel_agent.records.steps import Failure, ModelStep, Resend
from otel_agent.records.text import as_hex, digest_of, estimate_tokens
from otel_agent.records.wire import Endpoint, Json, Reader, Reply, Usage
from otel_agent.safety.shield import shielded
from otel_agent.settings.definitions import Settings
from otel_agent.telemetry import spans

MAX_TOOL_CALLS = 1_024  # followed for one reply

# The call whose request is being made here. A client that another client drives reports to it.
current_call: ContextVar["ModelCall | None"] = ContextVar("otel_agent_call", default=None)


class ModelCall:
    """Begin one with `hooks.calls.begin_call`, wrap the request in `with call:`, then `finish`."""

    def __init__(
        self,
        session: Session,
        reader: Reader,
        body: Json,
        endpoint: Endpoint,
        editor: Editor | None = None,
    ) -> None:
        self.editor = editor
        self.session = session
        self.reader = reader
        self.body = body  # what to send; an opt-in setting may replace it
        self.endpoint = session.pricer.named(endpoint)
        self.request = reader.read_request(body)
        self.messages = Messages(reader, self.request)
        self.start_ns = time_ns()
        self.request_id: str | None = None
        self.first_chunk_ns: int | None = None
        self.resends: list[Resend] = []
        self.guard_actions: tuple[str, ...] = ()
        self.flags: tuple[Flag, ...] = ()
        self.reply_body: Json | None = None
        self.reply: Reply | None = None
        self.raw_reply: bytes | None = None  # as received, where content is kept
        # Set by a hook that holds an open stream. It finishes the call: at once if told to,
        # else only if the reply is whole.
        self.settle: Callable[[bool], object] | None = None
        # Set by a driver that may send a refused request again. True if it takes over the finish.
        self.hold: Callable[[ModelCall, Failure, BaseException | None], bool] | None = None
        self.usage_on_sdk_span = False  # the user asked for the SDK's own span, which has it
        # Set by a policy that answers the call. The client's hook gives it in place of a reply.
        self.answer: Answer | None = None
        self.keeps_content = session.content is not None
        self.ended = False
        self._tokens: tuple[Token[Any], Token[Any]] | None = None

    @property
    def run_id(self) -> str:
        return self.run.ledger.identity.id

    @property
    def seq(self) -> int:
        return self.turn.seq

    @property
    def settings(self) -> Settings:
        return self.run.settings

    def edit(self, body: Json, action: str) -> None:
        self.body = body
        self.guard_actions += (action,)

    def begin(self, scope: Scope, settings: Settings, after: "ModelCall | None") -> None:
        session, request, owner = self.session, self.request, current_owner()
        settle_latest(session, scope)
        spent_today = spend_today(settings) if settings.max_daily_cost else 0.0
        tools = read_tool_set(self.reader, request.tools)
        with session:
            self.place = Placement(
                session,
                scope,
                owner,
                request,
                self.messages,
                tools,
                self.start_ns,
                after.turn if after else None,
            )
            turn = self.place.turn
            self.turn: Turn = turn
            self.run = run = turn.run
            run.begin(self, owner)
            try:
                if run.guard is not None and not request.retrieved:  # else the money is spent
                    guards.admit(self, run.guard, spent_today)
                self.place.commit()
                if "clip_tool_results" in self.guard_actions:
                    self._flag_clipped_results()
                self._parent_seq = scope.tool.seq if scope.tool and scope.tool.run is run else None
                parent = run.context_for_step(scope.tool, bound=scope.run is not None)
                self.span: trace.Span = session.tracer.start_span(
                    f"{request.operation} {request.model or ''}".rstrip(),
                    parent,
                    trace.SpanKind.CLIENT,
                    spans.call_opening(request, self.endpoint),
                    start_time=self.start_ns,
                )
            except BaseException:
                self.ended = True
                run.end(self)
                raise
            turn.call, turn.span = self, self.span
            owner.recent.append(turn)
            if session.content is not None and not request.retrieved:
                session.content.request(self)
        scope_variable.set(Scope(scope.run, scope.tool, turn))

    def _flag_clipped_results(self) -> None:
        """An inferred tool's step carries the flag. One that a hook saw has ended without it."""
        if self.place.hook_saw_tools and any(was_cut(each.text) for each in self.place.results):
            self.flags += ("tool_result",)

    def __enter__(self) -> None:
        context = trace.set_span_in_context(self.span)
        self._tokens = current_call.set(self), otel_context.attach(context)

    def __exit__(self, kind: object, *_: object) -> None:
        tokens, self._tokens = self._tokens, None
        # A coroutine that is collected unfinished is closed from some other context.
        if tokens is not None and kind is not GeneratorExit:
            otel_context.detach(tokens[1])
            current_call.reset(tokens[0])

    def resent(self, failure: Failure, failed_ns: int) -> None:
        """The client is sending again now, after an attempt that failed at `failed_ns`."""
        self.resends.append(Resend(failed_ns, failure, max(time_ns() - failed_ns, 0) / 1e9))

    def abandon(self) -> None:
        """Its run is closing, as at exit."""
        if self.settle is not None:
            self.settle(True)
        self._finish(None, Failure("cancelled", "abandoned", maybe_billed=True), None, False, None)

    def finish(
        self,
        body: Json | None,
        failure: Failure | None = None,
        error: BaseException | None = None,
        *,
        whole: bool = True,
        end_ns: int | None = None,
    ) -> None:
        """Only the first finish counts. `whole` is False for a stream that ended early."""
        if body is None and failure is not None and self.hold and self.hold(self, failure, error):
            return
        if self.session.interrupted and not self.run.closing:
            end_ns = end_ns or time_ns()
            self.session.defer(lambda: self._finish(body, failure, error, whole, end_ns))
        else:
            self._finish(body, failure, error, whole, end_ns)

    @shielded
    def _finish(
        self,
        body: Json | None,
        failure: Failure | None,
        error: BaseException | None,
        whole: bool,
        end_ns: int | None,
    ) -> None:
        end_ns = max(end_ns or time_ns(), self.start_ns)
        session = self.session
        with session:
            if self.ended or self.run.closed:
                return
            self.ended = True
            self.settle = self.hold = self.turn.call = None
            session.end_span(self.span, end_ns)
            try:
                self.reply_body = body
                self.reply = None if body is None else self.reader.read_reply(body)
                self._record(self._step(failure, error, whole, end_ns))
            finally:
                self.run.end(self)

    def _step(
        self, failure: Failure | None, error: BaseException | None, whole: bool, end_ns: int
    ) -> ModelStep:
        request, turn, pricer = self.request, self.turn, self.session.pricer
        reply = self.reply or Reply()
        if reply.error is not None and (failure is None or failure.code == "provider_error"):
            told = reply.error
            failure = Failure(
                told.code, told.type, None, (), True, timed_out=told.code == "timeout"
            )
        self._reread_if_edited(reply.usage)
        transcript = turn.transcript
        context = transcript.context
        if not whole and reply.error is None and not reply.pending:
            reply.flags += ("stream_incomplete",)
        flags = [*self.flags, *self.place.flags, *reply_flags(self.messages, transcript, reply)]
        if failure is not None and failure.code == "context_length_exceeded":
            flags.append("context_overflow")
        elif failure is not None and failure.code == "content_filtered":
            flags.append("content_filter")
        if self.session.content is not None and not request.retrieved:
            flags += self.session.content.reply(self, error)

        said = reply.text.strip()
        turn.reply_digest, turn.reply_opening = digest_of(said), said[:80]
        after_failure = self.run.ledger.totals.failed_tools and not reply.tool_calls
        turn.reply_tokens = estimate_tokens(reply.text) + sum(
            estimate_tokens(call.name + call.arguments) for call in reply.tool_calls
        )
        usage = reply.usage
        guessed_input = guessed_output = cost = None
        produced = bool(turn.reply_tokens or reply.other_output)
        if usage or (not reply.pending and (failure is None or produced)):
            # No call takes no tokens: a server that says so has not counted.
            counted = usage if usage and (usage.input_tokens or usage.output_tokens) else Usage()
            if counted.input_tokens is None:
                guessed_input = context.total
            if counted.output_tokens is None and request.operation != "embeddings":
                guessed_output = turn.reply_tokens + estimate_tokens(reply.other_output)
            cost = pricer.price(
                self.endpoint, request.model, reply, guessed_input, guessed_output, end_ns
            )
        model = reply.model or request.model
        reasons = (*turn.tries, *(resend.failure.code for resend in self.resends))
        first_chunk = self.first_chunk_ns if request.stream else None
        return ModelStep(
            seq=turn.seq,
            span_id=f"{self.span.get_span_context().span_id:016x}",
            start_ns=self.start_ns,
            end_ns=end_ns,
            input_hash=transcript.input_hash,
            parent_seq=self._parent_seq,
            retry_reasons=reasons[-MAX_RETRY_REASONS:],
            retry_count=turn.try_count + len(self.resends),
            flags=tuple(dict.fromkeys(flags)),
            failure=failure,
            cost=cost,
            operation=request.operation,
            provider=self.endpoint.provider,
            host=self.endpoint.host,
            request_model=request.model,
            response_model=reply.model,
            response_id=reply.id,
            request_id=self.request_id,
            max_tokens=request.max_tokens,
            stream=request.stream,
            first_chunk_seconds=first_chunk and (first_chunk - self.start_ns) / 1e9,
            finish_reasons=reply.finish_reasons,
            service_tier=reply.price_context.get("service_tier"),
            usage=usage,
            estimated_input_tokens=guessed_input,
            estimated_output_tokens=guessed_output,
            context=context,
            context_window=None if request.retrieved else pricer.window(self.endpoint, model),
            system_hash=as_hex(transcript.system) if transcript.system else None,
            tools_hash=transcript.tools.hash,
            resends=tuple(self.resends),
            follows=self.place.follows,
            repeats=self.place.repeats,
            fell_back=self.place.fell_back,
            changed_prefix=self.place.changed_prefix,
            tool_calls=tuple(call.name for call in reply.tool_calls[:MAX_TOOL_CALLS]),
            defect=reply_defect(request, self.messages, reply) if self.reply else None,
            reply_hash=as_hex(turn.reply_digest) if said else None,
            admits_failure=admits_failure(said) if after_failure else None,
            guard_actions=self.guard_actions,
        )

    def _reread_if_edited(self, usage: Usage | None) -> None:
        """A spot check misses an edit deep in the history. A bill that shrinks gives it away."""
        place, turn = self.place, self.turn
        before = self.run.ledger.steps.get(place.follows or 0)
        if not place.known or usage is None or not isinstance(before, ModelStep):
            return
        was = before.usage or Usage()
        if (usage.input_tokens or 0) >= (was.input_tokens or 0) and (usage.cache_read or 0) >= (
            was.cache_read or 0
        ):
            return
        old = turn.transcript
        new = read_transcript(self.messages, old.tools, old.previous_response_id, held=old.held)
        if new.chain != old.chain:
            turn.transcript = turn.first = new
            edited = "system" if new.system != old.system else "history"
            place.changed_prefix = place.changed_prefix or edited  # type: ignore[assignment]

    def _record(self, step: ModelStep) -> None:
        run, turn, reply = self.run, self.turn, self.reply
        turn.step = step
        if reply is not None:
            turn.asked = [Asked(call, turn) for call in reply.tool_calls[:MAX_TOOL_CALLS]]
        run.add(step)
        run.keep_turn(turn)
        if step.resends:
            run.count_retries("sdk", len(step.resends))
        self.session.metrics.call(run.agent, step, self.span)
        if self.span.is_recording():
            shown = replace(step, usage=None) if self.usage_on_sdk_span else step
            spans.describe_call(self.span, shown)


def settle_latest(session: Session, scope: Scope) -> None:
    """Programs often stop reading a stream at its last chunk, and go on without closing it."""
    session.run_deferred()
    call = scope.turn.call if scope.turn else None
    if call is not None and call.settle is not None:
        call.settle(False)
