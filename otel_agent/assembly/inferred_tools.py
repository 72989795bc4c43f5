"""Tool steps from the history: a call in one reply, and its result in a later request."""

from collections import Counter, defaultdict, deque

from otel_agent.assembly.call_index import call_key
from otel_agent.assembly.events import CallStarted, InferredTool, ToolEnded
from otel_agent.assembly.tool_events import summarise_message_results
from otel_agent.assembly.tool_steps import tool_step, track_requested_tool
from otel_agent.assembly.tracked import RequestedTool, TrackedCall
from otel_agent.records.steps import ModelStep, ToolStep

Place = tuple[int, int]  # of a result: its message, and its position in that message


def infer_tools(call: TrackedCall, event: CallStarted) -> list[InferredTool]:
    """A step for each tool that `call` asked for, that `event` answers and that no hook saw."""
    if call.step is None or not call.requested:
        return []
    _claim_early_tools(call, call.step)
    # All are started before any ends, because they ran side by side, or might have.
    started = []
    for requested, place in _pair_with_results(call, event):
        if not requested.seen:
            tool = track_requested_tool(requested, call.step.end_ns, call.parent_seq)
            requested.inferred = True
            started.append((tool, requested.problem, place))
    inferred = []
    for tool, problem, (at, position) in started:
        message, entry = event.messages[at], event.transcript.entries[at]
        summaries = event.results.get(at) or summarise_message_results(message, entry)
        ended = ToolEnded(event.time_ns, tool, summaries[position], argument_problem=problem)
        step = tool_step(ended, inferred=True)
        inferred.append(
            InferredTool(call, step, tool.arguments, message.tool_results[position].text)
        )
    return inferred


def _pair_with_results(call: TrackedCall, event: CallStarted) -> list[tuple[RequestedTool, Place]]:
    entries = event.transcript.entries
    keys = [call_key(tool.call.id) or tool.call.name for tool in call.requested]
    latest = [
        ((at, position), call_key(result.call_id) or result.name)
        for at in event.results
        for position, result in enumerate(entries[at].results)
    ]
    if keys == [key for _, key in latest]:  # as nearly every program sends them
        return [(tool, place) for tool, (place, _) in zip(call.requested, latest, strict=True)]

    # Calls and results may alternate, so results can stand ahead of the last reply too.
    start = max(event.reply_at.start - 2 * len(keys), 0)
    if call.transcript.opens(event.transcript) and not event.request.previous_response_id:
        start = len(call.transcript.entries)
    found: defaultdict[str, deque[Place]] = defaultdict(deque)
    for at in range(start, len(entries)):
        for position, result in enumerate(entries[at].results):
            found[call_key(result.call_id) or result.name].append((at, position))
    if found.keys().isdisjoint(keys):
        # Where the server gave no ids and the program made some up, only the order is left.
        places = [place for place, _ in latest] if len(latest) == len(keys) else []
        return list(zip(call.requested, places, strict=False))
    for key, wanted in Counter(keys).items():
        while len(found[key]) > wanted:
            found[key].popleft()  # an earlier round's, where ids repeat
    return [
        (tool, found[key].popleft())
        for tool, key in zip(call.requested, keys, strict=True)
        if found[key]
    ]


def _claim_early_tools(call: TrackedCall, step: ModelStep) -> None:
    """A hook may have seen a tool start while the reply that asked for it was still streaming."""
    for early in reversed(call.run.ledger.steps.values()):
        if early.end_ns < step.start_ns:
            return
        if not isinstance(early, ToolStep) or early.start_ns > step.end_ns:
            continue
        if early.inferred or early.asked_by not in (None, call.seq):
            continue
        for tool in call.requested:
            same = tool.call.id == early.call_id or tool.input_hash == early.input_hash
            if same and not tool.seen and tool.call.name == early.name:
                tool.seen, tool.failed = True, early.failed
                break
