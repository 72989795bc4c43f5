"""Older SDKs leave a response open when their stream stops, so its end must be seen from above."""

from collections.abc import AsyncIterator, Callable, Iterator
from importlib import import_module
from typing import Any

from otel_agent.integrations.clients.http_reply import ResponseReader, taps
from otel_agent.integrations.patching import Patches


def _events(events: Any, tap: ResponseReader) -> Iterator[Any]:
    # An error in `events` drops the loop over the bytes before it reaches us.
    tap.body.ends_with_loop = False
    try:
        yield from events
    except GeneratorExit:
        tap.body.drop()
        raise
    except Exception as error:
        tap.end(error)
        raise
    tap.end()


async def _async_events(events: Any, tap: ResponseReader) -> AsyncIterator[Any]:
    try:
        async for event in events:
            yield event
    except GeneratorExit:
        await events.aclose()
        raise
    except Exception as error:
        tap.end(error)
        raise
    tap.end()


def _followed(follow: Callable[[Any, ResponseReader], Any]) -> Callable[[Any], Any]:
    def wrap(original: Any) -> Any:
        def stream(self: Any) -> Any:
            tap = taps.get(id(self.response))
            return original(self) if tap is None else follow(original(self), tap)

        return stream

    return wrap


def install(patches: Patches, package: str, *, fixed_in: int) -> None:
    version = import_module(f"{package}._version").__version__
    if version.partition(".")[0] in map(str, range(fixed_in)):
        patches.wrap(f"{package}._streaming", "Stream.__stream__", _followed(_events))
        patches.wrap(f"{package}._streaming", "AsyncStream.__stream__", _followed(_async_events))
