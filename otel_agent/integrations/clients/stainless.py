"""The base client that the OpenAI and Anthropic SDKs share. One hook sees every call variant."""

import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from copy import copy
from time import time_ns
from typing import Any

from otel_agent.capture import state
from otel_agent.capture.calls import ModelCall
from otel_agent.capture.session import Session
from otel_agent.diagnosis.errors import call_failure, status_failure
from otel_agent.formats.providers import endpoint_of
from otel_agent.integrations.calls import begin_call
from otel_agent.integrations.clients.http_reply import ResponseReader, request_id, taps
from otel_agent.integrations.patching import Patches
from otel_agent.records.steps import Failure
from otel_agent.records.wire import Endpoint, Json, Reader
from otel_agent.safety.shield import absorb, shielded

# From a request's path to the reader of its format, if it is a model call.
Route = Callable[[str], Reader | None]
# Given the path and response of each other request, in case it fetches an earlier call's result.
Watch = Callable[[Session, Endpoint, str, Any], None]

_LEFT_OUT = ("Omit", "NotGiven")  # each SDK has its own


class Exchange:
    """One call of the client's `request`, with all its attempts."""

    def __init__(self, client: Any, call: ModelCall, options: Any) -> None:
        self.client, self.call, self.options = client, call, options
        self.tap: ResponseReader | None = None
        # Middleware may send several requests, and give the program a response of its own making.
        self.hops: list[Any] | None = [] if getattr(client, "_middleware", None) else None
        self._failed: tuple[Failure, int] | None = None

    def __enter__(self) -> None:
        self._token = current_exchange.set(self)
        self.call.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self.call.__exit__(kind)
        try:
            self.end(error)
        finally:
            if kind is not GeneratorExit:  # collected unfinished, from some other context
                current_exchange.reset(self._token)

    @shielded
    def attempt_failed(self, response: Any) -> None:
        error = sys.exception()
        if response is None:
            response = getattr(error, "response", None)
        if response is not None and response.status_code >= 400:
            text = response.text if hasattr(response, "_content") else ""
            failure = status_failure(response.status_code, text)
        elif error is not None:
            failure = call_failure(error)
        else:
            failure = Failure("provider_error", "unknown")
        self._failed = failure, time_ns()

    @shielded
    def attempt_begins(self) -> None:
        if self._failed is not None:
            self.call.resent(*self._failed)
            self._failed = None

    @shielded
    def answered(self, response: Any) -> None:
        if self.hops is None:
            self.tap = self.tap or ResponseReader(self.call, response)
        elif response.status_code >= 400:
            self.attempt_failed(response)
        else:
            self.hops.append(response)

    @shielded
    def end(self, error: BaseException | None) -> None:
        if self.tap is None and self.hops:  # billed, though the program never got it
            self.tap = ResponseReader(self.call, self.hops[-1])
        if self.tap is not None:
            if error is not None or self.tap.buffered:
                self.tap.end(error)
        elif error is None:
            self.call.finish(None)
        else:
            headers = getattr(getattr(error, "response", None), "headers", None)
            self.call.request_id = None if headers is None else request_id(headers)
            self.call.finish(None, call_failure(error), error)


current_exchange: ContextVar[Exchange | None] = ContextVar("otel_agent_exchange", default=None)


class _Aside:
    """Any other request. Made inside a model call, as by middleware, it is no part of that call."""

    def __init__(self, options: Any) -> None:
        self.options = options

    def __enter__(self) -> None:
        self._token = current_exchange.set(None)

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not GeneratorExit:
            current_exchange.reset(self._token)


def _begin(route: Route, client: Any, options: Any) -> Exchange | _Aside:
    reader = None if state.setup is None else _reader_for(route, options)
    if reader is None:
        return _Aside(options)
    given = options.json_data
    once_only = [key for key in ("messages", "tools") if isinstance(given.get(key), Iterator)]
    if once_only:
        # The SDK is about to do the same. Unshielded: what an iterator raises is the program's.
        options = copy(options)
        options.json_data = {**given, **{key: list(given[key]) for key in once_only}}
    return _open(reader, client, options) or _Aside(options)


@shielded
def _reader_for(route: Route, options: Any) -> Reader | None:
    is_call = options.method.lower() == "post" and isinstance(options.json_data, dict)
    return route(options.url.partition("?")[0]) if is_call else None


@shielded
def _open(reader: Reader, client: Any, options: Any) -> Exchange | None:
    given = {**options.json_data, **options.extra_json} if options.extra_json else options.json_data
    body: Json = {
        key: value for key, value in given.items() if type(value).__name__ not in _LEFT_OUT
    }
    call = begin_call(reader, body, endpoint_of(str(client.base_url)))
    if call is None:
        return None
    if call.body is not body:
        options = copy(options)
        options.json_data, options.extra_json = call.body, None
    return Exchange(client, call, options)


def _request(route: Route) -> Callable[[Any], Any]:
    def wrap(original: Any) -> Any:
        def request(self: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
            exchange = _begin(route, self, options)
            with exchange:
                return original(self, cast_to, exchange.options, *args, **kwargs)

        return request

    return wrap


def _async_request(route: Route) -> Callable[[Any], Any]:
    def wrap(original: Any) -> Any:
        async def request(self: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
            exchange = _begin(route, self, options)
            with exchange:
                return await original(self, cast_to, exchange.options, *args, **kwargs)

        return request

    return wrap


def _before(note: Callable[[Exchange, dict[str, Any]], object]) -> Callable[[Any], Any]:
    """For a coroutine function too: the note is taken just before the coroutine is awaited."""

    def wrap(original: Any) -> Any:
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            exchange = current_exchange.get()
            if exchange is not None and exchange.client is self:
                note(exchange, kwargs)
            return original(self, *args, **kwargs)

        return method

    return wrap


def _response(watch: Watch) -> Callable[[Any], Any]:
    @shielded
    def look(client: Any, given: dict[str, Any]) -> None:
        path, response = given["options"].url.partition("?")[0], given["response"]
        if response.is_success and (session := state.active()) is not None:
            watch(session, endpoint_of(str(client.base_url)), path, response)

    def wrap(original: Any) -> Any:
        def process(self: Any, *args: Any, **kwargs: Any) -> Any:
            exchange = current_exchange.get()
            if exchange is not None and exchange.client is self:
                exchange.answered(kwargs.get("response"))
            elif state.setup is not None:
                look(self, kwargs)
            return original(self, *args, **kwargs)

        return process

    return wrap


def _response_data(original: Any) -> Any:
    """This runs for every event of a stream."""

    def process(self: Any, *, data: Any, cast_to: Any, response: Any, **more: Any) -> Any:
        tap = taps.get(id(response))
        if tap is not None and type(data) is dict:
            tap.last = data
            try:
                tap.fold(data)
            except Exception as error:
                absorb("ResponseReader.fold", error)
        if more:
            return original(self, data=data, cast_to=cast_to, response=response, **more)
        return original(self, data=data, cast_to=cast_to, response=response)

    return process


def install(patches: Patches, module: str, route: Route, watch: Watch) -> None:
    failed = _before(lambda exchange, given: exchange.attempt_failed(given.get("response")))
    begins = _before(lambda exchange, _: exchange.attempt_begins())
    answered = _response(watch)

    patches.wrap(module, "BaseClient._build_request", begins)
    patches.wrap(module, "BaseClient._process_response_data", _response_data, optional=True)
    shared = patches.wrap(module, "BaseClient._process_response", answered, optional=True)
    for client, request in (("SyncAPIClient", _request), ("AsyncAPIClient", _async_request)):
        # Without the reply, a span would be a guess.
        if shared or patches.wrap(module, f"{client}._process_response", answered):
            patches.wrap(module, f"{client}.request", request(route))
        if not patches.wrap(module, f"{client}._retry_request", failed, optional=True):
            patches.wrap(module, f"{client}._sleep_for_retry", failed)
