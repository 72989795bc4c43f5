"""The requests that LiteLLM sends by itself, read in the provider's own format."""

import json
import sys
from functools import partial
from time import time_ns
from typing import Any
from weakref import ref

from otel_agent.capture import state
from otel_agent.capture.calls import ModelCall, current_call
from otel_agent.diagnosis.errors import call_failure, status_failure
from otel_agent.formats.fields import table
from otel_agent.formats.litellm_routes import Route, find_route, may_be_a_call, read_only
from otel_agent.formats.providers import endpoint_of
from otel_agent.integrations.calls import begin_call
from otel_agent.integrations.clients.http_reply import ResponseReader, request_id
from otel_agent.integrations.clients.litellm_invocation import Invocation, current_invocation
from otel_agent.integrations.clients.litellm_translated import Translated, translated_route
from otel_agent.integrations.patching import Patches
from otel_agent.records.text import from_json
from otel_agent.records.wire import Json
from otel_agent.safety.shield import shielded

_BODY_KEYS = ("json", "data", "content")


class _Post:
    def __init__(self, call: ModelCall, route: Route, translator: Invocation | None) -> None:
        self.call, self._route, self._translator = call, route, translator

    @shielded
    def answered(self, response: Any) -> None:
        if self._translator is not None:
            self.call.request_id = request_id(response.headers)
            self._translator.translated = Translated(self.call, response)
        elif (tap := ResponseReader(self.call, response, self._route.unframe)).buffered:
            tap.end()

    @shielded
    def raised(self, error: BaseException) -> None:
        response = getattr(error, "response", None)
        if type(error).__name__.endswith("HTTPStatusError") and response is not None:
            self.call.request_id = request_id(response.headers)
            said = response.text if hasattr(response, "_content") else ""
            failure = status_failure(response.status_code, said, error)
        elif type(error).__name__ == "Timeout" and error.__context__ is not None:
            failure = call_failure(error.__context__)  # LiteLLM's own has a made-up status
        else:
            failure = call_failure(error)
        self.call.finish(None, failure, error)


def _wire_body(given: dict[str, Any]) -> Json | None:
    body = next((given[key] for key in _BODY_KEYS if given.get(key) is not None), None)
    if isinstance(body, str | bytes):
        body = from_json(body)
    elif body is not given.get("json"):  # a form
        return None
    return body if isinstance(body, dict) else None


def _is_signed(given: dict[str, Any]) -> bool:
    return str(table(given.get("headers")).get("Authorization")).startswith("AWS4-")


def _edit(given: dict[str, Any], url: str, wire: Json, signing: partial[Any] | None) -> None:
    data, headers = json.dumps(wire), given.get("headers") or {}
    if signing is not None:
        headers = signing(endpoint_url=url, data=data).headers
    kept = {key: value for key, value in headers.items() if key.lower() != "content-length"}
    if not any(key.lower() == "content-type" for key in kept):
        kept["content-type"] = "application/json"
    given.update(url=url, data=data, json=None, content=None, headers=kept)


@shielded
def _begin(given: dict[str, Any]) -> _Post | None:
    """Changes `given` where a setting asks for that."""
    if state.setup is None or current_call.get() is not None:
        return None
    url, invocation = str(given["url"]), current_invocation()
    place = url.partition("?")[0]
    wire = _wire_body(given) if may_be_a_call(url) else None
    route, translator = find_route(url, wire) if wire else None, None
    if route is None and invocation is not None and invocation.announced is not None:
        log, announced_url = invocation.announced
        # It announces the making of a Gemini cache too, which asks nothing of the model.
        if place == announced_url.partition("?")[0] and "cachedContents" not in place:
            route, translator = translated_route(log(), _wire_body(given) or {}), invocation
    if route is None:
        return None
    signed = _is_signed(given)
    signing = invocation.signing if signed and invocation is not None else None
    editable = route.edited is not None and (not signed or signing is not None)
    # Google's and Bedrock's paths end with the model and the action; the price table wants neither.
    endpoint = endpoint_of(place.rpartition("/model")[0] or place)
    if route.provider or (signed and "/model/" in url):
        endpoint = endpoint._replace(provider=route.provider or "aws.bedrock")
    reader = route.reader if editable or translator else read_only(route.reader)
    if (call := begin_call(reader, route.body, endpoint)) is None:
        return None
    if route.edited is not None and editable and call.guard_actions:
        _edit(given, *route.edited(call.body), signing)
    return _Post(call, route, translator)


def _named(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    names = ("url", "data", "json")
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    return given if len(args) <= len(names) and "url" in given else None


def _post(original: Any) -> Any:
    def post(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = _named(args, kwargs)
        if given is None or (sent := _begin(given)) is None:
            return original(self, *args, **kwargs)
        try:
            with sent.call:
                response = original(self, **given)
        except BaseException as error:
            sent.raised(error)
            raise
        sent.answered(response)
        return response

    return post


def _async_post(original: Any) -> Any:
    async def post(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = _named(args, kwargs)
        if given is None or (sent := _begin(given)) is None:
            return await original(self, *args, **kwargs)
        try:
            with sent.call:
                response = await original(self, **given)
        except BaseException as error:
            sent.raised(error)
            raise
        sent.answered(response)
        return response

    return post


@shielded
def _note_reconnect(error: BaseException | None) -> None:
    if error is not None and (call := current_call.get()) is not None:
        call.resent(call_failure(error), time_ns())


def _reconnect(original: Any) -> Any:
    """The async handler sends once more, unasked, from inside its `except` block."""

    async def send(self: Any, *args: Any, **kwargs: Any) -> Any:
        _note_reconnect(sys.exception())
        return await original(self, *args, **kwargs)

    return send


def _pre_call(original: Any) -> Any:
    def pre_call(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if (invocation := current_invocation()) is not None:
            # Weakly: the log may hold the stream, whose end we wait for.
            url = table(kwargs.get("additional_args")).get("api_base")
            invocation.announced = ref(self), str(url)
        return result

    return pre_call


def _sign(original: Any) -> Any:
    def sign(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (invocation := current_invocation()) is not None:
            invocation.signing = None if args else partial(original, self, **kwargs)
        return original(self, *args, **kwargs)

    return sign


def install(patches: Patches) -> None:
    handlers = "litellm.llms.custom_httpx.http_handler"
    patches.wrap(handlers, "HTTPHandler.post", _post)
    patches.wrap(handlers, "AsyncHTTPHandler.post", _async_post)
    for name in ("single_connection_request", "single_connection_post_request"):
        patches.wrap(handlers, f"AsyncHTTPHandler.{name}", _reconnect, optional=True)
    patches.wrap("litellm.litellm_core_utils.litellm_logging", "Logging.pre_call", _pre_call)
    signer = "litellm.llms.bedrock.base_aws_llm", "BaseAWSLLM.get_request_headers"
    patches.wrap(*signer, _sign, optional=True)
