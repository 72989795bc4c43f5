"""In a replay, answer the SDKs' model calls from the recording, and let no other reach a provider.

These hooks are not shielded and are never removed: going on without them would cost money.
"""

import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from wrapt import register_post_import_hook

from otel_agent.capture.calls import current_call
from otel_agent.formats.providers import endpoint_of
from otel_agent.integrations.clients.stainless import Exchange, current_exchange
from otel_agent.integrations.patching import Patches
from otel_agent.policies.replay.player import Answer, Player
from otel_agent.settings.definitions import Settings
from otel_agent.store.recording import STOPPED_STATUS, Plan

_SDK_AGENT = re.compile(r"(Async)?(Azure|Bedrock)?(OpenAI|Anthropic)\w*/Python")
_MODEL_PATH = re.compile(
    r"/chat/completions|/v1/(completions|embeddings|responses)|[gG]enerateContent|:embedContent"
    r"|/model/[^ ]+/(converse|invoke)"
)
# These domains serve downloads and storage as well as models.
_MODEL_HOSTS = {"huggingface": ("router.", "api-inference."), "volcengine": ("ark.",)}
_CANCEL_SECONDS = 5.0  # waited past the time at which the program cancelled a call

_player: Player | None = None


def start(settings: Settings) -> None:
    global _player
    if _player is not None:
        return
    try:
        _player = player = Player(Plan.load(Path(settings.replay or "")))
    except (OSError, ValueError, TypeError):
        problem = (
            "OTEL_AGENT_REPLAY is only for `otel-agent replay RUN -- COMMAND` to set; unset it"
        )
        _player = player = Player(Plan(), problem)
    fence = _Fence(player)
    sys.addaudithook(fence.audit)
    for library in ("httpx", "httpx2"):
        register_post_import_hook(lambda http: _take_transports(http, fence), library)
    register_post_import_hook(fence.refuse_native_calls, "litellm.messages.dispatch")
    if player.plan.journal:
        player.plan.note("loaded")


class _Fence:
    """Tools do use the network, so only what goes to a model is refused."""

    def __init__(self, player: Player) -> None:
        self.player = player
        self.answers: WeakKeyDictionary[Exchange, Answer | None] = WeakKeyDictionary()

    def refuse(self, what: str) -> NoReturn:
        self.player.check()
        self.player.stop(f"the program calls {what}, which a replay cannot answer", kind="other")

    def _is_provider(self, host: object, port: object) -> bool:
        host = host.decode("ascii", "replace") if isinstance(host, bytes) else str(host)
        if f"{host}:{port}" in self.player.plan.endpoints:
            return True
        if not re.fullmatch(r"[\w.-]+", host):
            return False
        provider = endpoint_of(f"https://{host}").provider
        return provider != "unknown" and host.startswith(_MODEL_HOSTS.get(provider, ""))

    def check(self, host: object, port: object, path: str = "", *, by_sdk: bool = False) -> None:
        if self.player.live:
            return
        if (call := current_call.get()) is not None and current_exchange.get() is None:
            self.refuse(f"{call.request.model or 'a model'} through another client")
        if by_sdk or _MODEL_PATH.search(path) or self._is_provider(host, port):
            self.refuse(f"{host}:{port}{path}")

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Python reports these for every library: requests, urllib, aiohttp, websockets."""
        if event == "socket.getaddrinfo":
            self.check(*arguments[:2])
        elif event == "socket.connect" and isinstance(arguments[1], tuple):
            self.check(*arguments[1][:2])
        elif event == "http.client.send" and isinstance(arguments[1], bytes):
            connection, head = arguments[0], arguments[1][:2_000]
            if line := re.match(rb"(POST|CONNECT) ([^ ?]+)", head):
                target = line[2].decode("ascii", "replace")
                if line[1] == b"CONNECT":  # to a proxy
                    self.check(*target.rpartition(":")[::2])
                else:
                    by_sdk = b"anthropic-version:" in head.lower()
                    self.check(connection.host, connection.port, target, by_sdk=by_sdk)

    def refuse_native_calls(self, module: Any) -> None:
        """LiteLLM sends these from native code, whose sockets Python does not see."""

        def wrap(original: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                if not self.player.live:
                    self.refuse("a model through LiteLLM's native client")
                return original(*args, **kwargs)

            return call

        for name in ("native_call_hook", "native_acall_hook"):
            Patches("litellm").wrap(module.__name__, name, wrap, optional=True)

    def answer(self, client: Any, request: Any) -> Answer | None:
        """None where the request may be sent."""
        exchange = current_exchange.get()
        if exchange is None or getattr(exchange.client, "_client", client) is not client:
            url, headers = request.url, request.headers
            by_sdk = _SDK_AGENT.match(headers.get("user-agent", ""))
            port = url.port or (80 if url.scheme == "http" else 443)
            path = url.path if by_sdk or request.method == "POST" else ""
            self.check(url.host, port, path, by_sdk=bool(by_sdk) or "anthropic-version" in headers)
            return None
        if exchange not in self.answers:  # else the SDK is sending again, and gets the same
            self.answers[exchange] = self.player.answer(exchange.call)
        return self.answers[exchange]


def _take_transports(http: Any, fence: _Fence) -> None:
    def wrap(original: Any) -> Any:
        return lambda client, url: _Transport(http, fence, client, original(client, url))

    patches = Patches(http.__name__)
    for client in ("Client", "AsyncClient"):
        if not patches.wrap(http.__name__, f"{client}._transport_for_url", wrap, optional=True):
            print(f"otel-agent: cannot replay with this {http.__name__}", file=sys.stderr)
            os._exit(STOPPED_STATUS)


class _Transport:
    def __init__(self, http: Any, fence: _Fence, client: Any, real: Any) -> None:
        self._http, self._fence, self._client, self._real = http, fence, client, real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def handle_request(self, request: Any) -> Any:
        answer = self._fence.answer(self._client, request)
        return self._real.handle_request(request) if answer is None else self._response(answer)

    async def handle_async_request(self, request: Any) -> Any:
        answer = self._fence.answer(self._client, request)
        if answer is None:
            return await self._real.handle_async_request(request)
        if answer.body is None and _was_cancelled(answer):
            await _outwait(answer)
        return self._response(answer)

    def _response(self, answer: Answer) -> Any:
        http, (recorded, body, failure) = self._http, answer
        status = failure.status if failure and (failure.status or 0) >= 400 else 200
        error = _transport_error(http, answer)
        if body is None and status == 200:
            if error is not None:
                raise error
            self._fence.player.stop(f"{recorded.label} ended before its reply came", kind="end")
        data = (body or "").encode()
        streams = status == 200 and re.match(rb"\s*(data:|event:|id:|retry:|:)", data)
        kind = "application/json" if data.lstrip().startswith((b"{", b"[")) else "text/plain"
        headers = {
            "content-type": "text/event-stream" if streams else kind,
            "x-should-retry": "false",  # what is recorded came after the SDK's last try
        }
        if (request_id := recorded.step.request_id) and request_id.isascii():
            headers |= {"x-request-id": request_id, "request-id": request_id}
        chunks = re.split(rb"(?<=\n\n)", data) if streams else [data]
        waits = (lambda: _outwait(answer)) if streams and _was_cancelled(answer) else None
        return http.Response(status, headers=headers, stream=_stream(http, chunks, error, waits))


def _was_cancelled(answer: Answer) -> bool:
    return answer.failure is not None and answer.failure.type.endswith(
        ("Cancelled", "CancelledError")
    )


async def _outwait(answer: Answer) -> None:
    """The program gave up on this call, so give it the time to do that again."""
    import anyio  # httpx needs it too

    await anyio.sleep(answer.recorded.step.seconds + _CANCEL_SECONDS)


def _transport_error(http: Any, answer: Answer) -> Exception | None:
    failure, messages = answer.failure, answer.recorded.call.errors
    if failure is None or failure.code not in ("timeout", "connection") or failure.status:
        return None
    for at, raised in enumerate(failure.chain):
        library, _, name = raised.type.partition(".")
        kind = getattr(http, name, None) if library.startswith("httpx") else None
        if isinstance(kind, type) and issubclass(kind, Exception):
            return kind(messages[at] if at < len(messages) else "")
    if not failure.chain:  # told in a body
        return None
    kind = http.ReadTimeout if failure.code == "timeout" else http.ConnectError
    return kind("as recorded")  # type: ignore[no-any-return]


def _stream(
    http: Any, chunks: list[bytes], error: Exception | None, waits: Callable[[], Any] | None
) -> Any:
    class Stream(http.SyncByteStream, http.AsyncByteStream):  # type: ignore[misc]
        def __iter__(self) -> Iterator[bytes]:
            yield from filter(None, chunks)
            if error is not None:
                raise error

        async def __aiter__(self) -> AsyncIterator[bytes]:
            for chunk in self:
                yield chunk
            if waits is not None:
                await waits()

    return Stream()
