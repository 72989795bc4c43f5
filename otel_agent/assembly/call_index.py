"""The finished calls of open runs, indexed by what a later request or tool can name."""

import re
from collections import OrderedDict
from itertools import islice
from typing import TypeVar

from otel_agent.assembly.tracked import Caller, RequestedTool, TrackedCall
from otel_agent.formats.transcript import Entry

MAX_CANDIDATES = 256  # looked at for one key, newest first
MAX_EXCHANGES = 8_192
# Some servers number their calls ("call_0", "functions.search:1"), so two runs can share an id.
_NUMBERED = re.compile(r".{0,7}|\D*\d{1,4}")

K = TypeVar("K")
V = TypeVar("V")
HistoryKey = tuple[int, str | None, int, int]


def is_unique(call_id: str) -> bool:
    return _NUMBERED.fullmatch(call_id) is None


def call_key(call_id: str) -> str:
    """Some frameworks send an id back with the response's id in front of it."""
    return call_id.rpartition(":")[2] if call_id.startswith("resp_") else call_id


def history_key(caller: Caller, entries: tuple[Entry, ...], length: int) -> HistoryKey:
    """The same for requests of one trace and user whose `length` messages end alike."""
    return caller.trace_id, caller.user, length, entries[length - 1].digest if length else 0


def _exchange(call: TrackedCall) -> int:
    return call.transcript.chain ^ call.reply.digest


class MultiIndex(dict[K, dict[V, None]]):
    """Several values for each key, in the order of their arrival."""

    def add(self, key: K, value: V) -> None:
        self.setdefault(key, {})[value] = None

    def discard(self, key: K, value: V) -> None:
        if (values := self.get(key)) is not None:
            values.pop(value, None)
            if not values:
                del self[key]

    def newest(self, key: K) -> list[V]:
        values = self.get(key)
        return list(islice(reversed(values), MAX_CANDIDATES)) if values else []


class CallIndex:
    def __init__(self) -> None:
        self.by_history: MultiIndex[HistoryKey, TrackedCall] = MultiIndex()
        self.by_response: MultiIndex[str, TrackedCall] = MultiIndex()
        self.tools_by_id: MultiIndex[str, RequestedTool] = MultiIndex()
        self.tools_by_name: MultiIndex[str, RequestedTool] = MultiIndex()
        # For each recent pair of request and reply, how many chats stand there. This outlives runs.
        self._exchanges: OrderedDict[int, int] = OrderedDict()

    def add(self, call: TrackedCall) -> None:
        entries = call.transcript.entries
        self.by_history.add(history_key(call.caller, entries, len(entries)), call)
        if call.step and call.step.response_id:
            self.by_response.add(call.step.response_id, call)
        for tool in call.requested:
            self.tools_by_id.add(call_key(tool.call.id), tool)
            self.tools_by_name.add(tool.call.name, tool)
        if not call.requested:
            self._exchanges[_exchange(call)] = self._exchanges.pop(_exchange(call), 0) + 1
            if len(self._exchanges) > MAX_EXCHANGES:
                self._exchanges.popitem(last=False)

    def note_extended(self, call: TrackedCall) -> None:
        if not call.extended and self._exchanges.get(_exchange(call)):
            self._exchanges[_exchange(call)] -= 1
        call.extended = True

    def is_commonplace(self, call: TrackedCall) -> bool:
        """Whether another chat, as after "hi", stands at the same messages and the same reply."""
        return self._exchanges.get(_exchange(call), 0) > (not call.extended)

    def forget_requested(self, call: TrackedCall) -> None:
        for tool in call.requested:
            self.tools_by_id.discard(call_key(tool.call.id), tool)
            self.tools_by_name.discard(tool.call.name, tool)
        call.requested = []

    def remove(self, call: TrackedCall) -> None:
        entries = call.transcript.entries
        self.by_history.discard(history_key(call.caller, entries, len(entries)), call)
        if call.step and call.step.response_id:
            self.by_response.discard(call.step.response_id, call)
