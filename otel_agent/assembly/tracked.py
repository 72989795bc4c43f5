"""The model calls of open runs, indexed by what a later request or tool can name."""

from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from otel_agent.formats.transcript import Transcript
from otel_agent.records.names import ErrorCode
from otel_agent.records.steps import ModelStep
from otel_agent.records.wire import ToolCall

if TYPE_CHECKING:
    from otel_agent.assembly.runs import Run
    from otel_agent.capture.calls import ModelCall
    from otel_agent.capture.scope import Owner

MAX_CANDIDATES = 256  # looked at for one key, newest first

K = TypeVar("K")
V = TypeVar("V")


@dataclass(slots=True, eq=False)
class Asked:
    """A tool call in a reply."""

    call: ToolCall
    turn: "Turn"
    seen: bool = False  # a hook saw it run, so it is not inferred as well
    failed: bool | None = None


@dataclass(slots=True, eq=False)
class Turn:
    """What later calls need to know of one model call."""

    run: "Run"
    seq: int
    owner: "Owner"
    parent: tuple[int, int | None]  # the program's current span, and the tool around the call
    transcript: Transcript
    first: Transcript  # the request that its chain of repeats began with
    tries: tuple[ErrorCode, ...] = ()  # why each of the latest earlier calls was repeated
    try_count: int = 0
    answers: tuple[str, ...] = ()  # ids of the tool calls whose results it sent
    forces_tool: bool = False
    span: Any = None
    call: "ModelCall | None" = None  # until it ends
    step: ModelStep | None = None
    reply_digest: int = 0
    reply_opening: str = ""
    reply_tokens: int = 0
    asked: list[Asked] = field(default_factory=list)  # until a later request answers
    continued: bool = False  # a later call followed or repeated it
    key: tuple[int, int] | None = None


class Index(dict[K, dict[V, None]]):
    """Several values for each key, in the order of their arrival."""

    def add(self, key: K, value: V) -> None:
        self.setdefault(key, {})[value] = None

    def discard(self, key: K, value: V) -> None:
        if (values := self.get(key)) is not None:
            values.pop(value, None)
            if not values:
                del self[key]

    def newest(self, key: K) -> list[V]:
        values = self.get(key, {})
        return list(islice(reversed(values), MAX_CANDIDATES))


def call_key(call_id: str) -> str:
    """Some frameworks send an id back with the response's id in front of it."""
    return call_id.rpartition(":")[2] if call_id.startswith("resp_") else call_id


class Turns:
    def __init__(self) -> None:
        self.by_history: Index[tuple[int, int], Turn] = Index()  # length, last message
        self.by_response: Index[str, Turn] = Index()
        self.asked_by_id: Index[str, Asked] = Index()
        self.asked_by_name: Index[str, Asked] = Index()

    def add(self, turn: Turn) -> None:
        if entries := turn.transcript.entries:
            turn.key = len(entries), entries[-1].digest
            self.by_history.add(turn.key, turn)
        if turn.step and turn.step.response_id:
            self.by_response.add(turn.step.response_id, turn)
        for asked in turn.asked:
            self.asked_by_id.add(call_key(asked.call.id), asked)
            self.asked_by_name.add(asked.call.name, asked)

    def forget_asked(self, turn: Turn) -> None:
        for asked in turn.asked:
            self.asked_by_id.discard(call_key(asked.call.id), asked)
            self.asked_by_name.discard(asked.call.name, asked)
        turn.asked = []

    def remove(self, turn: Turn) -> None:
        self.forget_asked(turn)
        if turn.key is not None:
            self.by_history.discard(turn.key, turn)
        if turn.step and turn.step.response_id:
            self.by_response.discard(turn.step.response_id, turn)
