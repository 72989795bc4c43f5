"""Google's Gen AI SDK, at its base client, which sees each request of a function-calling loop."""

import sys
from collections.abc import Iterator
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from inspect import iscoroutinefunction
from time import time_ns
from typing import Any

from otel_agent.capture import state
from otel_agent.capture.calls import ModelCall
from otel_agent.diagnosis.errors import call_failure, message_of, status_failure
from otel_agent.formats.fields import table
from otel_agent.formats.google_paths import google_call
from otel_agent.formats.providers import endpoint_of
from otel_agent.integrations.calls import begin_call
from otel_agent.integrations.clients import google_batches
from otel_agent.integrations.clients.parsed_reply import ParsedReplyReader
from otel_agent.integrations.patching import Patches
from otel_agent.records.steps import Failure
from otel_agent.records.text import from_json
from otel_agent.records.wire import Json
from otel_agent.safety.shield import shielded

MODULE = "google.genai._api_client"
_NOTHING = object()


def _failure(error: BaseException, answered: bool = False) -> Failure:
    status = getattr(error, "code", None)
    if hasattr(error, "details") and isinstance(status, int) and status >= 400:
        failure = status_failure(status, message_of(error), error)
        return replace(failure, maybe_billed=True) if answered else failure
    return call_failure(error, answered=answered)


def _parsed(response: Any) -> Json | None:
    body = getattr(response, "body", None)
    parsed = from_json(body) if isinstance(body, str) else None
    return parsed if isinstance(parsed, dict) else None


class _Exchange(ParsedReplyReader):
    def __init__(self, call: ModelCall, client: Any, path: str, wire: Json) -> None:
        super().__init__(call, _failure)
        self.client, self.path, self.wire = client, path, wire
        self.attempt_ns = 0
        self._handled = sys.exception()  # by the program, around this call

    def __enter__(self) -> None:
        self._token = _current.set(self)
        self.call.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self.call.__exit__(kind)
        if _current.get() is self:  # not when collected unfinished
            _current.reset(self._token)
        self._handled = None
        if error is not None:
            self.end(error)

    def attempt_begins(self) -> None:
        super().attempt_begins()
        self.attempt_ns = time_ns()

    @shielded
    def attempt_raised(self, error: BaseException) -> None:
        self.attempt_failed(_failure(error))

    @shielded
    def session_opens(self) -> None:
        """Over aiohttp the SDK sends once more, unasked, from inside its `except` block."""
        error = sys.exception()
        if error is not None and error is not self._handled:
            self.attempt_failed(_failure(error), self.attempt_ns)
            self.attempt_begins()

    @shielded
    def chunk(self, response: Any) -> None:
        self.add(_parsed(response) or {})

    @shielded
    def replied(self, response: Any) -> None:
        body = _parsed(response)
        unreadable = Failure("provider_error", "not_json", reached_server=True)
        self.call.finish(body, unreadable if body is None else None)


_current: ContextVar[_Exchange | None] = ContextVar("otel_agent_google", default=None)


@shielded
def _begin(client: Any, method: str, path: str, wire: Any, options: Any) -> _Exchange | None:
    if state.setup is None or method.lower() != "post" or not isinstance(wire, dict):
        return None
    if (found := google_call(path, wire)) is None:
        return None
    base_url = table(options).get("base_url") or client._http_options.base_url
    call = begin_call(found.reader, found.body, endpoint_of(str(base_url)))
    if call is None:
        return None
    if call.body is not found.body:
        path, wire = found.edited(call.body)
    return _Exchange(call, client, path, wire)


def _request(original: Any) -> Any:
    def request(
        self: Any, http_method: str, path: str, request_dict: Any, http_options: Any = None
    ) -> Any:
        exchange = _begin(self, http_method, path, request_dict, http_options)
        if exchange is None:
            response = original(self, http_method, path, request_dict, http_options)
            google_batches.fetched(self, http_method, path, response)
            return response
        with exchange:
            response = original(self, http_method, exchange.path, exchange.wire, http_options)
        exchange.replied(response)
        return response

    return request


def _async_request(original: Any) -> Any:
    """For a stream too, where the SDK's coroutine returns an async generator."""

    async def request(
        self: Any, http_method: str, path: str, request_dict: Any, http_options: Any = None
    ) -> Any:
        exchange = _begin(self, http_method, path, request_dict, http_options)
        if exchange is None:
            response = await original(self, http_method, path, request_dict, http_options)
            google_batches.fetched(self, http_method, path, response)
            return response
        with exchange:
            response = await original(self, http_method, exchange.path, exchange.wire, http_options)
        if not hasattr(response, "aclose"):
            exchange.replied(response)
            return response
        chunks = exchange.async_events(response, exchange.chunk)
        exchange.streams(chunks)
        return chunks

    return request


def _request_streamed(original: Any) -> Any:
    def request_streamed(
        self: Any, http_method: str, path: str, request_dict: Any, http_options: Any = None
    ) -> Iterator[Any]:
        exchange = _begin(self, http_method, path, request_dict, http_options)
        if exchange is None:
            yield from original(self, http_method, path, request_dict, http_options)
            return
        chunks = original(self, http_method, exchange.path, exchange.wire, http_options)
        with exchange:  # the request is sent when its first chunk is asked for
            first = next(chunks, _NOTHING)
        exchange.streams()
        try:
            with closing(chunks):
                if first is not _NOTHING:
                    exchange.chunk(first)
                    yield first
                yield from exchange.events(chunks, exchange.chunk)
        finally:
            exchange.left()

    return request_streamed


def _exchange_of(client: Any) -> _Exchange | None:
    exchange = _current.get()
    return exchange if exchange is not None and exchange.client is client else None


def _attempt(original: Any) -> Any:
    def attempt(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (exchange := _exchange_of(self)) is None:
            return original(self, *args, **kwargs)
        exchange.attempt_begins()
        try:
            return original(self, *args, **kwargs)
        except Exception as error:
            exchange.attempt_raised(error)
            raise

    return attempt


def _async_attempt(original: Any) -> Any:
    async def attempt(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (exchange := _exchange_of(self)) is None:
            return await original(self, *args, **kwargs)
        exchange.attempt_begins()
        try:
            return await original(self, *args, **kwargs)
        except Exception as error:
            exchange.attempt_raised(error)
            raise

    return attempt


def _session(original: Any) -> Any:
    async def session(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (exchange := _exchange_of(self)) is not None:
            exchange.session_opens()
        return await original(self, *args, **kwargs)

    return session


def _download(original: Any) -> Any:
    def download(self: Any, path: str, **kwargs: Any) -> Any:
        data = original(self, path, **kwargs)
        google_batches.downloaded(self, path, data)
        return data

    async def async_download(self: Any, path: str, **kwargs: Any) -> Any:
        data = await original(self, path, **kwargs)
        google_batches.downloaded(self, path, data)
        return data

    return async_download if iscoroutinefunction(original) else download


def install(patches: Patches) -> None:
    patches.wrap(MODULE, "BaseApiClient.request", _request)
    patches.wrap(MODULE, "BaseApiClient.request_streamed", _request_streamed)
    patches.wrap(MODULE, "BaseApiClient.async_request", _async_request)
    patches.wrap(MODULE, "BaseApiClient.async_request_streamed", _async_request)
    patches.wrap(MODULE, "BaseApiClient._request_once", _attempt)
    patches.wrap(MODULE, "BaseApiClient._async_request_once", _async_attempt)
    patches.wrap(MODULE, "BaseApiClient._get_aiohttp_session", _session, optional=True)
    for name in ("download_file", "async_download_file"):
        patches.wrap(MODULE, f"BaseApiClient.{name}", _download, optional=True)
