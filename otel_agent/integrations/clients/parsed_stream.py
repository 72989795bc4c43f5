"""Follow a stream through a client that hands us its events already parsed."""

import json
import weakref
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Iterator
from time import time_ns
from typing import Any

from otel_agent.capture.calls import ModelCall
from otel_agent.formats.framing import ReplyText
from otel_agent.formats.sse import as_event
from otel_agent.records.steps import Failure
from otel_agent.records.wire import Json
from otel_agent.safety.shield import absorb, shielded

OnEvent = Callable[[Any], object]
OnEnd = Callable[[BaseException | None], object]


def follow(source: Iterator[Any], on_event: OnEvent | None, on_end: OnEnd) -> Iterator[Any]:
    """Closing this early is not an end, because the program may iterate over `source` again."""
    try:
        for event in source:
            if on_event is not None:
                on_event(event)
            yield event
    except GeneratorExit:
        raise
    except BaseException as error:
        on_end(error)
        raise
    on_end(None)


async def follow_async(
    source: Any, on_event: OnEvent | None, on_end: OnEnd, on_close: Callable[[], object]
) -> AsyncIterator[Any]:
    try:
        async for event in source:
            if on_event is not None:
                on_event(event)
            yield event
    except GeneratorExit:
        on_close()
        await source.aclose()
        raise
    except BaseException as error:
        on_end(error)
        raise
    on_end(None)


def _as_on_the_wire(value: object) -> str:
    """botocore decodes a binary field from base64, and a time from a number or a string."""
    return b64encode(value).decode() if isinstance(value, bytes) else str(value)


class ParsedStreamReader:
    """Adds up the events of a stream that has begun, and finishes its call exactly once."""

    def __init__(
        self, call: ModelCall, failure_of: Callable[[BaseException], Failure], *, keep: bool = True
    ) -> None:
        """`keep` is False where the events are not the server's own, and so are not stored."""
        self.call, self._failure_of = call, failure_of
        self._accumulator = call.reader.accumulator()
        self._text = ReplyText(None, keep=True) if keep and call.keeps_content else None
        self._last_ns: int | None = None
        self._finalizer: Any = None
        call.settle = self._settle

    def drop_with(self, stream: object) -> None:
        """Finish the call, at the latest, when `stream` is collected."""
        self._finalizer = weakref.finalize(stream, self.drop)
        self._finalizer.atexit = False

    def add(self, event: Json) -> None:
        is_first, self._last_ns = self._last_ns is None, time_ns()
        if is_first:
            self.call.first_chunk_ns = self._last_ns
        if not self.call.ended:
            try:
                self._accumulator.add(event)
                if self._text is not None:
                    self._text.add(as_event(json.dumps(event, default=_as_on_the_wire).encode()))
            except Exception as error:
                absorb("ParsedStreamReader.add", error)

    def _settle(self, force: bool) -> None:
        if force or self._accumulator.finished:
            self.drop()

    def drop(self) -> None:
        """The program will read no further, so the call ended with the last event that it read."""
        self.end(end_ns=self._last_ns)

    @shielded
    def end(self, error: BaseException | None = None, end_ns: int | None = None) -> None:
        if self._finalizer is not None:
            self._finalizer.detach()
        if self.call.ended:
            return
        if self._text is not None:
            self.call.raw_reply = self._text.release()
        failure = None if error is None else self._failure_of(error)
        body, whole = self._accumulator.body(), self._accumulator.finished
        self.call.finish(body, failure, error, whole=whole, end_ns=end_ns)
