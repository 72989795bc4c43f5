"""Remember the latest request of each conversation, so that its messages are not read again.

A snapshot has new lists and dicts around the program's own strings. Comparing it with the next
request is quick, because equal strings are then the same object, and it shows any edit, even one
that the program made in place.
"""

from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

from otel_agent.records.wire import Message

# Snapshots keep the program's strings alive. There are two generations of at most this size.
GENERATION_BYTES = 8_000_000
_MAX_DEPTH = 12
_MESSAGE_BYTES = 500  # about what a message's dicts and its digests take

T = TypeVar("T")


class _Unequal:
    """Stands in for an object in which we could not see an edit, so that it is always read."""

    def __eq__(self, other: object) -> bool:
        return False


class Snapshot(NamedTuple, Generic[T]):
    messages: list[Any]
    size: int  # the bytes that they keep alive, or somewhat more
    read: T


def copy_messages(raw: list[Any]) -> tuple[list[Any], int]:
    """Messages for a snapshot, and the bytes that they keep alive."""
    strings: list[str] = []
    copies = _copy(raw, strings.append, _MAX_DEPTH)
    return copies, sum(map(str.__sizeof__, strings)) + len(raw) * _MESSAGE_BYTES


def _copy(value: Any, note: Callable[[str], None], depth: int) -> Any:
    kind = type(value)
    if kind is dict and depth:
        copied = value.copy()
        for key, item in value.items():
            if type(item) is str:
                note(item)
            elif item is not None:
                copied[key] = _copy(item, note, depth - 1)
        return copied
    if kind is list and depth:
        return [_copy(item, note, depth - 1) for item in value]
    if kind is Message or isinstance(value, str):
        note(value.text if kind is Message else value)
        return value
    return value if value is None or kind in (int, float, bool) else _Unequal()


class HistoryCache(Generic[T]):
    """It needs no lock: a race between threads costs at most a message read twice."""

    def __init__(self) -> None:
        self._newer: dict[Hashable, Snapshot[T]] = {}
        self._older: dict[Hashable, Snapshot[T]] = {}
        self._bytes = 0

    def get(self, key: Hashable) -> Snapshot[T] | None:
        return self._newer.get(key) or self._older.get(key)

    def put(self, key: Hashable, snapshot: Snapshot[T]) -> None:
        self._older.pop(key, None)
        if (replaced := self._newer.pop(key, None)) is not None:
            self._bytes -= replaced.size
        if (size := snapshot.size) > GENERATION_BYTES:
            return
        if self._bytes + size > GENERATION_BYTES:
            self.age()
        self._newer[key] = snapshot
        self._bytes += size

    def age(self) -> None:
        """Forget what has not been used since the last time."""
        self._older, self._newer, self._bytes = self._newer, {}, 0
