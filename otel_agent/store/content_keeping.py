"""Hold a run's content until it is known whether the store should have it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_agent.records.steps import RunRecord
from otel_agent.records.text import to_json
from otel_agent.records.wire import Message
from otel_agent.safety.shield import shielded
from otel_agent.settings.definitions import Settings
from otel_agent.store.evidence import AnyPiece, CallEvidence, ContentToStore, RunNotes, ToolEvidence
from otel_agent.store.kept_text import Cutter, options_of

if TYPE_CHECKING:
    from otel_agent.assembly.runs import Run
    from otel_agent.capture.calls import ModelCall

# In multiples of the limit on one text.
REPLY_TEXTS = 16  # a stream is mostly framing
RUN_TEXTS = 32
PROCESS_TEXTS = 128
MIN_TEXT_BYTES = 1_000_000  # for the bounds above: a lower limit on texts does not shrink them
CONVERSATIONS = 4  # of one run, whose next request is recognised
_PIECE_BYTES = 1_000  # about what a step's objects take, without their text
_MESSAGE_BYTES = 700
_MAX_DEPTH = 12


class _Sent(NamedTuple):
    seq: int
    copies: list[Any]
    weight: int  # of media and of uncut text, which only these copies keep alive


@dataclass(slots=True, eq=False)
class RunContent:
    """The content of one open run."""

    notes: RunNotes
    size: int = 0
    pieces: dict[int, AnyPiece] = field(default_factory=dict)
    unsaved: dict[int, AnyPiece] = field(default_factory=dict)
    messages: dict[Message, Message] = field(default_factory=dict)
    tools: tuple[int, str] = (0, "")
    sent: deque[_Sent] = field(default_factory=deque)
    # Sound sub-agents, which are evidence only if this run turns out to need it.
    children: list[ContentToStore] = field(default_factory=list)
    troubled: bool = False


def _copy(value: Any, sizes: list[int], depth: int = _MAX_DEPTH) -> Any:
    """New lists and dicts around the same strings, so that `==` shows an edit in place."""
    kind = type(value)
    if kind is str:
        sizes.append(len(value))
    elif kind is dict and depth:
        return {key: _copy(item, sizes, depth - 1) for key, item in value.items()}
    elif kind is list and depth:
        return [_copy(item, sizes, depth - 1) for item in value]
    elif kind is bytes:
        sizes.append(len(value))
    return value


def _in_common(copies: list[Any], raw: list[Any]) -> int:
    try:
        if copies == raw[: len(copies)]:
            return len(copies)
        pairs = enumerate(zip(copies, raw, strict=False))
        return next((at for at, (old, new) in pairs if old != new), len(raw))
    except (ValueError, TypeError, RecursionError):  # such as an array, which has no plain answer
        return 0


def _has_trouble(record: RunRecord) -> bool:
    return bool(
        record.outcome in ("failed", "degraded", "stopped")
        or record.findings
        or any(step.failure for step in record.steps)
    )


class ContentKeeper:
    def __init__(
        self, settings: Settings, secrets: tuple[str, ...], dropped: Callable[[str, int], None]
    ) -> None:
        self._limit, self._scrubs = settings.store_text_bytes, settings.store_scrub
        self._unit = max(self._limit, MIN_TEXT_BYTES)
        self._all = settings.store_content == "all"
        self._secrets, self._dropped = secrets, dropped
        self._open: dict[RunContent, None] = {}  # the least recently used first
        self._size = 0

    def _held(self, run: "Run") -> RunContent:
        if run.evidence is None:
            run.evidence = RunContent(RunNotes(text_bytes=self._limit, scrubbing=self._scrubs))
        held: RunContent = run.evidence
        return held

    def _grow(self, held: RunContent, size: int) -> None:
        held.size += size
        self._size += size
        self._open.pop(held, None)
        self._open[held] = None
        while self._size > PROCESS_TEXTS * self._unit and len(self._open) > 1:
            self._let_go(next(iter(self._open)))

    def _forget(self, held: RunContent) -> None:
        self._open.pop(held, None)
        self._size -= held.size
        held.size = 0

    def _let_go(self, held: RunContent) -> None:
        self._forget(held)
        if not held.notes.dropped:
            self._dropped("run_content", 1)
        held.notes.dropped = True
        held.pieces, held.unsaved, held.messages, held.children = {}, {}, {}, []
        held.tools, held.sent = (0, ""), deque()

    def _with_room(self, run: "Run") -> RunContent:
        """A run that has filled its room starts again, as its latest steps matter most."""
        held = self._held(run)
        if held.size > RUN_TEXTS * self._unit:
            self._let_go(held)
        return held

    def _add(self, held: RunContent, piece: AnyPiece, cutter: Cutter, size: int = 0) -> None:
        piece.cut = piece.cut or cutter.was_cut
        held.pieces[piece.seq] = held.unsaved[piece.seq] = piece
        self._grow(held, cutter.chars + size)

    @shielded
    def request(self, call: "ModelCall") -> None:
        held, cutter = self._with_room(call.run), Cutter(self._limit)
        piece = CallEvidence(seq=call.turn.seq, format=call.reader.name)
        piece.endpoint = f"{call.endpoint.host}:{call.endpoint.port}"
        piece.options = cutter(options_of(call.body))
        if (digest := call.turn.transcript.tools.digest) != held.tools[0]:
            held.tools = digest, cutter(to_json(call.request.tools)) if digest else ""
        piece.tools = held.tools[1]
        size = self._read_messages(held, piece, call, cutter)
        self._add(held, piece, cutter, size + _PIECE_BYTES)

    def _read_messages(
        self, held: RunContent, piece: CallEvidence, call: "ModelCall", cutter: Cutter
    ) -> int:
        """Returns the memory that this takes, beside the text that `cutter` counts."""
        raw, before, shared = call.messages.raw(), None, 0
        for sent in held.sent:
            if (count := _in_common(sent.copies, raw)) > shared:
                before, shared = sent, count
                if count == len(sent.copies):
                    break
        piece.base, piece.shared = before.seq if before else 0, shared
        added, size, most = [], 0, RUN_TEXTS * self._unit // 2
        for index in range(shared, len(raw)):
            chars = cutter.chars
            if chars + size > most:  # a history too large to hold keeps only the starts of texts
                cutter.limit = min(cutter.limit, 200)
            message = cutter.message(call.messages[index])
            known = held.messages.setdefault(message, message)
            if known is message:
                size += _MESSAGE_BYTES
            else:
                cutter.chars, size = chars, size + 8
            added.append(known)
        piece.added = tuple(added)

        sizes: list[int] = []
        copies = (before.copies[:shared] if before else []) + _copy(raw[shared:], sizes)
        weight = max(sum(sizes) - cutter.chars, 0)
        if before is not None and shared == len(before.copies):  # the same conversation goes on
            held.sent.remove(before)
            weight, size = weight + before.weight, size - before.weight
        elif len(held.sent) >= CONVERSATIONS:
            size -= held.sent.pop().weight
        if weight <= most // CONVERSATIONS:
            held.sent.appendleft(_Sent(piece.seq, copies, weight))
            size += weight
        return size

    @shielded
    def reply(
        self, call: "ModelCall", error: BaseException | None, errors: tuple[str, ...]
    ) -> None:
        held, cutter = self._held(call.run), Cutter(self._limit)
        piece = held.pieces.get(call.turn.seq)
        if not isinstance(piece, CallEvidence):
            return
        piece.errors = tuple(map(cutter, errors))
        if call.reply is not None:
            piece.reply_text = cutter(call.reply.text)
            piece.tool_calls = cutter.calls(call.reply.tool_calls)
        raw = call.raw_reply
        if raw is None:  # the body of an HTTP error, if the client has read it
            raw = getattr(getattr(error, "response", None), "_content", None)
        whole = Cutter(REPLY_TEXTS * self._limit)
        if isinstance(raw, bytes):
            piece.raw_reply = whole(raw.decode("utf-8", "replace"))
        elif call.reply_body is not None:
            piece.raw_reply, piece.rebuilt = whole(to_json(call.reply_body)), True
        piece.reply_cut = whole.was_cut
        piece.cut = piece.cut or whole.was_cut
        self._add(held, piece, cutter, whole.chars)

    @shielded
    def tool(
        self, run: "Run", seq: int, arguments: str, result: str | None, errors: tuple[str, ...]
    ) -> None:
        cutter = Cutter(self._limit)
        piece = ToolEvidence(seq=seq, arguments=cutter(arguments))
        piece.result = None if result is None else cutter(result)
        piece.errors = tuple(map(cutter, errors))
        self._add(self._with_room(run), piece, cutter, _PIECE_BYTES)

    @shielded
    def verdict(self, run: "Run", seq: int, message: str | None, actual: str | None) -> None:
        piece = run.evidence and run.evidence.pieces.get(seq)
        if isinstance(piece, CallEvidence):
            cutter = Cutter(self._limit)
            piece.rejection, piece.refused = message and cutter(message), actual and cutter(actual)
            self._add(run.evidence, piece, cutter)

    @shielded
    def escaped(self, run: "Run", errors: tuple[str, ...]) -> None:
        held, cutter = self._held(run), Cutter(self._limit)
        held.notes.errors = tuple(map(cutter, errors))
        held.notes.cut = cutter.was_cut
        self._grow(held, cutter.chars)

    @shielded
    def to_store(
        self, run: "Run", record: RunRecord, still_open: bool
    ) -> list[ContentToStore] | None:
        held = self._held(run)
        held.troubled = held.troubled or (not self._all and _has_trouble(record))
        wanted = self._all or held.troubled
        if still_open and not wanted:
            return None
        # The last save has everything, in case an earlier one could not be written.
        pieces = (held.unsaved if still_open else held.pieces).values()
        size = held.size * len(pieces) // max(len(held.pieces), 1) if still_open else held.size
        own = ContentToStore(record.identity.id, (held.notes, *pieces), self._secrets, size)
        parcels, held.unsaved = [own, *held.children], {}
        if still_open:
            return parcels[:1]
        self._forget(held)
        if run.parent is not None and not run.parent.closed and not self._all:
            above = self._with_room(run.parent)
            above.troubled = above.troubled or wanted
            if not wanted:
                above.children += parcels
                self._grow(above, size)
        return parcels if wanted else None
