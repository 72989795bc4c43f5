"""Tool steps from the history: a call in one reply, and its result in a later request."""

from collections import defaultdict, deque

from opentelemetry import trace

from otel_agent.assembly.linking import Link
from otel_agent.assembly.tool_steps import ToolRecorder, input_hash
from otel_agent.assembly.tracked import Turn, call_key
from otel_agent.diagnosis.results import result_failure
from otel_agent.formats.transcript import Messages
from otel_agent.records.steps import ModelStep, ToolStep
from otel_agent.records.wire import ToolResult


def infer_tools(turn: Turn, messages: Messages, link: Link, now_ns: int) -> None:
    if turn.step is None or all(asked.seen for asked in turn.asked):
        return
    _claim_early_tools(turn, turn.step)
    # Calls and results may alternate, so results can stand ahead of the last reply too.
    start = max(link.reply_at - 2 * len(turn.asked), 0)
    if link.begins_with is turn:
        start = len(turn.transcript.entries)
    found: defaultdict[str, deque[ToolResult]] = defaultdict(deque)
    for index in range(start, len(messages)):
        for result in messages[index].tool_results:
            found[call_key(result.call_id) or result.name].append(result)
    wanted: defaultdict[str, int] = defaultdict(int)
    keys = [call_key(asked.call.id) or asked.call.name for asked in turn.asked]
    for key in keys:
        wanted[key] += 1
    # Where the server gave no ids and the program made some up, only the order is left.
    unmatched = deque(link.results if len(link.results) == len(keys) else ())
    if any(key in found for key in keys):
        unmatched.clear()

    run = turn.run
    # Beside the call that asked for them, which may lie inside a tool or the program's own span.
    above = getattr(turn.span, "parent", None)
    parent = trace.set_span_in_context(trace.NonRecordingSpan(above)) if above else run.context
    done = []
    for asked, key in zip(turn.asked, keys, strict=True):
        results = found.get(key) or unmatched
        while results is not unmatched and len(results) > wanted[key]:
            results.popleft()  # an earlier round's, where ids repeat
        if not results:
            continue
        result = results.popleft()
        if not asked.seen:
            call = asked.call
            # All begin before any is recorded: they ran side by side, or might have.
            recorder = ToolRecorder(
                run, call.name, call.arguments, asked, None, parent, turn.step.end_ns
            )
            done.append((recorder, result))
    for recorder, result in done:
        recorder.record(
            now_ns,
            result.text,
            result_failure(result.text, result.is_error),
            inferred=True,
            has_media=result.has_media,
            parent_seq=turn.step.parent_seq,
        )


def _claim_early_tools(turn: Turn, step: ModelStep) -> None:
    """A hook may have seen a tool start while the reply that asked for it was still streaming."""
    for early in reversed(turn.run.ledger.steps.values()):
        if early.end_ns < step.start_ns:
            return
        if not isinstance(early, ToolStep) or early.start_ns > step.end_ns:
            continue
        if early.inferred or early.asked_by not in (None, turn.seq):
            continue
        for asked in turn.asked:
            call = asked.call
            if asked.seen or call.name != early.name:
                continue
            if (
                call.id == early.call_id
                or input_hash(call.name, call.arguments) == early.input_hash
            ):
                asked.seen = True
                asked.failed = early.failure is not None and early.failure.code != "cancelled"
                break
