"""Find the tool call, in some reply, that a running tool carries out, and so its run."""

import re

from otel_agent.assembly.linking import PROMPTLY_NS
from otel_agent.assembly.runs import Run, process_run
from otel_agent.assembly.tool_steps import MAX_SORTED_CHARS, canonical
from otel_agent.assembly.tracked import Asked, Turn, call_key
from otel_agent.capture.scope import Scope, current_owner
from otel_agent.capture.session import Session
from otel_agent.records.text import from_json

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")


def names_alike(offered: str, own: str) -> bool:
    """Whether a tool may be offered under this name: with a prefix, or in another style."""
    if offered == own:
        return True
    long, short = ([word.lower() for word in _WORDS.findall(name)] for name in (offered, own))
    return bool(short) and long[-len(short) :] == short


def find_asked(
    session: Session, scope: Scope, name: str, arguments: str, call_id: str | None
) -> Asked | None:
    near = scope.turn.asked if scope.turn else []
    if call_id:
        key = call_key(call_id)
        named = [asked for asked in near if call_key(asked.call.id) == key] or [
            asked
            for asked in session.turns.asked_by_id.newest(key)
            if scope.run in (None, asked.turn.run)
        ]
        if named:  # some servers give every call the same id
            named = [asked for asked in named if asked.call.name == name] or named
            fresh = [asked for asked in named if not asked.seen] or named
            return fresh[0] if len(fresh) == 1 else _best(fresh, arguments) or fresh[0]
    if scope.tool is not None and not near:
        return None  # one tool calling another

    if named := [asked for asked in near if asked.call.name == name]:
        if fresh := [asked for asked in named if not asked.seen]:
            return fresh[0] if len(fresh) == 1 else _best(fresh, arguments) or fresh[0]
        return _best(named, arguments)  # the program is trying one of them again
    if near and (alias := _under_another_name(near, name, arguments)):
        return alias
    # The model was called in a task or thread of its own.
    far = [
        asked
        for asked in session.turns.asked_by_name.newest(name)
        if not asked.seen and scope.run in (None, asked.turn.run)
    ]
    return _best(far, arguments) or (far[0] if len(far) == 1 else None)


def _under_another_name(near: list[Asked], name: str, arguments: str) -> Asked | None:
    schemas = near[0].turn.transcript.tools.schemas
    if name in schemas:
        return None
    # A name that the model made up belongs to no function.
    real = [asked for asked in near if not schemas or asked.call.name in schemas]
    fresh = [asked for asked in real if not asked.seen]
    if alike := [asked for asked in fresh if names_alike(asked.call.name, name)]:
        return _best(alike, arguments) or alike[0]
    unmet = fresh + [asked for asked in real if asked.failed]
    return _best([asked for asked in unmet if _fields(asked.call.arguments)], arguments)


def _best(candidates: list[Asked], arguments: str) -> Asked | None:
    """The first with these arguments, else with a part of them: programs add their own."""
    wanted = canonical(arguments)
    for asked in candidates:
        if canonical(asked.call.arguments) == wanted:
            return asked
    given = _fields(arguments) if candidates else {}
    for asked in candidates:
        if (fields := _fields(asked.call.arguments)) and fields.items() <= given.items():
            return asked
    return None


def _fields(arguments: str) -> dict[str, object]:
    value = from_json(arguments) if len(arguments) <= MAX_SORTED_CHARS else None
    return value if isinstance(value, dict) else {}


def streaming_turn(scope: Scope, run: Run) -> Turn | None:
    """The call whose reply is still arriving here. Some programs start its tools at once."""
    turn = scope.turn
    return turn if turn and turn.call and turn.call.request.stream and turn.run is run else None


def find_run(session: Session, scope: Scope, asked: Asked | None, now_ns: int) -> Run:
    # A tool can run outside its run's context: in a worker, or between a framework's steps.
    if run := scope.run or (asked.turn.run if asked else process_run(session)):
        return run
    run = scope.turn.run if scope.turn else None
    if run is None or run.closed:
        run = current_owner().latest_run
    if run is not None and not run.closed and run.kind == "inferred":
        recent = now_ns - run.ledger.end_ns <= PROMPTLY_NS
        if recent or run.awaits_tools or run.in_flight:
            return run
    return Run(session, "inferred", start_ns=now_ns)
