"""Make the events of a model call from its request and its reply.

This is where text is parsed, hashed and priced. It changes nothing, so it needs no lock.
"""

from typing import Any, NamedTuple

from otel_agent.assembly.events import CallEnded, CallStarted
from otel_agent.assembly.ledger import MAX_RETRY_REASONS
from otel_agent.assembly.tool_events import requested_tool, summarise_message_results
from otel_agent.assembly.tracked import Caller, ReplySummary, Scope, TrackedCall
from otel_agent.diagnosis.failure_words import admits_failure
from otel_agent.diagnosis.replies import reply_defect, reply_flags
from otel_agent.formats.history_cache import HistoryCache
from otel_agent.formats.transcript import Messages, Transcript, read_tool_set, read_transcript
from otel_agent.pricing.pricer import Pricer
from otel_agent.records.names import Flag
from otel_agent.records.steps import Failure, ModelStep, Resend
from otel_agent.records.text import as_hex, estimate_tokens, measure
from otel_agent.records.wire import Endpoint, Reader, Reply, Request, Usage

MAX_TOOL_CALLS = 1_024  # followed for one reply
_OPENING_CHARS = 80
_NOT_COUNTED = Usage()


class Delivery(NamedTuple):
    """How a call went, apart from what the reply says."""

    end_ns: int
    failure: Failure | None = None
    whole: bool = True  # False for a stream that ended early
    span_id: str = ""
    request_id: str | None = None
    first_chunk_ns: int | None = None
    resends: tuple[Resend, ...] = ()
    guard_actions: tuple[str, ...] = ()
    flags: tuple[Flag, ...] = ()


def call_started(
    time_ns: int,
    caller: Caller,
    scope: Scope,
    reader: Reader,
    request: Request,
    cache: HistoryCache[Transcript] | None = None,
    falls_back_from: TrackedCall | None = None,
    handle: Any = None,
) -> CallStarted:
    messages, tools = Messages(reader, request), read_tool_set(reader, request.tools)
    transcript = read_transcript(messages, tools, request.previous_response_id, cache)
    reply_at, entries, results = transcript.last_reply(), transcript.entries, {}
    for at in range(reply_at.stop, len(entries)):
        if entries[at].results:
            results[at] = summarise_message_results(messages[at], entries[at])
    return CallStarted(
        time_ns,
        caller,
        scope,
        request,
        messages,
        transcript,
        reply_at,
        results,
        falls_back_from,
        handle,
    )


def call_ended(
    started: CallStarted,
    call: TrackedCall,
    endpoint: Endpoint,
    received: Reply | None,
    delivery: Delivery,
    pricer: Pricer,
) -> CallEnded:
    request, transcript, lineage = started.request, call.transcript, call.lineage
    reply, failure, resends = received or Reply(), delivery.failure, delivery.resends
    if reply.error is not None and (failure is None or failure.code == "provider_error"):
        told = reply.error
        failure = Failure(told.code, told.type, None, (), True, timed_out=told.code == "timeout")
    if not delivery.whole and reply.error is None and not reply.pending:
        reply.flags += ("stream_incomplete",)
    flags = [*delivery.flags, *lineage.flags, *reply_flags(started.messages, transcript, reply)]
    if failure is not None and failure.code == "context_length_exceeded":
        flags.append("context_overflow")
    elif failure is not None and failure.code == "content_filtered":
        flags.append("content_filter")

    said = reply.text.strip()
    digest, tokens = measure(said)
    requested = []
    for tool_call in reply.tool_calls[:MAX_TOOL_CALLS]:
        requested.append(requested_tool(tool_call, call))
        tokens += estimate_tokens(tool_call.name + tool_call.arguments)

    usage, context = reply.usage, transcript.context
    guessed_input = guessed_output = cost = None
    if usage or (not reply.pending and (failure is None or tokens or reply.other_output)):
        # Every call takes some tokens, so a server that reports none has not counted.
        counted = usage if usage and (usage.input_tokens or usage.output_tokens) else _NOT_COUNTED
        if counted.input_tokens is None:
            guessed_input = context.total
        if counted.output_tokens is None and request.operation != "embeddings":
            guessed_output = tokens + estimate_tokens(reply.other_output)
        cost = pricer.price(
            endpoint, request.model, reply, guessed_input, guessed_output, delivery.end_ns
        )
    reasons = lineage.try_reasons
    if resends:
        reasons = (*reasons, *(resend.failure.code for resend in resends))[-MAX_RETRY_REASONS:]
    first_chunk = delivery.first_chunk_ns if request.stream else None
    answers_after_failure = call.run.ledger.totals.failed_tools and not requested
    step = ModelStep(
        seq=call.seq,
        span_id=delivery.span_id,
        start_ns=started.time_ns,
        end_ns=delivery.end_ns,
        input_hash=transcript.input_hash,
        parent_seq=call.parent_seq,
        retry_reasons=reasons,
        retry_count=lineage.try_count + len(resends),
        flags=tuple(dict.fromkeys(flags)) if flags else (),
        failure=failure,
        cost=cost,
        operation=request.operation,
        provider=endpoint.provider,
        host=endpoint.host,
        request_model=request.model,
        response_model=reply.model,
        response_id=reply.id,
        request_id=delivery.request_id,
        max_tokens=request.max_tokens,
        stream=request.stream,
        first_chunk_seconds=first_chunk and (first_chunk - started.time_ns) / 1e9,
        finish_reasons=reply.finish_reasons,
        service_tier=reply.price_context.get("service_tier"),
        usage=usage,
        estimated_input_tokens=guessed_input,
        estimated_output_tokens=guessed_output,
        context=context,
        context_window=(
            None if request.retrieved else pricer.window(endpoint, reply.model or request.model)
        ),
        system_hash=as_hex(transcript.system) if transcript.system else None,
        tools_hash=transcript.tools.hash,
        resends=resends,
        follows=lineage.follows,
        repeats=lineage.repeats,
        fell_back=lineage.fell_back,
        changed_prefix=lineage.changed_prefix,
        tool_calls=tuple([tool.call.name for tool in requested]),
        defect=reply_defect(request, started.messages, reply) if received else None,
        reply_hash=as_hex(digest) if said else None,
        admits_failure=admits_failure(said) if answers_after_failure else None,
        guard_actions=delivery.guard_actions,
    )
    return CallEnded(call, step, ReplySummary(digest, said[:_OPENING_CHARS], tokens), requested)
