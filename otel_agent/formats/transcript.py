"""A request's messages as sizes and digests, built by reading only those that are new."""

import marshal
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from otel_agent.records.names import ContextPart
from otel_agent.records.steps import ContextTokens
from otel_agent.records.text import as_hex, digest_of, measure, mix, short_name, to_json
from otel_agent.records.wire import Json, Message, Reader, Request

MAX_TOOL_SETS = 128
MAX_TOOLS_IN_CONTEXT = 64
_TOKENS_PER_MESSAGE = 4
_ROLES = {"system": 1, "user": 2, "assistant": 3, "tool": 4}


class Entry(NamedTuple):
    digest: int
    role: str
    chars: int
    text_digest: int


class ToolSet(NamedTuple):
    hash: str | None
    digest: int
    tokens: int
    schemas: Mapping[str, Json | None]


NO_TOOLS = ToolSet(None, 0, 0, {})
_tool_sets: dict[tuple[str, bytes | str], ToolSet] = {}


def read_tool_set(reader: Reader, tools: Sequence[Any]) -> ToolSet:
    if not tools:
        return NO_TOOLS
    key: tuple[str, bytes | str]
    try:
        # Many times quicker than JSON. Version 2 does not depend on reference counts.
        key = reader.name, marshal.dumps(tools, 2)  # type: ignore[arg-type]
    except ValueError:
        key = reader.name, to_json(tools)
    found = _tool_sets.get(key)
    if found is None:
        if len(_tool_sets) >= MAX_TOOL_SETS:
            _tool_sets.clear()
        digest, tokens = measure(to_json(tools))
        found = _tool_sets[key] = ToolSet(as_hex(digest), digest, tokens, reader.read_tools(tools))
    return found


class Messages:
    """A request's messages, each read at most once and only when asked for."""

    __slots__ = ("_entries", "_raw", "_read", "_reader")

    def __init__(self, reader: Reader, request: Request) -> None:
        self._reader = reader
        self._raw = list(request.messages)  # the program goes on appending to its own list
        self._read: dict[int, Message] = {}
        self._entries: dict[int, tuple[Entry, int, list[int]]] = {}

    def __len__(self) -> int:
        return len(self._raw)

    def raw(self, start: int = 0) -> list[Any]:
        return self._raw[start:]

    def __getitem__(self, index: int) -> Message:
        message = self._read.get(index)
        if message is None:
            raw = self._raw[index]
            message = raw if type(raw) is Message else self._reader.read_message(raw)
            self._read[index] = message
        return message

    def entry(self, index: int) -> Entry:
        return self.measured(index)[0]

    def measured(self, index: int) -> tuple[Entry, int, list[int]]:
        """A message's entry, its tokens without tool results, and the tokens of each result."""
        found = self._entries.get(index)
        if found is None:
            role, text, calls, results, media = self[index]
            text_digest, tokens = measure(text)
            digest = text_digest * 8 + _ROLES.get(role, 0)
            result_tokens = []
            for call in calls:
                part, size = measure(f"{call.id} {call.name} {call.arguments}")
                digest, tokens = mix(digest, part), tokens + size
            for result in results:
                part, size = measure(result.text)
                digest = mix(digest, part)
                result_tokens.append(size)
            for item in media:
                digest = mix(digest, digest_of(item))
            entry = Entry(digest, role, len(text), text_digest)
            found = self._entries[index] = entry, tokens + _TOKENS_PER_MESSAGE, result_tokens
        return found

    def last_reply(self) -> range:
        """Where the model's last turn stands. Some formats spread it over several messages."""
        stop = len(self._raw)
        while stop and self[stop - 1].role != "assistant":
            stop -= 1
        start = stop
        while start and self[start - 1].role == "assistant":
            start -= 1
        return range(start, stop)


class Transcript(NamedTuple):
    entries: tuple[Entry, ...]
    chain: int  # digest of all entries, in order
    system: int  # digest of the system messages among them
    tools: ToolSet
    sent: ContextTokens  # without tool definitions
    held: ContextTokens | None  # what the server adds from an earlier response
    previous_response_id: str | None

    @property
    def digest(self) -> int:
        """Equal for requests with the same messages, whatever their model and limits."""
        if self.previous_response_id is None:
            return self.chain
        return mix(self.chain, digest_of(self.previous_response_id))

    @property
    def input_hash(self) -> str:
        return as_hex(mix(self.digest, self.tools.digest))

    @property
    def context(self) -> ContextTokens:
        sent, held = self.sent, self.held
        if held is None:
            if not self.tools.tokens:
                return sent
            held = _NOTHING
        by_tool = dict(held.by_tool)
        for name, tokens in sent.by_tool.items():
            _credit(by_tool, name, tokens)
        return ContextTokens(
            sent.system or held.system,
            self.tools.tokens,
            sent.history + held.history,
            sent.tool_results + held.tool_results,
            by_tool,
        )

    def opens(self, messages: Messages) -> bool:
        """Whether `messages` begin with these. A spot check, so that its cost does not grow."""
        count = len(self.entries)
        if count > len(messages):
            return False
        spots = range(count - 1, -1, -1) if count <= 6 else (count - 1, 0, 1, 2, count // 2)
        return all(messages.entry(at).digest == self.entries[at].digest for at in spots)

    def equals(self, messages: Messages) -> bool:
        return len(messages) == len(self.entries) and all(
            messages.entry(at).digest == entry.digest for at, entry in enumerate(self.entries)
        )


_NOTHING = ContextTokens()
_EMPTY = Transcript((), 0, 0, NO_TOOLS, _NOTHING, None, None)


def _credit(by_tool: dict[str, int], name: str, tokens: int) -> None:
    if name not in by_tool and len(by_tool) >= MAX_TOOLS_IN_CONTEXT:
        name = "other"
    by_tool[name] = by_tool.get(name, 0) + tokens


def read_transcript(
    messages: Messages,
    tools: ToolSet,
    previous_response_id: str | None = None,
    *,
    base: Transcript | None = None,
    held: ContextTokens | None = None,
    tool_names: Mapping[str, str] | None = None,
) -> Transcript:
    """Read `messages`, of which `base` is known to be the beginning."""
    base = base or _EMPTY
    chain, system = base.chain, base.system
    system_tokens, history = base.sent.system, base.sent.history
    by_tool = dict(base.sent.by_tool)
    names = dict(tool_names or ())
    entries = []
    for index in range(len(base.entries), len(messages)):
        entry, tokens, result_tokens = messages.measured(index)
        entries.append(entry)
        chain = mix(chain, entry.digest)
        if entry.role == "system":
            system, system_tokens = mix(system, entry.digest), system_tokens + tokens
            continue
        history += tokens
        message = messages[index]
        for call in message.tool_calls:
            names[call.id] = call.name
        if result_tokens:
            for result, size in zip(message.tool_results, result_tokens, strict=True):
                name = result.name or names.get(result.call_id) or "unknown"
                _credit(by_tool, name if name in by_tool else short_name(name), size)
    sent = ContextTokens(system_tokens, 0, history, sum(by_tool.values()), by_tool)
    return Transcript(
        base.entries + tuple(entries), chain, system, tools, sent, held, previous_response_id
    )


def changed_prefix(before: Transcript, after: Transcript, *, extends: bool) -> ContextPart | None:
    """The first part, in the order in which providers cache them, that did not stay as it was."""
    if before.tools.digest != after.tools.digest:
        return "tool_definitions"
    if extends:
        return None
    if after.previous_response_id is not None:
        return "system" if after.system and after.system != before.system else None
    for old, new in zip(before.entries, after.entries, strict=False):
        if old.digest != new.digest:
            return "system" if "system" in (old.role, new.role) else "history"
    return "history" if len(after.entries) < len(before.entries) else None


def was_trimmed(before: Transcript, after: Transcript, reply_at: int) -> bool:
    """Whether messages that `before` sent are gone from ahead of the reply to it."""
    if before.previous_response_id is not None or after.previous_response_id is not None:
        return False
    kept = sum(entry.role != "system" for entry in after.entries[:reply_at])
    return kept < sum(entry.role != "system" for entry in before.entries)
