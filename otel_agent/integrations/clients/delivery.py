"""Give a client library the answer that a policy set on its model call.

The answer takes the server's place at the library's HTTP transport. The library then builds its
own objects and errors from it, and our hooks read it as they read any other reply.
"""

import re
import sys
from collections.abc import AsyncIterator, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from wrapt import register_post_import_hook

from otel_agent.capture.calls import current_call
from otel_agent.formats.framing import framed
from otel_agent.formats.routes import TRANSLATED, route_of
from otel_agent.integrations.patching import Patches
from otel_agent.records.answers import Answer, BrokenConnection, Stall

_TRANSPORT_ERROR = re.compile(r"(?:(httpx2?|aiohttp|botocore|urllib3)\.(\w+))|TimeoutError")


@cache
def install() -> None:
    """The hooks stay for good, and do nothing unless the current call has an answer."""
    for library in ("httpx", "httpx2"):
        register_post_import_hook(_hook_httpx, library)
    register_post_import_hook(_hook_botocore, "botocore.endpoint")
    register_post_import_hook(_hook_google, "google.genai._api_client")


class _Response(NamedTuple):
    """An answer, framed for the URL that was asked."""

    answer: Answer
    headers: dict[str, str]
    chunks: list[bytes]

    def begin(self, library: Any) -> None:
        """Raises where no reply begins."""
        if self.answer.body is None:
            if isinstance(self.answer.ending, Stall):
                self.answer.ending.give_up()
            self._end(library)

    def read(self, library: Any) -> Iterator[bytes]:
        yield from filter(None, self.chunks)
        self._end(library)

    def _end(self, library: Any) -> None:
        if isinstance(self.answer.ending, BrokenConnection):
            raise _error(self.answer.ending, library)

    async def stall(self) -> None:
        if isinstance(self.answer.ending, Stall):
            import anyio  # httpx depends on it

            await anyio.sleep(self.answer.ending.seconds)


def _response_to(url: str) -> _Response | None:
    """None for any other request that a client makes during a call, such as one for a token."""
    call = current_call.get()
    if call is None or (answer := call.answer) is None:
        return None
    if (route := route_of(url)) is None and call.reader not in TRANSLATED:
        return None
    content_type, chunks = framed((answer.body or "").encode(), route.framing if route else None)
    return _Response(answer, {"content-type": content_type, **dict(answer.headers)}, chunks)


def _error(broken: BrokenConnection, library: Any) -> BaseException:
    """The outermost of the exceptions that came from a transport, and not from the SDK above it."""
    for name, message in broken.exceptions:
        if (found := _TRANSPORT_ERROR.fullmatch(name)) is None:
            continue
        if (package := found[1]) is None:
            return TimeoutError(message)
        home = sys.modules.get(f"{package}.exceptions") or sys.modules.get(package)
        kind = getattr(library if package.startswith("httpx") else home, found[2], None)
        if isinstance(kind, type) and issubclass(kind, Exception):
            return _with_message(kind, message)
    lost = getattr(library, "ConnectError", ConnectionError)
    return (getattr(library, "ReadTimeout", TimeoutError) if broken.timed_out else lost)("")


def _with_message(kind: type[Exception], message: str) -> Exception:
    """Some classes build their message from objects that we lack, so those get a stand-in."""
    try:
        if str(error := kind(message)) == message:
            return error
    except (TypeError, AttributeError, KeyError):
        pass
    plain = {"__init__": Exception.__init__, "__str__": Exception.__str__}
    stand_in: type[Exception] = type(kind.__name__, (kind,), plain)
    stand_in.__module__ = kind.__module__
    return stand_in(message)


def _hook_httpx(http: Any) -> None:
    class Transport(http.SyncByteStream, http.AsyncByteStream):  # type: ignore[misc]
        """It serves one request, so it is the stream of that response as well."""

        def __init__(self, response: _Response) -> None:
            self._response = response

        def handle_request(self, _: Any) -> Any:
            response = self._response
            response.begin(http)
            return http.Response(response.answer.status, headers=response.headers, stream=self)

        async def handle_async_request(self, request: Any) -> Any:
            if self._response.answer.body is None:
                await self._response.stall()
            return self.handle_request(request)

        def __iter__(self) -> Iterator[bytes]:
            return self._response.read(http)

        async def __aiter__(self) -> AsyncIterator[bytes]:
            for chunk in self:
                yield chunk
            await self._response.stall()

    def wrap(original: Any) -> Any:
        def transport_for_url(client: Any, url: Any) -> Any:
            response = _response_to(str(url))
            return original(client, url) if response is None else Transport(response)

        return transport_for_url

    for client in ("Client", "AsyncClient"):
        Patches(http.__name__).wrap(http.__name__, f"{client}._transport_for_url", wrap)


def _hook_botocore(module: Any) -> None:
    class Body:
        """The part of urllib3's response that botocore uses."""

        def __init__(self, response: _Response) -> None:
            self.stream = partial(response.read, None)

        def close(self) -> None:
            pass

    def wrap(original: Any) -> Any:
        def send(endpoint: Any, request: Any) -> Any:
            if (response := _response_to(request.url)) is None:
                return original(endpoint, request)
            response.begin(None)
            make = sys.modules["botocore.awsrequest"].AWSResponse
            return make(request.url, response.answer.status, response.headers, Body(response))

        return send

    Patches("botocore").wrap(module.__name__, "Endpoint._send", wrap)


def _hook_google(module: Any) -> None:
    """Google's SDK has an httpx client beside its others, so an answered call uses that one."""

    def wrap(original: Any) -> Any:
        def uses_another(client: Any) -> Any:
            call = current_call.get()
            return (call is None or call.answer is None) and original(client)

        return uses_another

    for name in ("_use_aiohttp", "_use_google_auth_sync"):
        Patches("google-genai").wrap(module.__name__, f"BaseApiClient.{name}", wrap, optional=True)
