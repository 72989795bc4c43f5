"""Follow a call through a client that hands us its attempts and its events already parsed."""

import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from time import time_ns
from typing import Any

from otel_agent.capture.calls import ModelCall
from otel_agent.records.steps import Failure
from otel_agent.records.wire import Json
from otel_agent.safety.shield import absorb, shielded

# The failure for one of the client's exceptions, given whether a reply had begun.
Classify = Callable[[BaseException, bool], Failure]


class ParsedReplyReader:
    """One call, with all its attempts. It ends exactly once."""

    def __init__(self, call: ModelCall, classify: Classify) -> None:
        self.call = call
        self._classify = classify
        self._failed: tuple[Failure, int] | None = None
        self._accumulator = call.reader.accumulator() if call.request.stream else None
        self._last_ns: int | None = None
        self._finalizer: Any = None
        self._answered = False

    def attempt_failed(self, failure: Failure, at_ns: int | None = None) -> None:
        self._failed = failure, at_ns or time_ns()

    def attempt_begins(self) -> None:
        if self._failed is not None:
            self.call.resent(*self._failed)
            self._failed = None

    def streams(self, stream: object | None = None) -> None:
        """The reply has begun. The call ends at the latest when the program drops `stream`."""
        self._answered = True
        self.call.settle = self._settle
        if stream is not None:
            self._finalizer = weakref.finalize(stream, self.left)
            self._finalizer.atexit = False

    def add(self, event: Json) -> None:
        first, self._last_ns = self._last_ns is None, time_ns()
        if first:
            self.call.first_chunk_ns = self._last_ns
        if self._accumulator is not None and not self.call.ended:
            try:
                self._accumulator.add(event)
            except Exception as error:
                absorb("ParsedReplyReader.add", error)

    def _settle(self, force: bool) -> None:
        if force or (self._accumulator is not None and self._accumulator.finished):
            self.left()

    def left(self) -> None:
        """The program will read no further."""
        self.end(end_ns=self._last_ns)

    @shielded
    def end(self, error: BaseException | None = None, end_ns: int | None = None) -> None:
        if self._finalizer is not None:
            self._finalizer.detach()
        if self.call.ended:
            return
        failure = None if error is None else self._classify(error, self._answered)
        if self._accumulator is not None and self._answered:
            body, whole = self._accumulator.body(), self._accumulator.finished
            self.call.finish(body, failure, error, whole=whole, end_ns=end_ns)
        else:
            self.call.finish(None, failure, error)

    def events(self, source: Iterator[Any], note: Callable[[Any], object]) -> Iterator[Any]:
        """Leaving this early does not end the call: the program may read `source` again."""
        try:
            for event in source:
                note(event)
                yield event
        except GeneratorExit:
            raise
        except BaseException as error:
            self.end(error)
            raise
        self.end()

    async def async_events(self, source: Any, note: Callable[[Any], object]) -> AsyncIterator[Any]:
        try:
            async for event in source:
                note(event)
                yield event
        except GeneratorExit:
            self.left()
            await source.aclose()
            raise
        except BaseException as error:
            self.end(error)
            raise
        self.end()
