"""Follow the body of one httpx response to its end, without changing what the program reads."""

import sys
import weakref
from collections.abc import AsyncIterator, Iterator
from time import time_ns
from typing import Any, Protocol

from wrapt import ObjectProxy

from otel_agent.safety.shield import shielded

CHUNKS_AT_A_TIME = 256
_SDK_STREAMS = ("openai._streaming", "anthropic._streaming")


class BodyListener(Protocol):
    def take(self, data: bytes) -> None:
        """Takes more of the decompressed body, all of which the SDK has already read."""

    def ended(self, data: bytes, error: BaseException | None) -> None:
        """Called once, with the rest of the body that arrived."""


class BodyFollower:
    """Passes a response's bytes to a listener, in batches, and tells it how the body ended.

    It holds no reference to the response, so that a response which the program drops is freed.
    """

    def __init__(self, response: Any, listener: BodyListener) -> None:
        self.response_id = id(response)
        self.exhausted = self.buffered = hasattr(response, "_content")
        self.chunks: list[bytes] = [response.content] if self.buffered else []
        self.first_ns: int | None = None
        self.last_ns: int | None = None
        self.dropped = False
        self.ends_with_loop = True
        self._listener: BodyListener | None = listener
        self._decoder: Any = None
        self._finalizer: Any = None
        if self.buffered:
            return
        if "content-encoding" in response.headers:
            # A decoder holds state, so we cannot share the one that the program reads through.
            twin = type(response)(200, headers=response.headers, stream=response.stream)
            self._decoder = twin._get_content_decoder()
        response.stream = _FollowedStream(response.stream, self)
        self._finalizer = weakref.finalize(response, self.drop)
        self._finalizer.atexit = False

    def _decoded(self) -> bytes:
        data = b"".join(self.chunks)
        self.chunks.clear()
        if self._decoder is None or not data:
            return data
        corrupt = sys.modules[type(self._decoder).__module__].DecodingError
        try:
            decoded = self._decoder.decode(data)
            return decoded if isinstance(decoded, bytes) else b"".join(decoded)
        except corrupt:  # the program's own decoder reports this
            return b""

    @shielded
    def pass_batch_on(self) -> None:
        data = self._decoded()
        if self._listener is not None:
            self._listener.take(data)

    def drop(self) -> None:
        """The program stopped reading some time ago, and did not close the response."""
        self.dropped = True
        self.end()

    def close(self) -> None:
        # An SDK that finds a bad event raises, and closes the response on the way out.
        error = sys.exception()
        trace = error.__traceback__ if isinstance(error, Exception) else None
        unwinding = str(trace.tb_frame.f_globals.get("__name__")) if trace else ""
        self.end(error if unwinding in _SDK_STREAMS else None)

    @shielded
    def end(self, error: BaseException | None = None) -> None:
        listener, self._listener = self._listener, None
        if listener is not None:
            if self._finalizer is not None:
                self._finalizer.detach()
            listener.ended(self._decoded(), error)


class _FollowedStream(ObjectProxy):  # type: ignore[misc,type-arg,unused-ignore]
    """Stands in for `response.stream`. Its loops run for every chunk, so they do very little."""

    def __init__(self, stream: Any, body: BodyFollower) -> None:
        super().__init__(stream)
        self._self_body = body

    def __iter__(self) -> Iterator[bytes]:
        body = self._self_body
        chunks, waiting = body.chunks, body.first_ns is None
        try:
            for chunk in self.__wrapped__:
                body.last_ns = time_ns()
                if waiting and chunk[:1] != b":":  # a keep-alive comment is not the first chunk
                    body.first_ns, waiting = body.last_ns, False
                chunks.append(chunk)
                yield chunk
                if len(chunks) >= CHUNKS_AT_A_TIME:
                    body.pass_batch_on()
        except GeneratorExit:
            if body.ends_with_loop:
                body.drop()
            raise
        except BaseException as error:
            body.end(error)
            raise
        body.exhausted = True

    async def __aiter__(self) -> AsyncIterator[bytes]:
        body = self._self_body
        chunks, waiting = body.chunks, body.first_ns is None
        source = aiter(self.__wrapped__)
        try:
            async for chunk in source:
                body.last_ns = time_ns()
                if waiting and chunk[:1] != b":":
                    body.first_ns, waiting = body.last_ns, False
                chunks.append(chunk)
                yield chunk
                if len(chunks) >= CHUNKS_AT_A_TIME:
                    body.pass_batch_on()
        except GeneratorExit:
            body.drop()
            if hasattr(source, "aclose"):
                await source.aclose()
            raise
        except BaseException as error:
            body.end(error)
            raise
        body.exhausted = True

    def close(self) -> None:
        self._self_body.close()
        self.__wrapped__.close()

    async def aclose(self) -> None:
        self._self_body.close()
        await self.__wrapped__.aclose()
