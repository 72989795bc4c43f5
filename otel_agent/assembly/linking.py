"""Find the earlier call that a request follows or repeats. Links follow content."""

import re
from typing import NamedTuple

from otel_agent.assembly.runs import Run
from otel_agent.assembly.tracked import Turn, Turns, call_key
from otel_agent.capture.scope import Owner
from otel_agent.diagnosis.repeats import (
    appended_text,
    corrects,
    corrects_by_reference,
    visible_failure,
)
from otel_agent.formats.transcript import Messages
from otel_agent.records.text import digest_of
from otel_agent.records.wire import Request, ToolResult

# A loop goes on at once; a person has to read the reply first.
PROMPTLY_NS = 2_000_000_000
# Some servers number their calls ("call_0", "functions.search:1"), so two runs can share an id.
_NUMBERED = re.compile(r".{0,7}|\D*\d{1,4}")


class Link(NamedTuple):
    follows: Turn | None = None
    repeats: Turn | None = None
    begins_with: Turn | None = None  # its messages open this request, so they need no reading
    results: tuple[ToolResult, ...] = ()  # those that stand after the last reply
    reply_at: int = 0


def find_link(
    turns: Turns,
    run: Run | None,
    owner: Owner,
    parent: tuple[int, int | None],
    request: Request,
    messages: Messages,
    now_ns: int,
) -> Link:
    """`run` is the one that the program or its framework has put this call in, if any."""
    reply = messages.last_reply()
    results = _results(messages, reply.stop, len(messages))
    for turn in reversed(owner.recent):
        open_to_it = not turn.continued and turn.parent == parent
        if open_to_it and _repeats(turn, request, messages, results, now_ns):
            return Link(None, turn, None, results, reply.start)

    follows, whole = _answered(turns, run, owner, messages, results)
    if follows is None and request.previous_response_id is not None:
        named = turns.by_response.newest(request.previous_response_id)
        follows = next((turn for turn in named if turn.owner is owner), named[0] if named else None)
    if follows is not None:
        whole = whole and request.previous_response_id is None
        return Link(follows, None, follows if whole else None, results, reply.start)

    extended = _extended(turns, run, owner, messages, reply)
    if extended is not None:
        joins = extended.asked or extended.run.stopped or _promptly(extended, now_ns)
        return Link(extended if joins else None, None, extended, results, reply.start)
    # A program may put a turn of its own making after the results.
    if ahead := _results(messages, max(reply.start - 4, 0), reply.start):
        follows, whole = _answered(turns, run, owner, messages, ahead)
        if follows is not None and (whole or follows.owner is owner):
            return Link(follows, None, follows if whole else None, ahead, reply.start)
    return Link(_scratchpad(owner, messages, now_ns), None, None, results, reply.start)


def _results(messages: Messages, start: int, stop: int) -> tuple[ToolResult, ...]:
    found: list[ToolResult] = []
    for index in range(start, stop):
        found += messages[index].tool_results
    return tuple(found)


def _promptly(turn: Turn, now_ns: int) -> bool:
    return turn.step is not None and now_ns - turn.step.end_ns <= PROMPTLY_NS


def _repeats(
    turn: Turn, request: Request, messages: Messages, results: tuple[ToolResult, ...], now_ns: int
) -> bool:
    step = turn.step
    if step is None or turn.run.closed or step.operation != request.operation:
        return False
    before = turn.transcript
    if request.previous_response_id != before.previous_response_id:
        names_it = step.response_id is not None and request.previous_response_id == step.response_id
        return names_it and corrects_by_reference(messages, step)
    if visible_failure(step) is not None:
        if before.equals(messages):
            return True
        # After an overflow, a program shortens the history and sends the same results again.
        ids = tuple(result.call_id for result in results)
        if step.failure is not None and ids and ids == turn.answers and all(map(_is_unique, ids)):
            return True
    if request.operation == "embeddings" or (results and turn.asked):
        return False
    quickly = _promptly(turn, now_ns)
    return corrects(turn.first, messages, step, sent_quickly=quickly) or (
        before is not turn.first and corrects(before, messages, step, sent_quickly=quickly)
    )


def _is_unique(call_id: str) -> bool:
    return _NUMBERED.fullmatch(call_id) is None


def _is_neighbour(turn: Turn, run: Run | None) -> bool:
    """Whether `turn` is in another marked run, which may well hold the very same messages."""
    if run is None or turn.run.kind == "inferred":
        return False
    while run is not None and run is not turn.run:
        run = run.parent
    return run is None


def _answered(
    turns: Turns, run: Run | None, owner: Owner, messages: Messages, results: tuple[ToolResult, ...]
) -> tuple[Turn | None, bool]:
    """The call whose tool calls these results answer, and whether its messages open these."""
    for result in results[:8]:
        key = call_key(result.call_id)
        best, best_rank = None, (False, False, False)
        for asked in turns.asked_by_id.newest(key):
            turn = asked.turn
            if not key and result.name != asked.call.name:
                continue
            if _is_neighbour(turn, run) and not _is_unique(key):
                continue
            own = turn.owner is owner
            opens = turn.transcript.opens(messages)
            if opens and own:
                return turn, True
            if (rank := (opens, own, _is_unique(key))) > best_rank:
                best, best_rank = turn, rank
        if best is not None:
            return best, best_rank[0]
    return None, False


def _extended(
    turns: Turns, run: Run | None, owner: Owner, messages: Messages, reply: range
) -> Turn | None:
    """The call whose request, and then whose reply, open these messages."""
    if not reply or not reply.start:
        return None
    candidates = turns.by_history.newest((reply.start, messages.entry(reply.start - 1).digest))
    if not candidates:
        return None
    said = digest_of("".join(messages[index].text for index in reply).strip())
    other = None
    for turn in candidates:
        if turn.step is None or turn.step.failure or not turn.transcript.opens(messages):
            continue
        if _is_neighbour(turn, run):
            continue
        # A program may tidy the reply before it puts it back.
        if turn.owner is owner and (turn.reply_digest == said or turn is owner.recent[-1]):
            return turn
        if turn.reply_digest == said and (other is None or other.continued):
            other = turn
    return other


def _scratchpad(owner: Owner, messages: Messages, now_ns: int) -> Turn | None:
    """A text loop that keeps its whole history in one growing message."""
    turn = owner.recent[-1] if owner.recent else None
    if turn is None or turn.run.closed or not turn.reply_tokens or not _promptly(turn, now_ns):
        return None
    added = appended_text(turn.transcript, messages)
    return turn if added and turn.reply_opening and turn.reply_opening in added else None
