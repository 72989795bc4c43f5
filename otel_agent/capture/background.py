"""Calls whose result comes later, each counted once however often it is fetched.

A background call stays open while the program polls it, so that it is one step with its true
length. One that nobody asks after ends without usage, and its result is then a step of its own.
"""

from time import monotonic, time_ns
from typing import NamedTuple
from weakref import WeakKeyDictionary

from otel_agent.capture.calls import ModelCall
from otel_agent.capture.session import Session
from otel_agent.records.wire import Json

WAIT_SECONDS = 60.0  # for the next poll
MAX_WAITING = 1_000
MAX_REMEMBERED = 10_000
MAX_PART_READ = 16
PENDING = ("queued", "in_progress")

Key = tuple[str | None, str]  # host and id


class _WaitingCall(NamedTuple):
    call: ModelCall
    reply: Json
    seen_ns: int
    until: float


class LaterResults:
    """Which results have been counted, and which calls still wait for theirs."""

    def __init__(self) -> None:
        self.waiting: dict[Key, _WaitingCall] = {}
        self._counted: dict[Key, None] = {}
        self._part_read: dict[Key, set[int]] = {}
        self._batch_of_file: dict[Key, str] = {}

    def is_counted(self, key: Key) -> bool:
        return key in self._counted

    def count(self, key: Key) -> bool:
        """False if it was counted before."""
        with Session.lock:
            if key in self._counted:
                return False
            self._counted[key] = None
            self._part_read.pop(key, None)
            if len(self._counted) > MAX_REMEMBERED:
                del self._counted[next(iter(self._counted))]
            return True

    def count_line(self, batch: Key, line: int) -> bool:
        """The same for one result of a batch, which a program may read in part and then again."""
        with Session.lock:
            if batch in self._counted:
                return False
            seen = self._part_read.setdefault(batch, set())
            if len(self._part_read) > MAX_PART_READ:
                # We forget which lines of the oldest were read. Its other lines go uncounted,
                # rather than risk counting one twice.
                self.count(next(iter(self._part_read)))
            known = len(seen)
            seen.add(line)
            return len(seen) > known

    def expect_file(self, file: Key, batch: str) -> None:
        with Session.lock:
            self._batch_of_file[file] = batch
            if len(self._batch_of_file) > MAX_REMEMBERED:
                del self._batch_of_file[next(iter(self._batch_of_file))]

    def batch_of(self, file: Key) -> str | None:
        return self._batch_of_file.get(file)

    def keep_waiting(self, key: Key, call: ModelCall, reply: Json) -> None:
        with Session.lock:
            self.waiting.pop(key, None)  # so that the least recently polled stays first
            self.waiting[key] = _WaitingCall(call, reply, time_ns(), monotonic() + WAIT_SECONDS)
            oldest = next(iter(self.waiting)) if len(self.waiting) > MAX_WAITING else None
        if oldest is not None:
            self.give_up(oldest)

    def take(self, key: Key) -> ModelCall | None:
        found = self.waiting.pop(key, None)
        is_open = found and not (found.call.ended or found.call.tracked.run.closed)
        return found.call if found and is_open else None

    def give_up(self, key: Key) -> None:
        if (found := self.waiting.pop(key, None)) is not None:
            found.call.finish(found.reply, end_ns=found.seen_ns)


_results: WeakKeyDictionary[Session, LaterResults] = WeakKeyDictionary()


def results_of(session: Session) -> LaterResults:
    return _results.get(session) or _results.setdefault(session, LaterResults())


def submitted(call: ModelCall, reply: Json, *, can_wait: bool) -> Json | None:
    """The reply with which to finish a background call now, or None if it is to stay open."""
    if not isinstance(reply.get("id"), str):
        return reply
    key, results = (call.endpoint.host, reply["id"]), results_of(call.session)
    if reply.get("status") not in PENDING:
        # A poll can overtake the call's own stream, and has then counted the usage.
        return reply if results.count(key) else {**reply, "status": "queued", "usage": None}
    if not can_wait or call.abandoned or key in results.waiting or results.is_counted(key):
        return reply
    call.settle = lambda force: results.give_up(key) if force else None
    results.keep_waiting(key, call, reply)
    return None


def stop_waiting(session: Session, now: float) -> None:
    """End the calls that were last polled too long before `now`, a `monotonic` time."""
    if (results := _results.get(session)) is not None:
        for key, waiting in results.waiting.copy().items():
            if waiting.until <= now:
                results.give_up(key)
